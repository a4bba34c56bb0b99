"""Requantising in one multiply-add for each operand, with every scale and bias multiplied out at load."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from lissom.graph import Value, pointwise
from lissom.ir.dtypes import F32, F64, I32, Array, DType
from lissom.ops.integer import WHOLE_FLOATS, IntegerProduct
from lissom.ops.quantize import integer_range
from lissom.passes.rules import is_private, primitive

MOST_DEPTH = 8
# float32 keeps a few bits below the point of numbers up to this size.
MOST_SHIFT = 1 << 17


@dataclass(frozen=True)
class Linear:
    """A sum of finite tensors, mostly of whole numbers, each times a constant, and a constant shift."""

    terms: tuple[tuple[Value, Array], ...]
    shift: Array
    # On the magnitude of the terms' sum.
    bound: float

    @classmethod
    def of(cls, whole: Value, bound: int, zero: Value, scale: Value) -> Linear | None:
        if zero.constant is None or scale.constant is None:
            return None
        return cls(((whole, np.ones((), F64)),), -zero.constant.astype(F64), bound).times(scale.constant)

    def times(self, factor: Array) -> Linear:
        terms = tuple((whole, weight * factor) for whole, weight in self.terms)
        return Linear(terms, self.shift * factor, self.bound * float(np.abs(factor).max(initial=0)))

    def plus(self, other: Linear) -> Linear:
        return Linear(self.terms + other.terms, self.shift + other.shift, self.bound + other.bound)

    def value(self) -> Value:
        total: Value | Array = self.shift.astype(F32)
        for whole, weight in self.terms:
            total = pointwise("multiply_add", whole.cast(F32), weight.astype(F32), total)
        assert isinstance(total, Value)
        return total


@dataclass(frozen=True)
class Scaled:
    """What a Quantize is to round, and the least and greatest steps from its zero point."""

    ratio: Linear
    low: int
    high: int
    zero: int
    dtype: DType

    def steps(self) -> Value:
        return pointwise("round", pointwise("clip", self.ratio.value(), self.low, self.high))

    def stored(self, ties_matter: bool) -> Value:
        # An odd zero point would turn ties to odd, if it were added before rounding.
        early = self.zero - (self.zero % 2 if ties_matter else 0)
        ratio = replace(self.ratio, shift=self.ratio.shift + early).value()
        if self.ratio.bound > 1 << 30:
            ratio = pointwise("clip", ratio, -MOST_SHIFT, MOST_SHIFT)
        whole = pointwise("nearest", ratio) + (self.zero - early)
        return pointwise("clip", whole, self.low + self.zero, self.high + self.zero).cast(self.dtype)


@dataclass
class Requantizer:
    # Of the floats that are known to be finite.
    magnitudes: dict[Value, float]
    _dequantized: dict[Value, Linear | None] = field(default_factory=dict)

    def note(self, real: Value, linear: Linear | None) -> None:
        self._dequantized[real] = linear

    def scaled(self, real: Value, scale: Value, zero: Value) -> Scaled | None:
        """The requantisation of `real`, or None unless that is known to be finite, or is such a value clipped."""
        real, least, greatest = _unclipped(real) if scale.scalar else (real, -math.inf, math.inf)
        if scale.constant is None or not (scale.constant > 0).all() or not (linear := self._linear(real, 0)):
            return None
        ratio, offset = linear.times(1 / scale.constant.astype(F64)), int(zero.scalar or 0)
        if not ratio.terms or not ratio.bound < 1 << 100 or not (np.abs(ratio.shift) < MOST_SHIFT).all():
            return None
        low, high = (end - offset for end in integer_range(zero.dtype))
        ends = (round(min(max(end / (scale.scalar or 1), low), high)) for end in (least, greatest))
        return Scaled(ratio, next(ends), next(ends), offset, zero.dtype)

    def _linear(self, value: Value, depth: int) -> Linear | None:
        if value in self._dequantized:
            return self._dequantized[value]
        if value.constant is not None:
            return Linear((), value.constant.astype(F64), 0)
        name, nothing = primitive(value), np.zeros((), F64)
        if isinstance(value.op, IntegerProduct):
            return Linear(((value, nothing + 1),), nothing, WHOLE_FLOATS)
        if name == "cast" and value.operands[0].dtype == I32:
            return Linear(((value, nothing + 1),), nothing, 1 << 31)
        is_sum = name in ("add", "sub", "mul") and is_private(value) and depth <= MOST_DEPTH
        if is_sum and (linear := self._combined(value, depth)):
            return linear
        return Linear(((value, nothing + 1),), nothing, self.magnitudes[value]) if value in self.magnitudes else None

    def _combined(self, value: Value, depth: int) -> Linear | None:
        name = primitive(value)
        a, b = (self._linear(operand, depth + 1) for operand in value.operands)
        if not a or not b:
            return None
        if name == "mul":
            return None if a.terms and b.terms else a.times(b.shift) if a.terms else b.times(a.shift)
        return a.plus(b if name == "add" else b.times(-np.ones((), F64)))


def _unclipped(value: Value) -> tuple[Value, float, float]:
    if primitive(value) == "relu":
        return value.operands[0], 0, math.inf
    if primitive(value) == "clip":
        x, low, high = value.operands
        if low.scalar is not None and high.scalar is not None and low.scalar <= high.scalar:
            return x, low.scalar, high.scalar
    return value, -math.inf, math.inf
