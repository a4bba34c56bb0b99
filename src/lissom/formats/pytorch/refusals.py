"""The calls whose result PyTorch's translation to ONNX would change, and which have no correction."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import torch

from lissom.errors import UnsupportedError

aten = torch.ops.aten
_ARITHMETIC = (aten.add, aten.sub, aten.mul, aten.div)
_UNDERFLOWING = (aten.logcumsumexp, aten.special_log_ndtr, aten.special_erfcx)


def calls(program: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each operator that a program calls, with the arguments that it is given, by name."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            if isinstance(node.target, torch._ops.OpOverload):
                names = (x.name for x in node.target._schema.arguments)
                yield node.target, dict(zip(names, node.args, strict=False)) | node.kwargs


def refuse_mistranslations(program: Any, name: str) -> None:
    for operator, given in calls(program):
        refusal = f"PyTorch cannot export {name} to ONNX: {operator} would"
        if operator.overloadpacket in _UNDERFLOWING:
            raise UnsupportedError(f"{refusal} underflow")
        for argument, value in given.items():
            if _is_ignored(operator.overloadpacket, argument, value, given):
                hint = "; if it is a module, did you call eval()?" if argument == "training" else ""
                raise UnsupportedError(f"{refusal} lose {argument}={value}{hint}")


def _is_ignored(operator: Any, argument: str, value: Any, given: dict[str, Any]) -> bool:
    if argument.startswith("scales") and "nearest" not in operator.__name__:
        return bool(value) and not given["align_corners"] and not _is_ratio_of_sizes(argument, value, given)
    if isinstance(value, float) and _is_rounded(operator, argument, value) and any(map(_is_float64, given.values())):
        return True
    match argument:
        case "reduce":
            return operator is aten.scatter_reduce and value == "mean"
        case "align_corners":
            return bool(value) and operator.__name__.endswith("_aa")
        case "training":
            return bool(value) and given.get("running_mean") is not None
    return argument in ("divisor_override", "label_smoothing", "equal_nan") and bool(value)


def _is_ratio_of_sizes(argument: str, scale: float, given: dict[str, Any]) -> bool:
    """Whether a resize's scale is the new size over the old, which the exporter puts in its place."""
    axis = {"scales_d": -3, "scales_h": -2}.get(argument, -1)
    old, new = given["self"].meta["val"].shape[axis], given["output_size"][axis]
    return old * scale == new if isinstance(old, int) else scale % 1 == 0


def _is_rounded(operator: Any, argument: str, number: float) -> bool:
    """Whether the exporter may change a number by holding it in float32. It keeps the operands of plain arithmetic."""
    is_kept = operator is aten.scalar_tensor or (operator in _ARITHMETIC and argument == "other")
    return not is_kept and math.isfinite(number) and torch.tensor(number, dtype=torch.float32).item() != number


def _is_float64(argument: Any) -> bool:
    tensor = argument.meta.get("val") if isinstance(argument, torch.fx.Node) else None
    return getattr(tensor, "dtype", argument) is torch.float64
