"""Elementary functions in fixed point, by the series and iterations that LiteRT's kernels take from gemmlowp.

A number has `width` bits: a sign, `whole` bits before the point and the rest after it. Unless said, `whole` is 0.
"""

from __future__ import annotations

import math

from lissom.formats.tflite.read.reference.fixed_point import (
    Multiplier,
    bit_length,
    left,
    minimum,
    right,
    right_away,
    saturated,
    times,
)
from lissom.graph import Value, build, pointwise


def exp(x: Value, whole: int, width: int = 32) -> Value:
    """exp(x) for x <= 0: a series for the last quarter, and a factor for each higher bit."""
    point = width - 1 - whole
    rest = (x & (1 << point - 2) - 1) - (1 << point - 2)
    y = left(rest, whole) + (1 << width - 4)
    square = times(y, y, width)
    higher = right_away(times(square, square, width), 2) + times(square, y, width)
    series = y + right_away(times(higher, _fixed(1 / 3, 0, width), width) + square, 1)
    centre = _fixed(math.exp(-1 / 8), 0, width)
    result, quarters = saturated(times(series, centre, width) + centre, width), rest - x
    for power in range(-2, min(whole, 5)):
        scaled = times(result, _fixed(math.exp(-(2.0**power)), 0, width), width)
        result = build.where((quarters & 1 << point + power) > 0, scaled, result)
    return build.where(x < 0, build.where(x < -32 << point, 0, result), _one(width))


def logistic(x: Value, whole: int, width: int) -> Value:
    upper = _over_one_plus(exp(-pointwise("abs", x), whole, width), width)
    return build.where(x > 0, upper, build.where(x < 0, _one(width) - upper, 1 << width - 2))


def tanh(x: Value, whole: int, width: int) -> Value:
    ratio = _two_over_one_plus(exp(-pointwise("abs", x), whole + 1, width), width) - (1 << width - 3)
    return saturated(left(ratio, 2), width) * pointwise("sign", x)


def reciprocal(x: Value) -> tuple[Value, Value]:
    """1 / x for an integer x > 0, as a fraction and the number of bits to shift it right."""
    bits = bit_length(x)
    return _over_one_plus(left(x, 32 - bits) - (1 << 31)), bits - 1


def inverse_sqrt(x: Value) -> Multiplier:
    """1 / sqrt(x) for an integer, by five Newton steps with three whole bits. Below 2 it gives 1."""
    pairs = right(29 - bit_length(x), 1)
    scaled = right(left(x, pointwise("relu", pairs) * 2), pointwise("relu", -pairs) * 2)
    half, root = right_away(right(scaled, 1), 1), x.graph.constant(1 << 28, x.dtype)
    for _ in range(5):
        cube = saturated(left(times(times(root, root), root), 6))
        root = saturated(left(times(root, 3 << 27) - times(half, cube), 3))
    root = left(times(root, _fixed(math.sqrt(0.5))), pointwise("relu", pairs - 11))
    return Multiplier(build.where(x > 1, root, _one(32)), build.where(x > 1, minimum(pairs - 11, 0), 0))


def log(x: Value) -> Value:
    """log(x) with 5 whole bits, for x >= 1 with 12. A rational function serves each half of an octave."""
    root_half, fourth_root = _fixed(math.sqrt(0.5)), 2**0.25
    spare, spare_below = 31 - bit_length(x), 31 - bit_length(times(x, root_half))
    r = minimum(saturated(left(times(left(x, spare), root_half), 1)), saturated(left(x, spare_below)))
    octaves = pointwise("max", left(11 - spare, 25) + (1 << 23), left(12 - spare_below, 25) - (1 << 23))
    mean, q = right_away(r + _fixed(1 / fourth_root), 1), (r - _fixed(1 / fourth_root)) * 2
    square = times(q, q)
    above = times(q, r) + times(times(q, square), _fixed(11 / 240 * fourth_root))
    inner = q + _fixed(2 / fourth_root - fourth_root) + times(square, _fixed(fourth_root / 20))
    below = times(mean, inner) + times(q, _fixed(fourth_root / 4))
    return saturated(left(times(octaves, _fixed(math.log(2))) + times(right_away(above, 6), _over_one_plus(below)), 1))


def _over_one_plus(x: Value, width: int = 32) -> Value:
    return saturated(left(_two_over_one_plus(x, width), 1), width)


def _two_over_one_plus(x: Value, width: int) -> Value:
    """2 / (1 + x), by three Newton steps with two whole bits."""
    half = right_away(x + _one(width), 1)
    y = times(half, _fixed(-32 / 17, 2, width), width) + _fixed(48 / 17, 2, width)
    for _ in range(3):
        y += saturated(left(times(y, (1 << width - 3) - times(half, y, width), width), 2), width)
    return y


def _fixed(real: float, whole: int = 0, width: int = 32) -> int:
    return round(real * 2.0 ** (width - 1 - whole))


def _one(width: int) -> int:
    return (1 << width - 1) - 1
