"""Operators whose result PyTorch's translation to ONNX would change, and the translations that replace it."""

from __future__ import annotations

import math
import operator
from typing import Any

import onnx_ir as ir
import torch
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops import core, nn, special

aten = torch.ops.aten


def _like(operand: Any, x: Any) -> Any:
    """A tensor or a Python number, in the dtype of one of the operator's arguments."""
    return op.CastLike(operand, x) if isinstance(operand, ir.Value) else op.Constant(value=ir.tensor(operand, x.dtype))


def _unless(is_faulty: Any, x: Any, complaint: str) -> Any:
    """`x`, with a check that fails the call where `is_faulty`. ONNX has no assertion, but does check an index."""
    zero = op.Gather(_like([0], x), op.Cast(is_faulty, to=ir.DataType.INT64))
    zero.producer().name = complaint
    return op.Add(x, zero)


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
    result = nn.aten_scaled_dot_product_attention(query, key, value, attn_mask, *rest, **named)
    if attn_mask is None:
        return result
    is_flag = attn_mask.dtype == ir.DataType.BOOL
    most = op.ReduceMax(op.Cast(attn_mask, to=ir.DataType.FLOAT) if is_flag else attn_mask, [-1])
    is_blind = op.Equal(most, op.CastLike(0 if is_flag else -math.inf, most))
    return op.Where(is_blind, op.CastLike(0, query), result)


def _logaddexp(a: Any, b: Any) -> Any:
    return _log_of_powers(a, b, math.e)


def _logaddexp2(a: Any, b: Any) -> Any:
    return _log_of_powers(a, b, 2)


def _log_of_powers(a: Any, b: Any, base: float) -> Any:
    """log(base^a + base^b) to that base. The larger operand is taken out of the sum, so that it cannot overflow."""
    unit, gap = _like(math.log(base), a), op.Where(op.Equal(a, b), _like(0, a), op.Abs(op.Sub(a, b)))
    return op.Add(op.Max(a, b), op.Div(op.Softplus(op.Neg(op.Mul(gap, unit))), unit))


def _logit(x: Any, eps: float | None = None) -> Any:
    return op.Where(op.IsNaN(x), x, core.aten_logit(x, eps))


def _angle(x: Any) -> Any:
    x = x if x.dtype.is_floating_point() else _cast(x, ir.DataType.FLOAT)
    return op.Where(op.IsNaN(x), x, core.aten_angle(x))


def _sign(x: Any) -> Any:
    return op.Where(op.IsNaN(x), _like(0, x), op.Sign(x)) if x.dtype.is_floating_point() else core.aten_sign(x)


def _signbit(x: Any) -> Any:
    """Whether x is negative. -0 counts, which only its reciprocal shows."""
    if not x.dtype.is_floating_point():
        return core.aten_signbit(x)
    return op.Less(op.Min(x, op.Reciprocal(x)), _like(0, x))


def _atan2(y: Any, x: Any) -> Any:
    """The angle of a point. The exporter's puts the negative x axis at -pi, and not at pi."""
    slope = op.Where(op.Equal(op.Abs(y), op.Abs(x)), op.Mul(op.Sign(y), op.Sign(x)), op.Div(y, x))
    half_turn = op.Where(_signbit(y), _like(-math.pi, y), _like(math.pi, y))
    return op.Add(op.Atan(slope), op.Where(_signbit(x), half_turn, _like(0, y)))


def _division(a: Any, b: Any) -> tuple[Any, Any]:
    """A dividend and a divisor of one dtype. Either may be a Python number."""
    x = a if isinstance(a, ir.Value) else b
    a, b = (operand if operand is x else _like(operand, x) for operand in (a, b))
    a.dtype = b.dtype = x.dtype
    return a, _unless(op.Equal(b, _like(0, x)), b, "a division by zero") if x.dtype.is_integer() else b


def _signs_differ(a: Any, b: Any) -> Any:
    product = op.Mul(op.Sign(a), op.Sign(b))
    return op.Less(product, op.CastLike(0, product))


def _fmod(a: Any, b: Any) -> Any:
    return op.Mod(*_division(a, b), fmod=1)


def _remainder(a: Any, b: Any) -> Any:
    """Python's `a % b`, from the exact fmod. a - b floor(a / b) would keep the quotient's rounding error."""
    a, b = _division(a, b)
    if a.dtype.is_integer():
        return op.Mod(a, b)
    rest = op.Mod(a, b, fmod=1)
    return op.Where(_signs_differ(rest, b), op.Add(rest, b), rest)


def _floor_divide(a: Any, b: Any) -> Any:
    """Python's `a // b`. The floor of a rounded quotient can be too high: 1 // 0.1 is 9, and not 10."""
    a, b = _division(a, b)
    rest, zero = op.Mod(a, b, fmod=1), _like(0, a)
    excess = op.CastLike(_signs_differ(rest, b), a)
    if a.dtype.is_integer():
        return op.Sub(op.Div(a, b), excess)
    return op.Where(op.Equal(b, zero), op.Div(a, b), op.Sub(op.Round(op.Div(op.Sub(a, rest), b)), excess))


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    """`torch.div` with a rounding mode. The exporter would divide integers as float32."""
    if rounding_mode == "floor":
        return _floor_divide(a, b)
    if rounding_mode == "trunc" and a.dtype.is_integer():
        return op.Div(*_division(a, b))
    return core.aten_div_mode(a, b, rounding_mode)


def _floor_divide_sizes(a: Any, b: Any) -> Any:
    """`a // b` for sizes. ONNX's Div rounds towards zero, which would turn the ceiling -(-a // b) into a floor."""
    return op.Div(op.Sub(a, op.Mod(a, b)), b)


def _hamming_window(
    length: Any, dtype: int = ir.DataType.FLOAT, layout: str = "", device: str = "", pin_memory: bool = False
) -> Any:
    """PyTorch's Hamming window, with the coefficient 0.54. ONNX's has 25/46."""
    hann = _cast(op.HannWindow(length, output_datatype=ir.DataType.DOUBLE), ir.DataType.DOUBLE)
    return _cast(op.Add(op.Mul(hann, _like(0.92, hann)), _like(0.08, hann)), dtype)


def _cast(x: Any, dtype: int | None) -> Any:
    if dtype in (-1, None):
        return x
    result = op.Cast(x, to=dtype)
    result.dtype, result.shape = ir.DataType(dtype), x.shape
    return result


def _softmax(x: Any, dim: int, dtype: int = -1) -> Any:
    """A softmax that is computed in `dtype`. The exporter would cast only the result."""
    return core.aten_softmax(_cast(x, dtype), dim)


def _mean(x: Any, dim: Any, keepdim: bool = False, dtype: int = -1) -> Any:
    return core.aten_mean_dim(_cast(x, dtype), dim, keepdim)


def _log_softmax(x: Any, dim: int, dtype: int = -1) -> Any:
    return special.aten_special_log_softmax(_cast(x, dtype), dim)


def _diagonal(x: Any, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    """A diagonal, by gathering. The exporter multiplies by the identity matrix, which spreads an infinity as NaN."""
    rank = len(x.shape)
    pair = [dim1 % rank, dim2 % rank]
    height, width = (op.Gather(op.Shape(x), axis) for axis in pair)
    rows = op.Range(max(-offset, 0), op.Min(height, op.Sub(width, offset)), 1)
    matrices = op.Transpose(x, perm=pair + [axis for axis in range(rank) if axis not in pair])
    picked = op.GatherND(matrices, op.Add(op.Unsqueeze(rows, [1]), [0, offset]))
    return op.Transpose(picked, perm=[*range(1, rank - 1), 0])


def _copy(x: Any, source: Any, non_blocking: bool = False) -> Any:
    """`source` in the dtype and shape of `x`. The exporter would not broadcast it."""
    return op.Expand(_like(source, x), op.Shape(x))


def _squeeze(x: Any, dim: int) -> Any:
    """`x` without axis `dim`, unless that is longer than 1, which ONNX would refuse."""
    is_longer = len(x.shape) > 0 and x.shape.is_static(dim) and x.shape[dim] != 1
    return op.Identity(x) if is_longer else core.aten_squeeze_dim(x, dim)


def _from_the_start(index: Any) -> Any:
    """Indices, with a check that none is negative. ONNX would count those from the end."""
    checked = _unless(op.Less(index, _like(0, index)), index, "a negative index")
    checked.type, checked.shape = index.type, index.shape
    return checked


def _embedding(weight: Any, index: Any, *rest: Any, **named: Any) -> Any:
    return op.Gather(weight, _from_the_start(index))


def _gather(x: Any, dim: int, index: Any, sparse_grad: bool = False) -> Any:
    return core.aten_gather(x, dim, _from_the_start(index))


def _index_select(x: Any, dim: int, index: Any) -> Any:
    return core.aten_index_select(x, dim, _from_the_start(index))


def restore_bytes(graph: Any) -> None:
    """Cast what PyTorch has as uint8 to that. Its translations of shifts give int8."""
    for node in list(graph.all_nodes()):
        for value in (x for x in node.outputs if x.dtype == ir.DataType.UINT8 and isinstance(x.type, ir.TensorType)):
            cast = ir.node("Cast", [value], {"to": ir.DataType.UINT8})
            (result,) = cast.outputs
            result.type, result.shape, value.type, value.shape = value.type, value.shape, None, None
            result.name, value.name = value.name, f"{value.name}/uncast"
            value.replace_all_uses_with(result, replace_graph_outputs=True)
            cast.replace_input_with(0, value)
            node.append(cast)


TRANSLATIONS = {
    aten.scalar_tensor.default: _scalar_tensor,
    aten.expm1.default: _expm1,
    aten.special_expm1.default: _expm1,
    aten.log1p.default: _log1p,
    aten.log_sigmoid.default: _log_sigmoid,
    aten.scaled_dot_product_attention.default: _attention,
    aten.logaddexp.default: _logaddexp,
    aten.logaddexp2.default: _logaddexp2,
    aten.logit.default: _logit,
    aten.angle.default: _angle,
    aten.sign.default: _sign,
    aten.signbit.default: _signbit,
    aten.atan2.default: _atan2,
    **dict.fromkeys([aten.fmod.Tensor, aten.fmod.Scalar], _fmod),
    **dict.fromkeys([aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor], _remainder),
    **dict.fromkeys([aten.floor_divide.default, aten.floor_divide.Scalar], _floor_divide),
    **dict.fromkeys([aten.div.Tensor_mode, aten.div.Scalar_mode], _divide),
    **dict.fromkeys([aten.diagonal.default, aten.diagonal_copy.default], _diagonal),
    aten.copy.default: _copy,
    operator.floordiv: _floor_divide_sizes,
    aten.hamming_window.default: _hamming_window,
    **dict.fromkeys([aten.softmax.int, aten.special_softmax.default], _softmax),
    **dict.fromkeys([aten.log_softmax.int, aten.special_log_softmax.default], _log_softmax),
    aten.mean.dim: _mean,
    aten.squeeze.dim: _squeeze,
    aten.embedding.default: _embedding,
    aten.gather.default: _gather,
    aten.index_select.default: _index_select,
}
