"""The rarer functions of float32 vectors. They work in float64, where plain series leave only the last rounding."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps

from lissom.codegen.maths import at_least, at_most, float64, magnitude, polynomial
from lissom.codegen.maths.float64 import (
    split_exponent,
    sqrt,
    with_divisor_sign,
    with_log_limits,
    with_power_cases,
    with_sign,
)
from lissom.codegen.values import Val
from lissom.ir.dtypes import F32, F64, I32, I64

_MANTISSA_BITS = 52
# From here on a float64 is whole, so adding this to a smaller one rounds it.
_WHOLE = 2.0**_MANTISSA_BITS
# The first 256 bits of 1 / (2 pi).
_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107F9458EAF7AEF158
# A number of this many bits times a float32 is exact in float64.
_PIECE_BITS = 28
# Below this, a function that starts like x + c * x**3 is x.
_LINEAR = 1e-4


def _in_float64(function: Callable[..., Val]) -> Callable[..., Val]:
    @wraps(function)
    def narrow(*operands: Val) -> Val:
        return function(*(x.to(F64) for x in operands[0].k.unify(*operands))).to(F32)

    return narrow


@_in_float64
def sin(x: Val) -> Val:
    return _odd(x, _sine(_turns(magnitude(x))))


@_in_float64
def cos(x: Val) -> Val:
    return _sine(0.25 - magnitude(_turns(magnitude(x))))


@_in_float64
def tan(x: Val) -> Val:
    turns = _turns(magnitude(x))
    return _odd(x, _sine(turns) / _sine(0.25 - magnitude(turns)))


@_in_float64
def asin(x: Val) -> Val:
    return _angle(x, sqrt(1.0 - x * x))


@_in_float64
def acos(x: Val) -> Val:
    return _angle(sqrt(1.0 - x * x), x)


@_in_float64
def atan(x: Val) -> Val:
    return _angle(x, x.k.constant(1, F64, x.lanes))


@_in_float64
def atan2(y: Val, x: Val) -> Val:
    return _angle(y, x)


@_in_float64
def sinh(x: Val) -> Val:
    rising = _exp(magnitude(x))
    return _odd(x, (rising - 1.0 / rising) * 0.5)


@_in_float64
def cosh(x: Val) -> Val:
    rising = _exp(magnitude(x))
    return (rising + 1.0 / rising) * 0.5


@_in_float64
def asinh(x: Val) -> Val:
    return _odd(x, _log(magnitude(x) + sqrt(x * x + 1.0)))


@_in_float64
def acosh(x: Val) -> Val:
    return x.k.select(x < 1, math.nan, _log(x + sqrt(x * x - 1.0)))


@_in_float64
def atanh(x: Val) -> Val:
    return _odd(x, _log((1.0 + magnitude(x)) / (1.0 - magnitude(x))) * 0.5)


@_in_float64
def softplus(x: Val) -> Val:
    small = _exp(-magnitude(x))
    return at_least(x, 0) + _log_ratio(small / (small + 2.0))


@_in_float64
def power(base: Val, exponent: Val) -> Val:
    size = magnitude(base)
    return with_power_cases(base, exponent, _exp(base.k.select(size.equals(1), 0, exponent * _log(size))))


@_in_float64
def fmod(a: Val, b: Val) -> Val:
    return _remainder(a, b)


@_in_float64
def mod(a: Val, b: Val) -> Val:
    return with_divisor_sign(_remainder(a, b), b)


def _remainder(a: Val, b: Val) -> Val:
    """Long division, with digits so short that every step is exact."""
    k, rest, divisor = a.k, magnitude(a), at_most(magnitude(b), 2.0**128)
    # Two float32s differ by less than 2 ** 277.
    for digit in reversed(range(math.ceil(277 / _PIECE_BITS))):
        unit = divisor * 2.0 ** (digit * _PIECE_BITS)
        rest = rest - (rest / unit).to(I32).to(F64) * unit
    return k.select(b.equals(0) | magnitude(a).equals(math.inf), math.nan, with_sign(rest, a))


def _odd(x: Val, of_magnitude: Val) -> Val:
    """An odd function with slope 1 at zero, from its value at |x|."""
    return x.k.select(magnitude(x) < _LINEAR, x, of_magnitude * with_sign(1, x))


def _fraction(x: Val) -> Val:
    """x less the nearest integer, for x above -1. Infinity gives NaN."""
    offset = x.k.select(x < _WHOLE / 4, 1.5 * _WHOLE, x.k.select(x < _WHOLE, _WHOLE, x.k.constant(0, F64)))
    return x - (x + offset - offset)


def _turns(radians: Val) -> Val:
    """An angle of any size as at most half a turn either way. The whole turns of each exact product drop out."""
    turns = radians.k.constant(0, F64)
    for bits in range(_PIECE_BITS, 8 * _PIECE_BITS, _PIECE_BITS):
        piece = (_TURNS_PER_RADIAN >> 256 - bits) % (1 << _PIECE_BITS) * 2.0**-bits
        turns = turns + _fraction(radians * piece)
        turns = turns - (turns + 1.5 * _WHOLE - 1.5 * _WHOLE)
    return turns


def _sine(turns: Val) -> Val:
    angle = turns.k.select(magnitude(turns) > 0.25, with_sign(0.5, turns) - turns, turns) * math.tau
    return angle * polynomial(-angle * angle, [1 / math.factorial(n) for n in range(1, 15, 2)])


def _angle(y: Val, x: Val) -> Val:
    return float64.atan2(y, x, terms=10)


def _exp(x: Val) -> Val:
    """exp(x), clamped where a float32 is zero or infinite anyway."""
    x = at_most(at_least(x, -200), 200)
    rounder = 1.5 * _WHOLE + 1023
    rounded = x.k.fma(x, math.log2(math.e), rounder)
    rest = x.k.fma(rounded - rounder, -math.log(2), x)
    scale = (rounded.bits_as(I64) << _MANTISSA_BITS).bits_as(F64)
    return polynomial(rest, [1 / math.factorial(n) for n in range(10)]) * scale


def _log(x: Val) -> Val:
    exponent, mantissa = split_exponent(x)
    return with_log_limits(x, x.k.fma(exponent, math.log(2), _log_ratio((mantissa - 1.0) / (mantissa + 1.0))))


def _log_ratio(t: Val) -> Val:
    """log((1 + t) / (1 - t)), for |t| up to 1/3."""
    return t * polynomial(t * t, [2 / n for n in range(1, 17, 2)])
