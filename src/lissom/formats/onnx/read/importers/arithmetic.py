"""Pointwise maths, comparisons and logic."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import Literal

from lissom.formats.onnx.read.importers.phase import intended_phase
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.ir import dtypes
from lissom.ir.dtypes import F32, F64

# Other primitives are named like their operators, in lower case.
_RENAMED = {
    "BitwiseAnd": "and",
    "BitwiseNot": "not",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "LessOrEqual": "less_equal",
}


@importer("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Sqrt", "Exp", "Log", "Not", "BitwiseNot")
@importer("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh")
def unary(x: Value, *, node: Context) -> Value:
    return pointwise(_RENAMED.get(node.operator, node.operator.lower()), x)


@importer("Add", "Sub", "Mul", "Div", "Equal", "Less", "And", "Or", "Xor", since=7)
@importer("LessOrEqual", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
def binary(a: Value, b: Value, *, node: Context) -> Value:
    return pointwise(_RENAMED.get(node.operator, node.operator.lower()), a, b)


@importer("Greater", since=7)
def greater(a: Value, b: Value) -> Value:
    return a > b


@importer("GreaterOrEqual")
def greater_or_equal(a: Value, b: Value) -> Value:
    return a >= b


@importer("Min", "Max")
def extreme(first: Value, *others: Value, node: Context) -> Value:
    return reduce(partial(pointwise, node.operator.lower()), others, first)


@importer("Sum")
def sum_(first: Value, *others: Value) -> Value:
    return sum(others, first)


@importer("Mean")
def mean(first: Value, *others: Value) -> Value:
    return sum(others, first) / (1 + len(others))


@importer("Reciprocal")
def reciprocal(x: Value) -> Value:
    return 1 / x


@importer("Erf")
def erf(x: Value) -> Value:
    return pointwise("erf", x if dtypes.is_float(x.dtype) else x.cast(F32)).cast(x.dtype)


@importer("Expm1")
def expm1(x: Value) -> Value:
    """exp(x) - 1. Near zero that cancels, so there it is 2t / (1 - t) with t = tanh(x / 2)."""
    wide = widened(x)
    t = pointwise("tanh", wide * 0.5)
    near_zero = build.where(pointwise("abs", wide) < 1e-18, wide, 2 * t / (1 - t))
    return build.where(pointwise("abs", wide) < 1, near_zero, pointwise("exp", wide) - 1).cast(x.dtype)


@importer("Log1p")
def log1p(x: Value) -> Value:
    """log(1 + x). Near zero the sum loses digits, so there it is the series of 2 atanh(x / (2 + x))."""
    wide = widened(x)
    t, size = wide / (2 + wide), pointwise("abs", wide)
    series = x.graph.constant(0, wide.dtype)
    for odd in range(13 if wide.dtype == F64 else 5, 0, -2):
        series = series * t * t + 2 / odd
    near_zero = build.where(size < 1e-18, wide, series * t)
    return build.where(size < 0.125, near_zero, pointwise("log", 1 + wide)).cast(x.dtype)


@importer("Pow", since=7)
def pow_(base: Value, exponent: Value) -> Value:
    if dtypes.is_float(exponent.dtype) and not dtypes.is_float(base.dtype):
        return pointwise("pow", base.cast(F64), exponent.cast(F64)).cast(base.dtype)
    wide = base if exponent.dtype == base.dtype else widened(base)
    return pointwise("pow", wide, exponent.cast(wide.dtype)).cast(base.dtype)


@importer("Mod")
def mod(a: Value, b: Value, *, fmod: bool = False) -> Value:
    return pointwise("fmod" if fmod else "mod", a, b)


@importer("BitShift")
def bit_shift(x: Value, count: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return pointwise(f"shift_{direction.lower()}", x, count)


@importer("IsNaN")
def is_nan(x: Value) -> Value:
    return pointwise("is_nan", x.cast(F32) if dtypes.is_narrow(x.dtype) else x)


@importer("IsInf")
def is_inf(x: Value, *, detect_negative: bool = True, detect_positive: bool = True) -> Value:
    wide = widened(x)
    if detect_negative and detect_positive:
        return pointwise("equal", pointwise("abs", wide), math.inf)
    if detect_negative or detect_positive:
        return pointwise("equal", wide, math.inf if detect_positive else -math.inf)
    return x.graph.constant(False).expand(x.shape)


@importer("Where")
def where(condition: Value, if_true: Value, if_false: Value, *, node: Context) -> Value:
    phase = intended_phase(condition, if_true, if_false, node.scope.library.spectra)
    return phase or build.where(condition, if_true, if_false)


def widened(x: Value) -> Value:
    """Floats narrower than float32 as float32, for a computation of several steps."""
    return x.cast(F32) if dtypes.is_float(x.dtype) and x.dtype.itemsize < 4 else x
