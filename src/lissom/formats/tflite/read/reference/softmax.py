"""Softmax and its logarithm."""

from __future__ import annotations

import numpy as np

from lissom.formats.tflite.read import quantized
from lissom.formats.tflite.read.reference import functions
from lissom.formats.tflite.read.reference.call import Call, if_int16, spelling
from lissom.formats.tflite.read.reference.fixed_point import (
    Multiplier,
    bit_length,
    left,
    right,
    right_away,
    right_nearest,
    saturated,
    times,
)
from lissom.formats.tflite.read.reference.tables import interpolated
from lissom.graph import Value, build, pointwise
from lissom.ir.dtypes import I32, I64


def _has_own_scale(call: Call) -> bool:
    """Whether the output is quantised otherwise than the kernels assume: 0 to 1 over its whole range."""
    output = call.output()
    if if_int16(call) or output.dtype.itemsize > 1 or abs(call.output_scale * 256 - 1) > 1e-3:
        return True
    return quantized.stored_zero(output) != call.limits()[0]


@spelling("SOFTMAX", by_default=_has_own_scale)
def softmax(call: Call) -> Value:
    if if_int16(call):
        return _softmax_int16(call)
    powers, total = _powers(call, _gaps(call), _gap_multiplier(call, call.options["beta"]))
    inverse, down = functions.reciprocal(total)
    dtype = call.output().dtype
    shares = right_away(times(powers, inverse), down + (12 - 8 * dtype.itemsize))
    return call.saturate(shares + call.limits()[0])


@spelling("LOG_SOFTMAX", by_default=lambda call: not if_int16(call))
def log_softmax(call: Call) -> Value:
    if if_int16(call):
        call.refuse("with exact=True, a LOG_SOFTMAX of int16")
    gaps, multiplier = _gaps(call), _gap_multiplier(call, 1)
    log_total = functions.log(_powers(call, gaps, multiplier)[1])
    logs = right_away(multiplier(-gaps.cast(I64)) - log_total, 22)
    low, high = call.limits()
    return call.saturate(build.where(gaps.cast(I64) > _reach(multiplier), low, logs + high))


def _gaps(call: Call) -> Value:
    """How far each input lies below the greatest of its row."""
    x = call.stored()
    return build.reduce("max", x, [-1]).cast(I32) - x.cast(I32)


def _gap_multiplier(call: Call, beta: float) -> Multiplier:
    """The multiplier that turns gaps into fixed-point numbers with five whole bits."""
    call.require(beta >= 0, f"beta cannot be {beta}")
    return call.multiplier(min(beta * call.scale() * 2**26, 2**31 - 1))


def _reach(multiplier: Multiplier) -> Value:
    return right(31 << 26, pointwise("relu", multiplier.shift))


def _powers(call: Call, gaps: Value, multiplier: Multiplier) -> tuple[Value, Value]:
    """The exponentials as fractions, and each row's sum with 12 whole bits."""
    possible = build.arange(call.graph, 256)
    table = build.where(possible > _reach(multiplier), 0, functions.exp(multiplier(-possible), 5))
    powers = build.gather(table.cast(I32), gaps, 0).cast(I64)
    return powers, build.reduce("sum", right_nearest(powers, 12), [-1])


def _softmax_int16(call: Call) -> Value:
    """Softmax by two tables: exp on [-10, 0], and 1 / (1 + x) on [0, 1]."""
    multiplier = call.multiplier(call.scale() * call.options["beta"] / (10 / 65535))
    exponents, step = saturated(multiplier(-_gaps(call).cast(I64)) + 32767, 16), np.float64(1 / 65535)
    powers = interpolated(exponents, np.exp, (10 * step, 32767), 2 * step)
    total = build.reduce("sum", powers, [-1])
    bits = bit_length(total)
    excess = saturated(right_nearest(left(total, 31 - bits), 14) - (3 << 15), 16)
    inverse = interpolated(excess, lambda x: 1 / (1 + x), (step, -32768), 2 * step)
    return call.saturate(pointwise("relu", right_nearest(powers * inverse, bits - 1)))
