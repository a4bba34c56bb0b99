"""Primitives without a builtin, or without one for their type."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

from lissom import ops
from lissom.formats.tflite.write.exporters.pointwise import BUILTINS, CLIPS
from lissom.graph import Value, build
from lissom.graph import pointwise as f
from lissom.graph.build import where
from lissom.ir.dtypes import BOOL, F32, I32, I64
from lissom.passes.rules import Rules

rules = Rules()

# Abramowitz and Stegun 7.1.26, highest power first. It is within 1.5e-7, which near 0 is a large share.
_ERF_TAIL = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
_ERF_SERIES = tuple(2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(5, -1, -1))


def _polynomial(x: Value, coefficients: tuple[float, ...]) -> Value:
    return reduce(lambda total, c: total * x + c, coefficients[2:], x * coefficients[0] + coefficients[1])


def _erf(x: Value) -> Value:
    size, square = f("abs", x), x * x
    t = 1 / (size * 0.3275911 + 1)
    far = _signed(x, 1 - t * _polynomial(t, _ERF_TAIL) * f("exp", -square))
    return where(size < 0.5, x * _polynomial(square, _ERF_SERIES), far)


def _signed(x: Value, size: Value) -> Value:
    return where(x < 0, -size, size)


def _cosine_from(sine: Value) -> Value:
    return f("sqrt", (1 - sine) * (1 + sine))


def _exact_quotient(a: Value, b: Value) -> Value:
    """a / b for an int64 that b divides. TFLite cannot divide int64, but each float32 estimate gains 20 bits."""

    def estimate(rest: Value) -> Value:
        return f("round", rest.cast(F32) / b.cast(F32)).cast(I64)

    quotient = estimate(a)
    for _ in range(2):
        quotient = quotient + estimate(a - quotient * b)
    return quotient


def _shifted(x: Value, bits: Value, primitive: str) -> Value | None:
    if primitive == "mul" and x.dtype == I32 and bits.constant is None:
        within = f("clip", bits, 0, 31)
        return where(f("equal", bits, within), x * f("pow", 2, within), 0)
    if bits.constant is None or bits.constant.min() < 0 or bits.constant.max() > 8 * x.dtype.itemsize - 2:
        return None
    return f(primitive, x, 1 << bits.constant)


def _common_bits(a: Value, b: Value) -> Value | None:
    if isinstance(b.scalar, int) and 0 <= b.scalar < 1 << 30 and (b.scalar + 1).bit_count() == 1:
        return f("mod", a, b + 1)
    if a.dtype != I32:
        return None
    # A sum is the xor plus twice the common bits. The halves cannot overflow.
    x, y = f("shift_right", a, 1), f("shift_right", b, 1)
    return x + y - f("xor", x, y) + f("mod", a, 2) * f("mod", b, 2)


_SPELLINGS: dict[str, Callable[..., Value | None]] = {
    "erf": _erf,
    "trunc": lambda x: where(x < 0, f("ceil", x), f("floor", x)),
    "tan": lambda x: f("sin", x) / f("cos", x),
    "asin": lambda x: f("atan2", x, _cosine_from(x)),
    "acos": lambda x: f("atan2", _cosine_from(x), x),
    "atan": lambda x: f("atan2", x, 1),
    "cosh": lambda x: f("exp", x - math.log(2)) + f("exp", -math.log(2) - x),
    "sinh": lambda x: f("tanh", x) * f("cosh", x),
    "asinh": lambda x: _signed(x, f("log", f("abs", x) + f("sqrt", x * x + 1))),
    "acosh": lambda x: f("log", x + f("sqrt", x - 1) * f("sqrt", x + 1)),
    "atanh": lambda x: f("log", (1 + x) / (1 - x)) * 0.5,
    "softplus": lambda x: f("relu", x) + f("log", f("exp", -f("abs", x)) + 1),
    "is_nan": lambda x: ~f("equal", x, x),
    "clip": lambda x, low, high: f("min", f("relu", x) if low.scalar == 0 else f("max", x, low), high),
    "relu": lambda x: f("max", x, 0),
    "prelu": lambda x, slope: where(x < 0, x * slope, x),
    "abs": lambda x: f("max", x, -x),
    "sign": lambda x: f("clip", x, -1, 1),
    "fmod": lambda a, b: _signed(a, f("mod", f("abs", a), f("abs", b))),
    "div": lambda a, b: _exact_quotient(a - f("fmod", a, b), b),
    "floor_div": lambda a, b: _exact_quotient(a - f("mod", a, b), b),
    "not": lambda x: -1 - x,
    "and": _common_bits,
    "or": lambda a, b: f("xor", a, b) + (a & b) if a.dtype == I32 else None,
    "xor": lambda a, b: ~f("equal", a, b) if a.dtype == BOOL else None,
    "shift_left": lambda x, bits: _shifted(x, bits, "mul"),
    "shift_right": lambda x, bits: _shifted(x, bits, "floor_div"),
}


@rules.on("atan2")
def without_broadcasting(result: Value, y: Value, x: Value) -> Value | None:
    if y.shape == x.shape:
        return None
    return f("atan2", y.expand(result.shape), x.expand(result.shape))


@rules.on("prelu")
def slope_that_stretches(result: Value, x: Value, slope: Value) -> Value | None:
    return None if x.shape == result.shape else _SPELLINGS["prelu"](x, slope)


@rules.on(ops.SquaredDistances)
def every_difference(result: Value, a: Value, b: Value) -> Value:
    differences = a.unsqueeze(1) - b.move_axis(1, 0)
    return build.reduce("sum", differences * differences, [2], keep_axes=False)


@rules.on(ops.Pointwise)
def spell_primitive(result: Value, *operands: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.Pointwise)
    name = op.primitive
    if name not in _SPELLINGS or op.dtype not in (F32, I32, I64, BOOL) or op.dtype in BUILTINS.get(name, ("", ()))[1]:
        return None
    if name == "clip" and op.dtype == F32 and (operands[1].scalar, operands[2].scalar) in CLIPS:
        return None
    return _SPELLINGS[name](*operands)
