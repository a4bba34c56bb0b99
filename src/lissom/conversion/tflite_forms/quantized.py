"""Quantisation in the one form that the writer reads: Dequantize, operators on real numbers, Quantize."""

from __future__ import annotations

from dataclasses import replace

from lissom import ops
from lissom.formats.tflite.write.blocks import BlockMatrix
from lissom.formats.tflite.write.draft import Grid
from lissom.formats.tflite.write.exporters.quantize import grid_of, is_weights
from lissom.graph import Value, build, pointwise
from lissom.ir import dims
from lissom.ir.dtypes import F32, I8, I32, I64, is_integer, is_short_float
from lissom.lowerings.quantization import dequantize, quantize, spread
from lissom.ops.quantize import Affine, integer_range
from lissom.passes.rules import Rules

rules = Rules()

_MOVEMENTS = (ops.Reshape, ops.Transpose, ops.Slice, ops.Expand, ops.Concat, ops.Pad, ops.Gather, ops.Resize, ops.Pool)


def _parameters(x: Value, grid: Grid) -> tuple[Value, Value]:
    return x.graph.constant(grid.scales, F32), x.graph.constant(grid.zeros, grid.dtype)


def _moved_data(x: Value) -> tuple[Value, ...]:
    """The data operands of `x`, if it only moves their elements."""
    return x.picked_from if isinstance(x.op, _MOVEMENTS) else ()


def _moved_as_reals(x: Value, grid: Grid) -> Value:
    op, data = x.op, _moved_data(x)
    assert op is not None
    if isinstance(op, ops.Pad):
        op = ops.Pad(replace(op.padding, value=(op.padding.value - grid.zeros[0]) * grid.scales[0]))
    return x.graph.add(op, *(dequantize(each, *_parameters(x, grid)) for each in data), *x.operands[len(data) :])


@rules.on(*_MOVEMENTS)
def move_after_quantize(result: Value, *_: Value) -> Value | None:
    grids = {grid_of(x) for x in _moved_data(result) if isinstance(x.op, ops.Quantize)}
    if len(grids) != 1 or not (grid := grids.pop()):
        return None
    return quantize(_moved_as_reals(result, grid), *_parameters(result, grid), "half_away")


@rules.on(ops.Dequantize)
def move_before_dequantize(result: Value, x: Value, *_: Value) -> Value | None:
    return _moved_as_reals(x, grid) if _moved_data(x) and (grid := grid_of(result)) else None


@rules.on(ops.Transpose, ops.Reshape)
def rearrange_stored_weights(result: Value, x: Value) -> Value | None:
    if x.constant is not None or not is_weights(x) or not (grid := grid_of(x)):
        return None
    if isinstance(result.op, ops.Transpose):
        return x.graph.add(ops.Dequantize(), *(each.transpose(result.op.perm) for each in x.operands))
    channels = dims.product(x.shape[: grid.axis]), len(grid.scales)
    places = [a for a, n in enumerate(result.shape) if (dims.product(result.shape[:a]), n) == channels]
    if not dims.is_static(result.shape) or not (grid.is_uniform or places):
        return None
    return dequantize(x.operands[0].reshape(result.shape), *_parameters(x, grid), *places[:1])


@rules.on(ops.MatMul, ops.Conv)
def integer_sums(result: Value, *operands: Value) -> Value | None:
    """An integer product in float32, since no builtin gives int32 sums. It is exact up to 2 ** 24."""
    if result.dtype != I32 or result.op is None or not all(map(_is_centred_byte, operands)):
        return None
    return pointwise("round", result.graph.add(result.op, *map(_as_floats, operands))).cast(I32)


def _is_centred_byte(x: Value) -> bool:
    return isinstance(x.op, ops.Dequantize) and x.operands[0].dtype.itemsize == 1 and x.operands[1].scalar == 1


def _as_floats(x: Value) -> Value:
    stored, scale, zero = x.operands
    assert x.op is not None
    return x.graph.add(x.op, stored, scale.cast(F32), zero)


@rules.on(ops.Quantize, ops.Dequantize)
def without_a_grid(result: Value, x: Value, scale: Value, zero: Value) -> Value | None:
    op = result.op
    assert isinstance(op, Affine)
    if grid_of(result) or BlockMatrix.of(result):
        return None
    if is_short_float(scale.dtype):
        real = x if isinstance(op, ops.Dequantize) else x.cast(F32)
        return x.graph.add(op, real, scale.cast(F32), zero).cast(result.dtype)
    if x.constant is not None and is_integer(x.dtype) and x.dtype.kind not in "iu":
        return x.graph.add(op, x.cast(I8), scale, zero.cast(I8))
    if scale.dtype == I32 and any(user and isinstance(user.op, ops.MatMul | ops.Conv) for user in result.uses):
        return None
    if scale.dtype not in (F32, I32) or zero.dtype.kind not in "iu":
        return None
    if op.blocks:
        scale, zero = (spread(each, x, op.blocks.axis, op.blocks.size) for each in (scale, zero))
    whole = I32 if zero.dtype.itemsize <= 2 else I64
    if not isinstance(op, ops.Quantize):
        return (x.cast(whole) - zero.cast(whole)).cast(scale.dtype) * scale
    (low, high), ratio = integer_range(zero.dtype), x / scale
    ratio = pointwise("clip", build.where(pointwise("equal", ratio, ratio), ratio, 0), low - high, high - low)
    is_even = op.rounding == "half_even"
    steps = pointwise("round", ratio) if is_even else pointwise("trunc", ratio * 2) - pointwise("trunc", ratio)
    return pointwise("clip", steps.cast(whole) + zero.cast(whole), low, high).cast(zero.dtype)
