"""The scalar functions that pointwise operators are made of."""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lissom.ir import dims, dtypes
from lissom.ir.dims import Dim
from lissom.ir.dtypes import BOOL, I32, Array, DType


class Domain(enum.Enum):
    FLOATS = "floats"
    NUMBERS = "numbers"
    INTEGERS = "integers"
    BITS = "integers or bools"
    ANYTHING = "anything"

    def admits(self, dtype: DType) -> bool:
        floating, integer = dtypes.is_float(dtype), dtypes.is_integer(dtype)
        return {
            Domain.FLOATS: floating,
            Domain.NUMBERS: floating or integer,
            Domain.INTEGERS: integer,
            Domain.BITS: integer or dtype == BOOL,
            Domain.ANYTHING: True,
        }[self]


@dataclass(frozen=True)
class Primitive:
    arity: int
    domain: Domain
    meaning: Callable[..., Any]
    # The meaning for dimensions; it gives None where the answer is only known at run time.
    on_sizes: Callable[..., Dim | None] | None = None
    # The dtype of the result, if that is not the one that the primitive works in.
    gives: DType | None = None


def _erf(x: Array) -> Array:
    return np.asarray(np.frompyfunc(math.erf, 1, 1)(x), x.dtype)


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _divide(a: Array, b: Array) -> Any:
    """Divide. Integers round towards zero, and give 0 when divided by 0."""
    return a / b if dtypes.is_float(a.dtype) else (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> Any:
    if dtypes.is_float(base.dtype):
        return np.power(base, exponent)
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, base ** np.where(exponent < 0, exponent & 1, exponent))


def _less(a: Dim, b: Dim) -> Dim | None:
    return 1 if dims.at_least(b, a + 1) else 0 if dims.at_least(a, b) else None


def _equal(a: Dim, b: Dim) -> Dim | None:
    return 1 if a == b else 0 if 1 in (_less(a, b), _less(b, a)) else None


def _truncated(a: Dim, b: Dim) -> Dim:
    return dims.truncdiv(a, dims.maximum(b, 0)) - dims.truncdiv(a, dims.maximum(-b, 0))


def _remainder(divide: Callable[[Dim, Dim], Dim]) -> Callable[[Dim, Dim], Dim]:
    """The remainder of a division of sizes: 0 when divided by 0, as in a tensor."""
    return lambda a, b: (a - divide(a, b) * b) * dims.differ(b, 0)


def _floats(meaning: Callable[..., Any], arity: int = 1) -> Primitive:
    return Primitive(arity, Domain.FLOATS, meaning)


def _rounding(meaning: Callable[..., Any]) -> Primitive:
    return Primitive(1, Domain.FLOATS, meaning, lambda size: size)


PRIMITIVES: dict[str, Primitive] = {
    "neg": Primitive(1, Domain.NUMBERS, np.negative, operator.neg),
    "abs": Primitive(1, Domain.NUMBERS, np.abs, lambda a: dims.maximum(a, -a)),
    "sign": Primitive(1, Domain.NUMBERS, np.sign, lambda a: dims.minimum(dims.maximum(a, -1), 1)),
    "add": Primitive(2, Domain.NUMBERS, np.add, operator.add),
    "sub": Primitive(2, Domain.NUMBERS, np.subtract, operator.sub),
    "mul": Primitive(2, Domain.NUMBERS, np.multiply, operator.mul),
    "div": Primitive(2, Domain.NUMBERS, _divide, _truncated),
    "floor_div": Primitive(2, Domain.INTEGERS, np.floor_divide, dims.floordiv),
    # The remainder with the divisor's sign, and with the dividend's.
    "mod": Primitive(2, Domain.NUMBERS, np.mod, _remainder(dims.floordiv)),
    "fmod": Primitive(2, Domain.NUMBERS, np.fmod, _remainder(_truncated)),
    "pow": Primitive(2, Domain.NUMBERS, _power),
    "min": Primitive(2, Domain.ANYTHING, np.minimum, dims.minimum),
    "max": Primitive(2, Domain.ANYTHING, np.maximum, dims.maximum),
    "floor": _rounding(np.floor),
    "ceil": _rounding(np.ceil),
    "trunc": _rounding(np.trunc),
    "round": _rounding(np.rint),
    "sqrt": _floats(np.sqrt),
    "exp": _floats(np.exp),
    "log": _floats(np.log),
    "erf": _floats(_erf),
    "sin": _floats(np.sin),
    "cos": _floats(np.cos),
    "tan": _floats(np.tan),
    "asin": _floats(np.arcsin),
    "acos": _floats(np.arccos),
    "atan": _floats(np.arctan),
    "atan2": _floats(np.arctan2, 2),
    "sinh": _floats(np.sinh),
    "cosh": _floats(np.cosh),
    "tanh": _floats(np.tanh),
    "asinh": _floats(np.arcsinh),
    "acosh": _floats(np.arccosh),
    "atanh": _floats(np.arctanh),
    "sigmoid": _floats(_sigmoid),
    "softplus": _floats(lambda x: np.logaddexp(x, 0)),
    "gelu": _floats(lambda x: x / 2 * (1 + _erf(np.asarray(x / math.sqrt(2))))),
    "gelu_tanh": _floats(lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))),
    "hard_swish": _floats(lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    "relu": Primitive(1, Domain.NUMBERS, lambda x: np.maximum(x, 0), lambda a: dims.maximum(a, 0)),
    "prelu": Primitive(2, Domain.NUMBERS, lambda x, slope: np.where(x < 0, x * slope, x)),
    "clip": Primitive(
        3,
        Domain.NUMBERS,
        lambda x, low, high: np.minimum(np.maximum(x, low), high),
        lambda x, low, high: dims.minimum(dims.maximum(x, low), high),
    ),
    "not": Primitive(1, Domain.BITS, np.invert),
    "and": Primitive(2, Domain.BITS, np.bitwise_and),
    "or": Primitive(2, Domain.BITS, np.bitwise_or),
    "xor": Primitive(2, Domain.BITS, np.bitwise_xor),
    "shift_left": Primitive(2, Domain.INTEGERS, np.left_shift),
    "shift_right": Primitive(2, Domain.INTEGERS, np.right_shift),
    "is_nan": Primitive(1, Domain.FLOATS, np.isnan, gives=BOOL),
    "equal": Primitive(2, Domain.ANYTHING, np.equal, _equal, gives=BOOL),
    "less": Primitive(2, Domain.ANYTHING, np.less, _less, gives=BOOL),
    "less_equal": Primitive(2, Domain.ANYTHING, np.less_equal, lambda a, b: _less(a, b + 1), gives=BOOL),
    # Pointwise gives these three their types: `where` takes a bool first, the others convert to a given dtype.
    "where": Primitive(3, Domain.ANYTHING, np.where, lambda test, a, b: a if test == 1 else b if test == 0 else None),
    "cast": Primitive(1, Domain.ANYTHING, lambda x: x, lambda size: size),
    "bitcast": Primitive(1, Domain.ANYTHING, lambda x: x),
}

# With two that only the compiler makes. The sum may be rounded once or twice, and the nearest int32 must exist.
ALL_PRIMITIVES = PRIMITIVES | {
    "multiply_add": Primitive(3, Domain.NUMBERS, lambda a, b, c: a * b + c),
    "nearest": Primitive(1, Domain.FLOATS, np.rint, gives=I32),
}
