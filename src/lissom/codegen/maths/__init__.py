"""Elementary functions of float32 vectors, as minimax polynomials: generated code calls no library.

NaN travels through all of them, and infinities give the limit.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from lissom.codegen.values import Number, Val
from lissom.ir.dtypes import F32, I32

_MANTISSA_BITS = 23
_BIAS = 127
# Adding this rounds to an integer, and leaves that integer, biased as an exponent, in the low bits.
_ROUNDER = 1.5 * 2**_MANTISSA_BITS + _BIAS
# log(2) in two parts, the first so short that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH

_EXP = (1, 0.999999707, 0.499991495, 0.166676362, 0.04189793, 0.00829031473)
_EXP2 = (1, 0.693146978, 0.240222421, 0.0555073374, 0.00967151281, 0.00132647272)
# The terms of a Padé approximant of 2 ** (8 * x), as `sigmoid` arranges them.
_EXP2_RATIO = (0.325289539, 0.751752336, 0.461563476)
# These three are in the square of their argument.
_ATANH = (2, 0.666666855, 0.39988657, 0.295846118)
_TANH = (1, -0.333329688, 0.133212186, -0.052702734, 0.0164956298)
_ERF = (1.12837916, -0.376125149, 0.112823901, -0.0268094104, 0.00511489995, -0.000745153065, 6.25291243e-05)
# log2 of the normal distribution's tail, up to _TAIL_END.
_TAIL = (
    *(-1, -1.15110604, -0.459198281, -0.0525336139, 0.00712686621),
    *(-0.000191704343, -0.000161293512, 3.37377506e-05, -2.33494372e-06),
)
_TAIL_END = 10


def polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    """Evaluate a polynomial whose coefficients start with the constant term."""
    result = x.k.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = x.k.fma(result, x, coefficient)
        if (x.lanes or 1) > x.k.target.lanes_of(x.dtype):
            # LLVM would finish one register after another, and each step would wait for the one before.
            x.k.settle([result])
    return result


def at_least(x: Val, bound: Number) -> Val:
    """max(x, bound) in one instruction. A NaN in `x` gets through, one in `bound` does not; so too in `at_most`."""
    return x.k.select(x < bound, bound, x)


def at_most(x: Val, bound: Number) -> Val:
    return x.k.select(x > bound, bound, x)


def maximum(a: Val, b: Val) -> Val:
    """The larger of a and b, or NaN if either is; so too in `minimum`."""
    return a.k.select(b.differs(b), b, at_least(a, b)) if a.is_float else at_least(a, b)


def minimum(a: Val, b: Val) -> Val:
    return a.k.select(b.differs(b), b, at_most(a, b)) if a.is_float else at_most(a, b)


def magnitude(x: Val) -> Val:
    return x.k.apply("fabs", x)


def exp(x: Val) -> Val:
    mantissa, rounded = _exp_parts(at_most(at_least(x, -105), 90))
    # In two factors, so that results near the ends of the range come out.
    exponent = (rounded - _ROUNDER).to(I32)
    half = exponent >> 1
    return mantissa * _power_of_two(half + _BIAS) * _power_of_two(exponent - half + _BIAS)


def exp_normal(x: Val) -> Val:
    """exp for arguments up to 89. Cheaper, since results beyond 2**-126 and 2**127 become 0 and infinity."""
    mantissa, rounded = _exp_parts(at_least(x, -88))
    return mantissa * _power_of_two(rounded.bits_as(I32))


def exp_weight(x: Val) -> Val:
    """As `exp_normal`, for a softmax's arguments, which are at most 0. Far below that, a tiny result is less exact."""
    k, x = x.k, at_least(x, -88)
    rounded = k.fma(x, math.log2(math.e), _ROUNDER)
    fraction = k.fma(x, math.log2(math.e), _ROUNDER - rounded)
    return polynomial(fraction, _EXP2) * _power_of_two(rounded.bits_as(I32))


def sigmoid(x: Val) -> Val:
    k, x = x.k, at_most(at_least(x, -88.7), 88)
    # The exponent is counted in eighths, which keeps the ratio's terms below 1, and so their product with it finite.
    slope, rounder = -math.log2(math.e) / 8, _ROUNDER / 8
    rounded = k.fma(x, slope, rounder)
    fraction = k.fma(x, slope, rounder - rounded)
    # There is a division anyway, so the exponential is a ratio too: (even + odd) / (even - odd).
    even = k.fma(fraction, fraction, _EXP2_RATIO[0])
    odd_over_fraction = k.fma(even, _EXP2_RATIO[2], _EXP2_RATIO[1])
    above, below = k.fma(fraction, odd_over_fraction, even), k.fma(-fraction, odd_over_fraction, even)
    return below / k.fma(above, _power_of_two(rounded.bits_as(I32)), below)


def tanh(x: Val) -> Val:
    far = x.k.apply("copysign", 1.0 - 2.0 / (exp_normal(at_most(magnitude(x), 20) * 2.0) + 1.0), x)
    return x.k.select(magnitude(x) < 0.547, x * polynomial(x * x, _TANH), far)


def log(x: Val) -> Val:
    k = x.k
    tiny = x < 2.0 ** (1 - _BIAS)
    normal = k.select(tiny, x * 2.0**_MANTISSA_BITS, x).bits_as(I32)
    # Split into a power of two and a mantissa between sqrt(1/2) and sqrt(2).
    exponent = (normal - 0x3F3504F3) >> _MANTISSA_BITS
    mantissa = (normal - (exponent << _MANTISSA_BITS)).bits_as(F32)
    power = k.select(tiny, exponent - _MANTISSA_BITS, exponent).to(F32)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    result = k.fma(power, _LN2_HIGH, k.fma(power, _LN2_LOW, ratio * polynomial(ratio * ratio, _ATANH)))
    result = k.select(x < math.inf, result, x)
    return k.select(x <= 0, k.select(x < 0, math.nan, k.constant(-math.inf, F32)), result)


def erf(x: Val) -> Val:
    far = x.k.fma(_normal_tail(at_most(magnitude(x) * math.sqrt(2), _TAIL_END)), -2.0, 1.0)
    return x.k.select(magnitude(x) < 1.25, x * polynomial(x * x, _ERF), x.k.apply("copysign", far, x))


def gelu(x: Val) -> Val:
    distance = at_most(magnitude(x), _TAIL_END)
    mantissa, scale = _exp2_parts(polynomial(distance, _TAIL))
    return x.k.fma(-mantissa, scale * distance, at_least(x, 0))


def gelu_tanh(x: Val) -> Val:
    scale = 2 * math.sqrt(2 / math.pi)
    return x * sigmoid(x * x.k.fma(x * x, scale * 0.044715, scale))


def _normal_tail(x: Val) -> Val:
    mantissa, scale = _exp2_parts(polynomial(x, _TAIL))
    return mantissa * scale


def _exp_parts(x: Val) -> tuple[Val, Val]:
    rounded = x.k.fma(x, math.log2(math.e), _ROUNDER)
    whole = rounded - _ROUNDER
    return polynomial(x.k.fma(whole, -_LN2_LOW, x.k.fma(whole, -_LN2_HIGH, x)), _EXP), rounded


def _exp2_parts(x: Val) -> tuple[Val, Val]:
    rounded = x + _ROUNDER
    return polynomial(x - (rounded - _ROUNDER), _EXP2), _power_of_two(rounded.bits_as(I32))


def _power_of_two(biased: Val) -> Val:
    return (biased << _MANTISSA_BITS).bits_as(F32)
