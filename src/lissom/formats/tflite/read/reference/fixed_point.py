"""Fixed-point arithmetic, rounded as LiteRT rounds it. All values are int64, which holds any product of two."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from lissom import ops
from lissom.errors import UnsupportedError
from lissom.graph import Graph, Value, build, pointwise
from lissom.graph.value import Operand
from lissom.ir.dtypes import F64, I64, Array


@dataclass(frozen=True)
class Multiplier:
    """The real number fraction * 2 ** (shift - 31). A vector of them lies along the last axis."""

    fraction: Value
    shift: Value

    @staticmethod
    def of(graph: Graph, real: Any) -> Multiplier:
        real = np.asarray(real, F64)
        if not (np.abs(real) < 2**31 - 0.5).all():
            raise UnsupportedError(f"{graph.checks.origin}: scales that are {np.abs(real).max():g} times apart")
        mantissa, shift = np.frexp(real)
        fraction = round_away(mantissa * 2**31).astype(I64)
        carry = fraction == 2**31
        fraction, shift = fraction >> carry, shift + carry
        return Multiplier(*(graph.constant(np.where(shift < -31, 0, part), I64) for part in (fraction, shift)))

    def __call__(self, x: Value) -> Value:
        """Scale x, rounding twice: the product's upper half with ties upwards, then the shift with ties outwards."""
        down = pointwise("relu", -self.shift)
        product = x * left(self.fraction, pointwise("relu", self.shift))
        halves = left(right(left(1, down), 1), 31) + (1 << 30)
        return right(product + build.where(product < 0, halves - left(minimum(down, 1), 31), halves), down + 31)

    def coarse(self, x: Value) -> Value:
        """Scale sums of up to 48 bits by 16 bits of the fraction, rounding once."""
        return right_nearest(x * minimum(right_nearest(self.fraction, 16), 0x7FFF), 15 - self.shift)

    def shifted(self, bits: Operand) -> Multiplier:
        return Multiplier(self.fraction, self.shift + bits)


def left(x: Operand, bits: Operand) -> Value:
    return pointwise("shift_left", x, bits)


def right(x: Operand, bits: Operand) -> Value:
    return pointwise("shift_right", x, bits)


def right_nearest(x: Value, bits: Value | int) -> Value:
    """Shift, with ties upwards."""
    return right(x + _half(x, bits), bits)


def right_away(x: Value, bits: Value | int) -> Value:
    """Shift, with ties away from zero."""
    half = _half(x, bits)
    return right(x + build.where(x < 0, pointwise("relu", half - 1), half), bits)


def times(a: Value, b: Operand, width: int = 32) -> Value:
    """The product of two fractions of `width` bits."""
    return right_nearest(a * b, width - 1)


def saturated(x: Value, width: int = 32) -> Value:
    return pointwise("clip", x, -(1 << width - 1), (1 << width - 1) - 1)


def minimum(a: Value, b: Operand) -> Value:
    return pointwise("min", a, b)


def bit_length(x: Value) -> Value:
    """The bit length of integers that are not negative, read off a float's exponent."""
    return pointwise("relu", right(x.graph.add(ops.Pointwise("bitcast", I64), x.cast(F64)), 52) - 1022)


def rounded(x: Value) -> Value:
    """Round floats, with ties away from zero. Adding a half would round the number just below one half up."""
    return pointwise("trunc", x + x) - pointwise("trunc", x)


def round_away(x: Any) -> Array:
    """`rounded` for an array."""
    return np.asarray(np.where(np.isfinite(x + x), np.trunc(x + x) - np.trunc(x), x))


def _half(like: Value, bits: Value | int) -> Value:
    return right(left(like.graph.constant(1, I64), bits), 1)
