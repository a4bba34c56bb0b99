"""Convolutions and matrix products: integer sums, and how each operator scales them."""

from __future__ import annotations

import numpy as np

from lissom.formats.tflite.read.reference import hybrid
from lissom.formats.tflite.read.reference.call import Call, spelling
from lissom.formats.tflite.read.reference.fixed_point import rounded
from lissom.graph import Value, build
from lissom.ir.dtypes import F32, F64, I8, I16, I32, I64, Array, is_integer

# The type of a bias that asks for 32-bit sums, by its number in the file.
_INT32 = 2


@spelling("CONV_2D", "DEPTHWISE_CONV_2D")
def convolution(call: Call) -> Value:
    axis = 0 if call.operator.kind == "CONV_2D" else 3
    if call.input(0).dtype == F32:
        return hybrid.convolution(call, call.channel_scales(1, axis))
    return _scaled(call, call.imported(*_factors(call, 0, 1), None), image=0, bias=2, axis=axis)


@spelling("TRANSPOSE_CONV")
def transposed_convolution(call: Call) -> Value:
    if call.input(2).dtype == F32:
        call.refuse("with exact=True, a hybrid TRANSPOSE_CONV")
    return _scaled(call, call.imported(call.stored(0), *_factors(call, 1, 2), None), image=2, bias=3, axis=0)


@spelling("FULLY_CONNECTED")
def fully_connected(call: Call) -> Value:
    """A dense layer. This one kernel scales its sums in float64, unless its weights are int16."""
    if call.input(0).dtype == F32:
        return hybrid.fully_connected(call)
    sums = _biased(call, call.imported(*_factors(call, 0, 1), None), 2)
    if call.input(1).dtype == I16:
        return call.finish(call.multiplier(_ratios(call, 0, 0)).coarse(sums))
    return call.finish(rounded(sums.cast(F64) * _ratios(call, 0, 0)))


def _gives_sums(call: Call) -> bool:
    return call.output().dtype == I32 and call.input(0).dtype == I8


@spelling("BATCH_MATMUL", by_default=_gives_sums)
def batch_matmul(call: Call) -> Value:
    """A matrix product. For an int32 output it multiplies the stored numbers, ignoring scales and zero points."""
    if _gives_sums(call):
        return call.imported(*call.operands)
    if call.input(0).dtype == F32:
        return hybrid.batch_matmul(call)
    sums = call.imported(*_factors(call, 0, 1))
    multiplier = call.multiplier(call.scale(0) * call.scale(1) / call.output_scale)
    return call.finish(multiplier.coarse(sums) if sums.dtype == I64 else multiplier(sums.cast(I64)))


def _factors(call: Call, *positions: int) -> list[Value]:
    is_wide = any(call.input(position).dtype == I16 for position in positions)
    return [call.centred(position).cast(I64 if is_wide else I32) for position in positions]


def _biased(call: Call, sums: Value, position: int) -> Value:
    if not call.has(position):
        return sums
    bias = call.stored(position)
    call.require(is_integer(bias.dtype), f"integer sums cannot take a bias of {bias.dtype}")
    return sums + build.per_channel(bias.cast(sums.dtype), sums, channels_last=True)


def _scaled(call: Call, sums: Value, image: int, bias: int, axis: int) -> Value:
    sums = _biased(call, sums, bias)
    multiplier = call.multiplier(_ratios(call, image, axis))
    has_narrow_bias = call.has(bias) and call.input(bias).dtype == I32
    is_wide = sums.dtype == I64 and not has_narrow_bias and call.operator.options.get("quantized_bias_type") != _INT32
    return call.finish(multiplier.coarse(sums) if is_wide else multiplier(sums.cast(I64)))


def _ratios(call: Call, image: int, axis: int) -> Array:
    """For each channel, the scale of the sums over the scale of the output."""
    scales = call.channel_scales(1, axis).astype(F64)
    return np.asarray(call.scale(image) * scales / call.output_scale)
