"""Elementwise operators that are computed, not looked up."""

from __future__ import annotations

import math

import numpy as np

from lissom.formats.tflite.read.reference import functions
from lissom.formats.tflite.read.reference.call import Call, always, if_int16, spelling
from lissom.formats.tflite.read.reference.fixed_point import bit_length, left, right_away, times
from lissom.graph import Value, build, pointwise
from lissom.ir.dtypes import I16, is_float

_RELUS = {"RELU": (0, np.inf), "RELU6": (0, 6), "RELU_0_TO_1": (0, 1), "RELU_N1_TO_1": (-1, 1)}


def exponent_of(scale: float) -> int | None:
    """The power of two that a scale is, give or take a little."""
    exponent = math.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


@spelling("ADD", "SUB")
def add(call: Call) -> Value:
    is_wide = call.output().dtype == I16
    if is_wide and call.operator.options.get("pot_scale_int16"):
        *given, wanted = map(exponent_of, (call.scale(0), call.scale(1), call.output_scale))
        downs = [wanted - exponent for exponent in given if exponent is not None and wanted is not None]
        if len(downs) == 2:
            call.require(min(downs) == 0, "one input must have the output's scale, and the other none greater")
            return call.finish(call.imported(*(right_away(call.steps(i), min(downs[i], 31)) for i in (0, 1))))
    a, b, step = _aligned(call, 15 if is_wide else 20)
    return call.finish(call.multiplier(step / call.output_scale)(call.imported(a, b)))


def _magnifies(call: Call) -> bool:
    """Whether the output's scale is fine enough to show how the difference was rounded."""
    return not if_int16(call) and bool(max(call.scale(0), call.scale(1)) ** 2 > call.output_scale)


@spelling("SQUARED_DIFFERENCE", by_default=_magnifies)
def squared_difference(call: Call) -> Value:
    if if_int16(call):
        call.refuse("with exact=True, a SQUARED_DIFFERENCE of int16")
    a, b, step = _aligned(call, 7)
    return call.finish(call.multiplier(step * step / call.output_scale)(call.imported(a, b)))


def _aligned(call: Call, bits: int) -> tuple[Value, Value, float]:
    """Both inputs rescaled to a common scale, which is twice the coarser one over 2 ** bits; and that scale."""
    common = 2 * max(call.scale(0), call.scale(1))
    a, b = (call.multiplier(call.scale(i) / common)(left(call.steps(i), bits)) for i in (0, 1))
    return a, b, common / (1 << bits)


@spelling("MUL", by_default=lambda call: if_int16(call) and call.output().dtype != I16)
def mul(call: Call) -> Value:
    product = call.steps(0) * call.steps(1)
    if if_int16(call) and call.output().dtype != I16:
        # Whatever the scales say, this kernel takes fractions of 15 bits and gives one of 7.
        return call.finish(right_away(times(product, 1, 16), 8))
    return call.finish(call.multiplier(call.scale(0) * call.scale(1) / call.output_scale)(product))


@spelling("DIV")
def div(call: Call) -> Value:
    a, b = call.steps(0) * pointwise("sign", call.steps(1)), pointwise("abs", call.steps(1))
    inverse, down = functions.reciprocal(pointwise("max", b, 1))
    spare = 31 - bit_length(pointwise("abs", a) - (a < 0).cast(a.dtype))
    multiplier = call.multiplier(call.scale(0) / (call.scale(1) * call.output_scale))
    quotient = times(times(left(a, spare), inverse), multiplier.fraction)
    return call.finish(right_away(quotient, pointwise("clip", down + spare - multiplier.shift, 0, 62)))


@spelling("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", by_default=always)
def compare(call: Call) -> Value:
    """Compare after rounding the real numbers to 256ths. Ordering comparisons of int16 ignore the scales."""
    if if_int16(call) and call.operator.kind not in ("EQUAL", "NOT_EQUAL"):
        return call.imported(*call.operands)
    return call.imported(*(call.multiplier(call.scale(i))(left(call.steps(i), 8)) for i in (0, 1)))


@spelling("MAXIMUM", "MINIMUM", "NEG", "FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR", "RIGHT_SHIFT", by_default=always)
def on_stored_numbers(call: Call) -> Value:
    """Run the importer on the stored integers: these kernels ignore scales and zero points."""
    return call.imported(*call.operands)


@spelling(*_RELUS)
def relu(call: Call) -> Value:
    return call.finish(_rescaled(call, call.steps()), _RELUS[call.operator.kind])


@spelling("ABS")
def absolute(call: Call) -> Value:
    return call.finish(_rescaled(call, pointwise("abs", call.steps())))


@spelling("LEAKY_RELU")
def leaky_relu(call: Call) -> Value:
    x, slope = call.steps(), call.scale() * call.options["alpha"] / call.output_scale
    below = call.multiplier(abs(slope))(x)
    return call.finish(build.where(x < 0, -below if slope < 0 else below, _rescaled(call, x)))


@spelling("PRELU")
def prelu(call: Call) -> Value:
    x = call.steps()
    below = call.multiplier(call.scale(0) * call.scale(1) / call.output_scale)(x * call.steps(1))
    return call.finish(build.where(x < 0, below, _rescaled(call, x)))


def _rescaled(call: Call, steps: Value) -> Value:
    return steps if call.scale() == call.output_scale else call.multiplier(call.scale() / call.output_scale)(steps)


@spelling("QUANTIZE")
def requantize(call: Call) -> Value | None:
    if is_float(call.input(0).dtype):
        return None
    ratio = call.scale() / call.output_scale
    return call.finish(call.steps() if ratio == 1 else call.multiplier(ratio)(call.steps()))


@spelling("TFLite_Detection_PostProcess")
def on_real_numbers(_: Call) -> None:
    """Leave the operator to its importer, since LiteRT dequantises the inputs too."""
