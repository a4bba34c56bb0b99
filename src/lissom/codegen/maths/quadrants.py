"""Range reduction by pi / 2, for a float64 angle of any size."""

from __future__ import annotations

import math
from fractions import Fraction

from lissom.codegen.lanes import in_any_lane
from lissom.codegen.maths import magnitude
from lissom.codegen.maths.pairs import Pair, halves
from lissom.codegen.values import Val
from lissom.ir.dtypes import F64, I32, I64

_WHOLE = 2.0**52
# Below this, the number of quarter turns times 33 bits of pi is exact.
_MODERATE = 2.0**20
# 1 / (2 pi) is kept in digits of this many bits, and only a window of them matters to any one angle.
_DIGIT_BITS, _DIGITS, _WINDOW = 24, 50, 9


def _arccot(n: int) -> Fraction:
    bits = _DIGIT_BITS * (_DIGITS + 2)
    terms = ((-1) ** (i // 2) * ((1 << bits) // (i * n**i)) for i in range(1, int(bits / math.log2(n)), 2))
    return Fraction(sum(terms), 1 << bits)


# Machin's formula.
_QUARTER_TURN = 8 * _arccot(5) - 2 * _arccot(239)


def reduce_angle(x: Val) -> tuple[Val, Val]:
    """For x >= 0: a number of quarter turns, right modulo 4, and the rest, which is within pi / 4 of zero."""
    k, is_huge = x.k, (x > _MODERATE) & (x < math.inf)
    quarters, rest = map(k.variable, _reduce_moderate(x))
    with k.when(in_any_lane(is_huge)):
        for variable, value in zip((quarters, rest), _reduce_huge(x), strict=True):
            variable.value = k.select(is_huge, value, variable.value)
    return (quarters.value + 1.5 * _WHOLE).bits_as(I64), rest.value


def nearest_whole(x: Val) -> Val:
    """Round to an integer, with ties to even. Baseline x86-64 has no instruction for this."""
    return x.k.select(magnitude(x) < _WHOLE, x.k.apply("copysign", magnitude(x) + _WHOLE - _WHOLE, x), x)


def _reduce_moderate(x: Val) -> tuple[Val, Val]:
    quarters, left = nearest_whole(x * (2 / math.pi)), _QUARTER_TURN
    for bits in (32, 65, 98, 151):
        piece = Fraction(math.floor(left * 2**bits), 2**bits)
        x, left = x - quarters * float(piece), left - piece
    return quarters, x


def _reduce_huge(x: Val) -> tuple[Val, Val]:
    """Payne and Hanek's method: the digits before the window only add whole turns."""
    k, digits = x.k, x.k.local(F64, _DIGITS)
    for place in range(_DIGITS):
        digits[place] = (1 << _DIGIT_BITS * (place + 1)) // (4 * _QUARTER_TURN) % (1 << _DIGIT_BITS)
    last_bit = (x.bits_as(I64) >> 52 & 0x7FF).to(I32) - 1075
    first = (k.select(last_bit < 0, 0, last_bit) // _DIGIT_BITS).to(I64)
    parts = halves((x.bits_as(I64) - (first * _DIGIT_BITS << 52)).bits_as(F64))
    quarters = k.constant(0, F64, x.lanes)
    rest = Pair(quarters, quarters)
    for place in range(_WINDOW):
        digit = k.vector([digits[first.lane(i) + place] for i in range(x.lanes)]) if x.lanes else digits[first + place]
        for part in parts:
            turns = part * digit * 2.0 ** (-_DIGIT_BITS * (place + 1))
            rest += (turns - nearest_whole(turns)) * 4.0
            whole = nearest_whole(rest.high)
            quarters, rest = quarters + whole, Pair(rest.high - whole, rest.low)
    return quarters, (rest.high + rest.low) * (math.pi / 2)
