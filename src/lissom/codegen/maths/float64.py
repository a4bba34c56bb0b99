"""Elementary functions of float64 vectors, to within a few ulp. All but the normal tail are plain series."""

from __future__ import annotations

import math
from decimal import Decimal
from fractions import Fraction

from lissom.codegen.lanes import in_any_lane
from lissom.codegen.maths import at_least, at_most, magnitude, polynomial
from lissom.codegen.maths.pairs import Pair
from lissom.codegen.maths.quadrants import nearest_whole, reduce_angle
from lissom.codegen.values import Number, Val
from lissom.ir.dtypes import F64, I32, I64, U64

_MANTISSA_BITS = 52
_BIAS = 1023
_WHOLE = 2.0**_MANTISSA_BITS
# log(2) in two parts, the first so short that its product with an exponent is exact.
_LN2_HIGH = round(math.log(2) * 2**32) / 2**32
_LN2_LOW = float(Decimal(2).ln() - Decimal(_LN2_HIGH))
# Beyond this, exp(-x) is lost beside exp(x); and beyond the other, 1 beside x * x.
_ONE_SIDED, _LARGE = 20, 2.0**28
# The normal distribution's tail times exp(x * x / 2) * (x + 5), interpolated at Chebyshev points in (x - 5) / (x + 5).
_TAIL = (
    0.769193049750063, -0.6653825028900568, 0.495305615969976, -0.3135331566712881,
    0.16502036617040983, -0.06911863870685579, 0.020795066799200485, -0.0029933767622323353,
    -0.0007978693886321235, 0.0005448989960971598, -5.9375811494585084e-05, -4.976247516686963e-05,
    1.6681654735816092e-05, 3.979875146352331e-06, -2.7707520210893634e-06, -3.347456433999717e-07,
    4.3632213903968043e-07, 4.0453499469914684e-08, -7.012796329386927e-08, -8.83395147619223e-09,
    1.0732670653455705e-08, 2.3809387359089645e-09, -1.1003514880321343e-09, -4.215048810150002e-10,
    -1.9750205117389022e-11,
)  # fmt: skip
_TAIL_END = 40


def exp(x: Val, low: Number = 0.0) -> Val:
    """exp(x + low), where `low` is a correction below the last bit of x."""
    whole, head, tail = _exp_parts(at_most(at_least(x, -750), 712), low)
    one = Pair.sum(head, 1.0)
    # In two factors, so that results near the ends of the range come out.
    half = nearest_whole(whole * 0.5)
    return (one.high + (one.low + tail)) * _power_of_two(half) * _power_of_two(whole - half)


def log(x: Val) -> Val:
    exponent, mantissa = _log_parts(x)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = ratio * polynomial(ratio * ratio, [2 / n for n in range(1, 23, 2)])
    return with_log_limits(x, x.k.fma(exponent, _LN2_HIGH, x.k.fma(exponent, _LN2_LOW, series)))


def sigmoid(x: Val) -> Val:
    small = exp(-magnitude(x))
    return x.k.select(x < 0, small, 1) / (small + 1.0)


def softplus(x: Val) -> Val:
    return at_least(x, 0) + _log1p(exp(-magnitude(x)))


def erf(x: Val) -> Val:
    size = at_most(magnitude(x), _TAIL_END)
    series = [2 / math.sqrt(math.pi) / (math.factorial(n) * (2 * n + 1)) for n in range(18)]
    far = with_sign(1.0 - 2.0 * _normal_tail(size * math.sqrt(2)), x)
    return x.k.select(size < 1, x * polynomial(-x * x, series), far)


def gelu(x: Val) -> Val:
    distance = at_most(magnitude(x), _TAIL_END)
    return x.k.fma(-distance, _normal_tail(distance), at_least(x, 0))


def gelu_tanh(x: Val) -> Val:
    scale = 2 * math.sqrt(2 / math.pi)
    return x * sigmoid(x * x.k.fma(x * x, scale * 0.044715, scale))


def sinh(x: Val) -> Val:
    rise = _expm1(at_most(magnitude(x), _ONE_SIDED))
    return with_sign(x.k.select(magnitude(x) < _ONE_SIDED, (rise + rise / (rise + 1.0)) * 0.5, _half_exp(x)), x)


def cosh(x: Val) -> Val:
    rising = exp(magnitude(x))
    return x.k.select(magnitude(x) < _ONE_SIDED, (rising + 1.0 / rising) * 0.5, _half_exp(x))


def tanh(x: Val) -> Val:
    rise = _expm1(at_most(magnitude(x), _ONE_SIDED) * 2.0)
    return with_sign(rise / (rise + 2.0), x)


def asinh(x: Val) -> Val:
    size = magnitude(x)
    near = _log1p(size + x * x / (sqrt(x * x + 1.0) + 1.0))
    return with_sign(x.k.select(size < _LARGE, near, log(size) + math.log(2)), x)


def acosh(x: Val) -> Val:
    near = _log1p(x - 1.0 + sqrt((x - 1.0) * (x + 1.0)))
    return x.k.select(x < 1, math.nan, x.k.select(x < _LARGE, near, log(x) + math.log(2)))


def atanh(x: Val) -> Val:
    size = magnitude(x)
    return x.k.select(size > 1, math.nan, with_sign(_log1p(2.0 * size / (1.0 - size)) * 0.5, x))


def sin(x: Val) -> Val:
    return _sine(*reduce_angle(magnitude(x))) * with_sign(1, x)


def cos(x: Val) -> Val:
    quarters, rest = reduce_angle(magnitude(x))
    return _sine(quarters + 1, rest)


def tan(x: Val) -> Val:
    quarters, rest = reduce_angle(magnitude(x))
    return _sine(quarters, rest) / _sine(quarters + 1, rest) * with_sign(1, x)


def asin(x: Val) -> Val:
    return atan2(x, sqrt((1.0 - x) * (1.0 + x)))


def acos(x: Val) -> Val:
    return atan2(sqrt((1.0 - x) * (1.0 + x)), x)


def atan(x: Val) -> Val:
    return atan2(x, x.k.constant(1, F64, x.lanes))


def atan2(y: Val, x: Val, terms: int = 21) -> Val:
    """atan2(y, x), by folding the plane into the wedge where the arctangent's series is short."""
    k, rise, run = x.k, magnitude(y), magnitude(x)
    steep = rise > run
    slope = k.select(steep, run, rise) / k.select(steep, rise, run)
    slope = k.select(rise.equals(run), (rise > 0).to(F64), slope)
    turned = slope > math.tan(math.pi / 8)
    slope = k.select(turned, (slope - 1.0) / (slope + 1.0), slope)
    series = polynomial(-slope * slope, [1 / (2 * n + 1) for n in range(terms)])
    angle = k.fma(slope, series, turned.to(F64) * (math.pi / 4))
    angle = k.select(steep, math.pi / 2 - angle, angle)
    return with_sign(k.select(with_sign(1, x) < 0, math.pi - angle, angle), y)


def power(base: Val, exponent: Val) -> Val:
    """base ** exponent, so accurate that a result which a float64 can hold, such as 3 ** 5, is exact."""
    k, size = base.k, magnitude(base)
    logarithm = _long_log(size)
    product = Pair.product(exponent, with_log_limits(size, logarithm.high))
    low = k.select(magnitude(product.high) < 750, k.fma(exponent, logarithm.low, product.low), 0)
    return with_power_cases(base, exponent, k.select(size.equals(1), 1, exp(product.high, low)))


def fmod(a: Val, b: Val) -> Val:
    """Long division of the mantissas, by as many bits at a time as a word has to spare."""
    k = a.k
    a, b = k.unify(a, b)
    (dividend, high), (divisor, low) = _integer_parts(a), _integer_parts(b)
    divisor = at_least(divisor, 1)
    rest, gap = k.variable(dividend % divisor), k.variable(at_least(high - low, 0))
    with k.while_(lambda: in_any_lane(gap.value > 0)):
        bits = at_most(gap.value, 63 - _MANTISSA_BITS)
        rest.value = (rest.value << bits.to(U64)) % divisor
        gap.value -= bits
    size = rest.value.to(I64).to(F64) / _WHOLE * (low << _MANTISSA_BITS).bits_as(F64)
    is_defined = (magnitude(a) < math.inf) & (magnitude(b) > 0)
    return k.select(is_defined, k.select(magnitude(a) < magnitude(b), a, with_sign(size, a)), math.nan)


def mod(a: Val, b: Val) -> Val:
    return with_divisor_sign(fmod(a, b), b)


def sqrt(x: Val) -> Val:
    return x.k.apply("sqrt", x)


def with_sign(size: Number, source: Val) -> Val:
    return source.k.apply("copysign", size, source)


def with_divisor_sign(rest: Val, divisor: Val) -> Val:
    moved = rest.k.select((rest < 0) ^ (divisor < 0), rest + divisor, rest)
    return rest.k.select(rest.equals(0), with_sign(rest, divisor), moved)


def with_log_limits(x: Val, logarithm: Val) -> Val:
    k = x.k
    return k.select(x < 0, math.nan, k.select(x.equals(0), -math.inf, k.select(x < math.inf, logarithm, x)))


def with_power_cases(base: Val, exponent: Val, of_magnitude: Val) -> Val:
    """A power with C's special cases, from that of |base|."""
    k = base.k
    # Every large float is even.
    half = at_most(magnitude(exponent), 2 * _WHOLE) * 0.5
    half = magnitude(half - nearest_whole(half))
    result = k.select(half.equals(0.5), with_sign(of_magnitude, base), of_magnitude)
    is_complex = (base < 0) & (base > -math.inf) & exponent.differs(nearest_whole(exponent))
    return k.select(exponent.equals(0), 1, k.select(is_complex, math.nan, result))


def split_exponent(x: Val) -> tuple[Val, Val]:
    """A normal number as a power of two and a mantissa between sqrt(1/2) and sqrt(2)."""
    bits = x.bits_as(I64)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> _MANTISSA_BITS
    return exponent.to(I32).to(F64), (bits - (exponent << _MANTISSA_BITS)).bits_as(F64)


def _power_of_two(whole: Val) -> Val:
    return ((whole + (1.5 * _WHOLE + _BIAS)).bits_as(I64) << _MANTISSA_BITS).bits_as(F64)


def _exp_parts(x: Val, low: Number = 0.0) -> tuple[Val, Val, Val]:
    """exp(x) as 2 ** whole * (1 + head + tail)."""
    whole = x * math.log2(math.e) + 1.5 * _WHOLE - 1.5 * _WHOLE
    rest = Pair.sum(x.k.fma(whole, -_LN2_HIGH, x), x.k.fma(whole, -_LN2_LOW, low))
    series = polynomial(rest.high, [1 / math.factorial(n) for n in range(2, 15)])
    return whole, rest.high, x.k.fma(rest.high, x.k.fma(rest.high, series, rest.low), rest.low)


def _expm1(x: Val) -> Val:
    whole, head, tail = _exp_parts(x)
    scale = _power_of_two(whole)
    return x.k.fma(head + tail, scale, scale - 1.0)


def _half_exp(x: Val) -> Val:
    """exp(|x|) / 2, which is finite for a little longer than exp(|x|)."""
    root = exp(magnitude(x) * 0.5)
    return root * 0.5 * root


def _log_parts(x: Val) -> tuple[Val, Val]:
    tiny = x < 2.0 ** (1 - _BIAS)
    exponent, mantissa = split_exponent(x.k.select(tiny, x * _WHOLE, x))
    return x.k.select(tiny, exponent - _MANTISSA_BITS, exponent), mantissa


def _log1p(x: Val) -> Val:
    """log(1 + x) for x >= 0."""
    total = x + 1.0
    return log(total) + x.k.select(x < _WHOLE, (x - (total - 1.0)) / total, 0)


def _long_log(x: Val) -> Pair:
    """log(x) to about 65 bits, since a power multiplies the error of its logarithm by up to 700."""
    exponent, mantissa = _log_parts(x)
    above, below = mantissa - 1.0, Pair.sum(mantissa, 1.0)
    quotient = above / below.high
    back = Pair.product(quotient, below.high)
    ratio = Pair(quotient, (above - back.high - back.low - quotient * below.low) / below.high)
    square = ratio * ratio
    third = Pair(x.k.constant(1 / 3, F64), x.k.constant(float(Fraction(1, 3) - Fraction(1 / 3)), F64))
    half = ratio + ratio * square * (third + square.high * polynomial(square.high, [1 / n for n in range(5, 29, 2)]))
    return Pair.sum(exponent * _LN2_HIGH, exponent * _LN2_LOW) + Pair(half.high * 2.0, half.low * 2.0)


def _normal_tail(x: Val) -> Val:
    square = Pair.product(x, x)
    return polynomial((x - 5.0) / (x + 5.0), _TAIL) / (x + 5.0) * exp(square.high * -0.5, square.low * -0.5)


def _sine(quarters: Val, rest: Val) -> Val:
    k, square = rest.k, -rest * rest
    sine = k.fma(rest * square, polynomial(square, [1 / math.factorial(n) for n in range(3, 19, 2)]), rest)
    cosine = polynomial(square, [1 / math.factorial(n) for n in range(0, 18, 2)])
    value = k.select((quarters & 1).equals(0), sine, cosine)
    return k.select((quarters & 2).equals(0), value, -value)


def _integer_parts(x: Val) -> tuple[Val, Val]:
    """The whole mantissa and the biased exponent."""
    bits = magnitude(x).bits_as(I64)
    exponent = at_least(bits >> _MANTISSA_BITS, 1)
    return (bits - (exponent - 1 << _MANTISSA_BITS)).to(U64), exponent
