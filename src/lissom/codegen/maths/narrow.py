"""Numbers of eight bits or fewer, to and from 32 bits. Each takes a byte, and has the bits that ml_dtypes gives it.

Float16 goes the same way where there is no instruction for it.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np

from lissom.codegen import maths
from lissom.codegen.values import Val
from lissom.ir import dtypes
from lissom.ir.dtypes import F32, I32, DType

_MANTISSA_BITS, _BIAS = 23, 127
_MAGNITUDE, _INFINITY, _NAN = 0x7FFFFFFF, 0x7F800000, 0x7FC00000
_POWERS_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)


@dataclass(frozen=True)
class _Format:
    """A float with a sign bit. Formats differ most in their special values, so those are given as codes."""

    sign_bit: int
    mantissa_bits: int
    # The exponent of the least normal number.
    least_exponent: int
    largest: int
    # What overflow gives: infinity, NaN or the largest number, whichever is the first that the format has.
    overflow: int
    nan: int
    negative_nan: int
    has_negative_zero: bool
    has_infinity: bool

    @property
    def dropped_bits(self) -> int:
        return _MANTISSA_BITS - self.mantissa_bits

    @property
    def rebias(self) -> int:
        """The difference between a normal number's bits as a float32 and its code, when that is shifted to match."""
        return _BIAS - 1 + self.least_exponent << _MANTISSA_BITS

    @property
    def least_subnormal(self) -> float:
        return 2.0 ** (self.least_exponent - self.mantissa_bits)


@cache
def _format(dtype: DType) -> _Format:
    info = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    with np.errstate(all="ignore"):
        marks = np.array([info.max, np.inf, np.nan, -np.nan, -0.0], F32).astype(dtype)
    largest, overflow, nan, negative_nan, negative_zero = marks.view(_codes(dtype)).tolist()
    return _Format(
        sign_bit=1 << info.bits - 1,
        mantissa_bits=info.nmant,
        least_exponent=info.minexp,
        largest=largest,
        overflow=overflow,
        nan=nan,
        negative_nan=negative_nan,
        has_negative_zero=negative_zero != 0,
        has_infinity=bool(np.isinf(marks[1])),
    )


def can_encode(dtype: DType) -> bool:
    """Whether `encoded` takes this narrow type. Powers of two have several roundings, which their importer spells."""
    return bool(dtype != _POWERS_OF_TWO)


def decoded(x: Val) -> Val:
    """The same number as float32 or int32."""
    code = x.bits_as(_codes(x.dtype)).to(I32)
    if dtypes.is_integer(x.dtype):
        low, high = map(int, dtypes.limits(x.dtype))
        return (code - low & high - low) + low
    if x.dtype == _POWERS_OF_TWO:
        bits = maths.at_least(code << _MANTISSA_BITS, 1 << _MANTISSA_BITS - 1)
        return x.k.select(code.equals(255), _NAN, bits).bits_as(F32)
    return _decoded_float(code, _format(x.dtype))


def encoded(x: Val, dtype: DType) -> Val:
    """An int32 as a narrow integer, which wraps around, or a float32 as the nearest narrow float, with ties to even."""
    if dtypes.is_integer(dtype):
        low, high = map(int, dtypes.limits(dtype))
        code = x & high - low
    else:
        code = _encoded_float(x, _format(dtype))
    return code.to(_codes(dtype)).bits_as(dtype)


def _codes(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def _decoded_float(code: Val, form: _Format) -> Val:
    k, magnitude = code.k, code & form.sign_bit - 1
    # Going through a float32 that is subnormal too would be shorter, but many processors are very slow at those.
    subnormal = (magnitude.to(F32) * form.least_subnormal).bits_as(I32)
    bits = k.select(magnitude < 1 << form.mantissa_bits, subnormal, (magnitude << form.dropped_bits) + form.rebias)
    if not form.has_negative_zero:
        bits = k.select(code.equals(form.nan), _NAN, bits)
    elif form.overflow != form.largest:
        bits = k.select(magnitude > form.largest, _NAN, bits)
    if form.has_infinity:
        bits = k.select(magnitude.equals(form.overflow), _INFINITY, bits)
    return k.select(code >= form.sign_bit, -bits.bits_as(F32), bits.bits_as(F32))


def _encoded_float(x: Val, form: _Format) -> Val:
    k, magnitude, is_negative = x.k, x.bits_as(I32) & _MAGNITUDE, x.bits_as(I32) < 0
    to_nearest_even = (1 << form.dropped_bits - 1) - 1 + (magnitude >> form.dropped_bits & 1)
    normal = magnitude - form.rebias + to_nearest_even >> form.dropped_bits
    # The last bit of this number is worth the least subnormal, so adding it rounds and leaves the code at the end.
    rounder = k.constant(form.least_subnormal * 2**_MANTISSA_BITS, F32)
    subnormal = (maths.magnitude(x) + rounder).bits_as(I32) - rounder.bits_as(I32)
    code = k.select(maths.magnitude(x) < 2.0**form.least_exponent, subnormal, maths.at_most(normal, form.overflow))
    code = k.select(
        is_negative if form.has_negative_zero else is_negative & code.differs(0), code | form.sign_bit, code
    )
    nan = k.select(is_negative, k.constant(form.negative_nan, I32), form.nan)
    return k.select(x.differs(x), nan, code)
