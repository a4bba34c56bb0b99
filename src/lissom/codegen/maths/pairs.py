"""Numbers held as a sum of two float64s, for the few steps that need twice the precision."""

from __future__ import annotations

from dataclasses import dataclass

from lissom.codegen.values import Number, Val
from lissom.ir.dtypes import F64, I64


@dataclass(frozen=True, eq=False)
class Pair:
    """A double-double number, where `low` is the rounding error of `high`."""

    high: Val
    low: Val

    @classmethod
    def sum(cls, a: Val, b: Number) -> Pair:
        high = a + b
        from_b = high - a
        return cls(high, (a - (high - from_b)) + (b - from_b))

    @classmethod
    def product(cls, a: Val, b: Val) -> Pair:
        """a * b by Dekker's splitting, since not every target has a fused multiply-add."""
        high, (a0, a1), (b0, b1) = a * b, halves(a), halves(b)
        return cls(high, a0 * b0 - high + a0 * b1 + a1 * b0 + a1 * b1)

    def __add__(self, other: Pair | Val) -> Pair:
        high, low = (other.high, self.low + other.low) if isinstance(other, Pair) else (other, self.low)
        total = Pair.sum(self.high, high)
        return Pair.sum(total.high, total.low + low)

    def __mul__(self, other: Pair) -> Pair:
        product = Pair.product(self.high, other.high)
        return Pair(product.high, product.low + (self.high * other.low + self.low * other.high))


def halves(x: Val) -> tuple[Val, Val]:
    """The leading 26 bits, and the other 27."""
    upper = (x.bits_as(I64) & -(1 << 27)).bits_as(F64)
    return upper, x - upper
