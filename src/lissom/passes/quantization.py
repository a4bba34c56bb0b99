"""Quantize and Dequantize as pointwise arithmetic, which fuses into its neighbours."""

from __future__ import annotations

from lissom import ops
from lissom.graph import Graph, Value, build, folding, pointwise
from lissom.graph.quantization import spread
from lissom.ir.dtypes import F32, F64, I32, I64
from lissom.ops.quantize import Affine, integer_range
from lissom.passes.rules import Rules

_RULES = Rules()


def expand_quantization(graph: Graph) -> None:
    graph.rewrite(_RULES.replacement)


@_RULES.on(ops.Quantize)
def _quantize(result: Value, x: Value, scale: Value, zero: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.Quantize)
    if x.dtype not in (F32, F64) or zero.dtype.kind not in "iu":
        return None
    exact, whole = (x.dtype, I32) if zero.dtype.itemsize <= 2 else (F64, I64)
    ratio, offset = (x / _spread(op, scale, x)).cast(exact), _spread(op, zero, x).cast(exact)
    low, high = integer_range(zero.dtype)
    ratio = pointwise("clip", build.where(pointwise("is_nan", ratio), 0, ratio), low - offset, high - offset)
    if op.rounding == "half_even":
        steps = pointwise("round", ratio)
    else:
        # Adding a half would round the number just below one half up.
        steps = pointwise("trunc", ratio * 2) - pointwise("trunc", ratio)
    return (steps + offset).cast(whole).cast(zero.dtype)


@_RULES.on(ops.Dequantize)
def _dequantize(result: Value, x: Value, scale: Value, zero: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.Dequantize)
    constants = [operand.constant for operand in (x, scale, zero) if operand.constant is not None]
    if len(constants) == 3:
        # Float kernels pack their weights at load.
        return x.graph.constant(folding.evaluate(op, constants)[0])
    if scale.dtype not in (F32, F64, I32) or x.dtype.kind not in "iu":
        return None
    whole = I32 if x.dtype.itemsize <= 2 else I64
    return (x.cast(whole) - _spread(op, zero, x).cast(whole)).cast(scale.dtype) * _spread(op, scale, x)


def _spread(op: Affine, parameter: Value, x: Value) -> Value:
    return spread(parameter, x, op.blocks.axis, op.blocks.size) if op.blocks else parameter
