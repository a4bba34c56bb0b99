"""Where PyTorch's translation to ONNX would change a result, and what is done instead."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import onnx_ir as ir
import torch
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops.nn import aten_scaled_dot_product_attention

from lissom.errors import UnsupportedError

aten = torch.ops.aten
_ARITHMETIC = (aten.add, aten.sub, aten.mul, aten.div)


def calls(program: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each operator that a program calls, with the arguments that it is given, by name."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            if isinstance(node.target, torch._ops.OpOverload):
                names = (x.name for x in node.target._schema.arguments)
                yield node.target, dict(zip(names, node.args, strict=False)) | node.kwargs


def refuse_ignored_arguments(program: Any, name: str) -> None:
    for operator, given in calls(program):
        for argument, value in given.items():
            if _is_ignored(operator.overloadpacket, argument, value, given):
                raise UnsupportedError(
                    f"PyTorch cannot export {name} to ONNX: {operator} would lose {argument}={value}"
                )


def _is_ignored(operator: Any, argument: str, value: Any, given: dict[str, Any]) -> bool:
    if argument.startswith("scales") and "nearest" not in operator.__name__:
        # The ratio of the sizes takes a scale's place, and is the same unless the new size was rounded.
        axis = {"scales_d": -3, "scales_h": -2}.get(argument, -1)
        size = given["self"].meta["val"].shape[axis]
        return bool(value and not given["align_corners"] and value * (size if isinstance(size, int) else 1) % 1)
    if isinstance(value, float) and _is_rounded(operator, argument, value) and any(map(_is_float64, given.values())):
        return True
    if operator is aten.scatter_reduce:
        return argument == "reduce" and value == "mean"
    return argument in ("divisor_override", "label_smoothing", "equal_nan") and bool(value)


def _is_rounded(operator: Any, argument: str, number: float) -> bool:
    """Whether the exporter may change a number by holding it in float32. It keeps the operands of plain arithmetic."""
    is_kept = operator is aten.scalar_tensor or (operator in _ARITHMETIC and argument == "other")
    return not is_kept and math.isfinite(number) and torch.tensor(number, dtype=torch.float32).item() != number


def _is_float64(argument: Any) -> bool:
    tensor = argument.meta.get("val") if isinstance(argument, torch.fx.Node) else None
    return getattr(tensor, "dtype", argument) is torch.float64


def _scalar_tensor(s: Any, dtype: int = -1, layout: str = "", device: str = "", pin_memory: bool = False) -> Any:
    """PyTorch takes a Python float through float32 on its way to float64."""
    exact = op.Constant(value=ir.tensor(s, ir.DataType.DOUBLE)) if isinstance(s, float) else s
    return op.Cast(exact, to=ir.DataType.FLOAT if dtype == -1 else dtype)


def _expm1(x: Any) -> Any:
    """exp(x) - 1 cancels near zero, so there it is tanh(x / 2) (exp(x) + 1)."""
    power, one, two = op.Exp(x), op.CastLike(1, x), op.CastLike(2, x)
    return op.Where(op.Less(op.Abs(x), one), op.Mul(op.Tanh(op.Div(x, two)), op.Add(power, one)), op.Sub(power, one))


def _log1p(x: Any) -> Any:
    """1 + x loses digits near zero, so there it is 2 atanh(x / (2 + x))."""
    half, one, two = (op.CastLike(number, x) for number in (0.5, 1, 2))
    near_zero = op.Mul(op.Atanh(op.Div(x, op.Add(x, two))), two)
    return op.Where(op.Less(op.Abs(x), half), near_zero, op.Log(op.Add(x, one)))


def _log_sigmoid(x: Any) -> Any:
    """The logarithm of a sigmoid that has underflowed would be infinite."""
    return op.Neg(op.Softplus(op.Neg(x)))


def _attention(query: Any, key: Any, value: Any, attn_mask: Any = None, *rest: Any, **named: Any) -> Any:
    """A query that sees no key, as in left padding, gives zeros, and not NaN or the mean of the values."""
    result = aten_scaled_dot_product_attention(query, key, value, attn_mask, *rest, **named)
    if attn_mask is None:
        return result
    is_flag = attn_mask.dtype == ir.DataType.BOOL
    most = op.ReduceMax(op.Cast(attn_mask, to=ir.DataType.FLOAT) if is_flag else attn_mask, [-1])
    is_blind = op.Equal(most, op.CastLike(0 if is_flag else -math.inf, most))
    return op.Where(is_blind, op.CastLike(0, query), result)


TRANSLATIONS = {
    aten.scalar_tensor.default: _scalar_tensor,
    aten.expm1.default: _expm1,
    aten.special_expm1.default: _expm1,
    aten.log1p.default: _log1p,
    aten.log_sigmoid.default: _log_sigmoid,
    aten.scaled_dot_product_attention.default: _attention,
}
