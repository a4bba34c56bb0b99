"""The calls whose result PyTorch's translation to ONNX would change, and which have no correction."""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction
from operator import mul
from typing import Any

import torch

from lissom.errors import UnsupportedError

aten = torch.ops.aten
_ARITHMETIC = (aten.add, aten.sub, aten.mul, aten.div)
_USUAL_SIZES = 1 << 13
_UNDERFLOWING = (aten.logcumsumexp, aten.special_log_ndtr, aten.special_erfcx)
# Their translations have constants or steps in float32.
_SINGLE_PRECISION = (
    *(aten.deg2rad, aten.rad2deg, aten.log2, aten.log10, aten.sinc, aten.special_sinc),
    *(aten.selu, aten.celu, aten.hardsigmoid, aten.embedding_renorm, aten.native_layer_norm),
)


def calls(program: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each operator that a program calls, with its arguments by name."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            if isinstance(node.target, torch._ops.OpOverload):
                defaults = {x.name: x.default_value for x in node.target._schema.arguments}
                yield node.target, defaults | dict(zip(defaults, node.args, strict=False)) | node.kwargs


def refuse_mistranslations(program: Any, name: str) -> None:
    for operator, given in calls(program):
        if fault := _fault(operator.overloadpacket, given):
            raise UnsupportedError(f"PyTorch cannot export {name} to ONNX: {operator} would {fault}")
    for node in program.graph.find_nodes(op="call_function", target=mul):
        is_rounded = any(user.target in (math.trunc, math.floor, math.ceil) for user in node.users)
        if is_rounded and any(isinstance(x, float) and _rounds_otherwise(x, None) for x in node.args):
            raise UnsupportedError(f"PyTorch cannot export {name} to ONNX: a scaled size could be off by one")


def _fault(operator: Any, given: dict[str, Any]) -> str | None:
    """What the translation of a call would do wrong."""
    if operator in _UNDERFLOWING:
        return "underflow"
    if given.get("training") and given.get("running_mean") is not None:
        return "lose training=True; if it is a module, did you call eval()?"
    if operator is aten.einsum and _is_integer(dtype := _dtype(given["tensors"][0])) and dtype.itemsize < 8:
        return "overflow"
    if operator in (aten.any, aten.all) and _unpromoted_dtype(given["self"]) is torch.uint8:
        return "give bool for uint8"
    if _loses_complex_pairs(operator, given):
        return "lose the imaginary part"
    if operator in (aten.arange, aten.linspace) and _is_integer(given.get("dtype")):
        return "round its limits" if any(isinstance(x, float) and x % 1 for x in given.values()) else None
    if torch.float64 in map(_dtype, given.values()) and (fault := _float64_fault(operator, given)):
        return fault
    return next((f"lose {name}={x}" for name, x in given.items() if _is_ignored(operator, name, x, given)), None)


def _loses_complex_pairs(operator: Any, given: dict[str, Any]) -> bool:
    """Whether the exporter forgets, in this call, that it holds complex numbers as pairs on a last axis."""
    if operator in (aten.sum, aten.mean):
        return (x := given["self"].meta["val"]).is_complex() and not x.dim()
    is_made = operator in (aten.zeros, aten.ones, aten.linspace, aten.scalar_tensor)
    return is_made and getattr(given["dtype"], "is_complex", False)


def _float64_fault(operator: Any, given: dict[str, Any]) -> str | None:
    root = 1 / given["ord"] if operator is aten.linalg_vector_norm and given["ord"] else 1
    if operator in _SINGLE_PRECISION or _is_rounded(operator, "ord", root):
        return "round to float32"
    numbers = ((name, x) for name, x in given.items() if isinstance(x, float))
    return next((f"round {name}={x} to float32" for name, x in numbers if _is_rounded(operator, name, x)), None)


def _is_ignored(operator: Any, argument: str, value: Any, given: dict[str, Any]) -> bool:
    if argument.startswith("scales") and "nearest" not in operator.__name__:
        return bool(value) and not given["align_corners"] and not _is_ratio_of_sizes(argument, value, given)
    match argument:
        case "reduce":
            return operator is aten.scatter_reduce and value == "mean"
        case "scale_factors" if value:
            return any(map(_rounds_otherwise, value[::-1], given["input"].meta["val"].shape[::-1]))
        case "align_corners":
            return bool(value) and operator.__name__.endswith("_aa")
    return argument in ("divisor_override", "label_smoothing", "equal_nan") and bool(value)


def _is_ratio_of_sizes(argument: str, scale: float, given: dict[str, Any]) -> bool:
    """Whether a resize's scale is the new size over the old, which the exporter puts in its place."""
    axis = {"scales_d": -3, "scales_h": -2}.get(argument, -1)
    old, new = given["self"].meta["val"].shape[axis], given["output_size"][axis]
    return old * scale == new if isinstance(old, int) else scale % 1 == 0


def _rounds_otherwise(scale: float, size: Any) -> bool:
    """Whether PyTorch's new size may fall short of ONNX's: 90 * 0.7 is below 63 in float64."""
    exact = Fraction(scale).limit_denominator()
    sizes = [size] if isinstance(size, int) else range(_USUAL_SIZES)
    return exact != scale and any(int(n * scale) != int(n * exact) for n in sizes)


def _is_rounded(operator: Any, argument: str, number: float) -> bool:
    """Whether the exporter may change a number by holding it in float32. It keeps the operands of plain arithmetic."""
    is_kept = operator is aten.scalar_tensor or (operator in _ARITHMETIC and argument == "other")
    return not is_kept and math.isfinite(number) and torch.tensor(number, dtype=torch.float32).item() != number


def _dtype(argument: Any) -> Any:
    """The dtype that an argument has or is, if any."""
    value = argument.meta.get("val") if isinstance(argument, torch.fx.Node) else argument
    return value if isinstance(value, torch.dtype) else getattr(value, "dtype", None)


def _unpromoted_dtype(node: Any) -> Any:
    """An operand's dtype before the exporter converted it."""
    return _dtype(node.args[0] if node.target is torch.ops.prims.convert_element_type.default else node)


def _is_integer(dtype: Any) -> bool:
    return dtype is not None and not dtype.is_floating_point and not dtype.is_complex
