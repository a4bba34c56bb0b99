"""The pointwise primitives as vector code."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from lissom.codegen import Emitter, Val, maths
from lissom.codegen.lanes import in_any_lane
from lissom.codegen.maths import float64, narrow, via_float64
from lissom.ir.dtypes import BOOL, F16, F32, F64, I32, U8, U16, U32, DType, is_float, is_narrow, is_short_float
from lissom.ops import Pointwise
from lissom.ops.fused import Formula
from lissom.ops.integer import Lookup


def is_native(dtype: DType) -> bool:
    """Whether kernels compute in this dtype."""
    return dtype in (BOOL, F32, F64) or dtype.kind in "iu"


def converts(dtype: DType) -> bool:
    """Whether kernels can cast to and from this dtype."""
    return is_native(dtype) or is_short_float(dtype) or is_narrow(dtype)


def has_code(op: Pointwise, operand_dtypes: Sequence[DType]) -> bool:
    involved = (op.dtype, *operand_dtypes)
    if op.primitive in ("cast", "bitcast"):
        can_round = op.primitive == "bitcast" or narrow.can_encode(op.dtype)
        return can_round and all(converts(dtype) for dtype in involved)
    if not all(map(is_native, involved)):
        return False
    return (
        op.primitive in ("nearest", "lookup", *_ROUNDING)
        or op.primitive in _ANY_DTYPE
        or (op.primitive in _ELEMENTARY and op.dtype.kind == "f")
        or (op.primitive in _INTEGER and op.dtype.kind in "iu")
    )


def compute(k: Emitter, formula: Formula, arguments: Sequence[Val]) -> Val:
    return formula.compute(arguments, lambda literal: k.constant(literal.value, literal.dtype), apply)


def is_long(formula: Formula) -> bool:
    """Whether the formula had best take several vectors at once.

    An elementary function is a long chain of dependent instructions, and a table takes a whole register of bytes.
    """
    return any(_is_costly(term.op) for term in formula.terms)


def has_table(formula: Formula) -> bool:
    return any(isinstance(term.op, Lookup) for term in formula.terms)


def cycles(formula: Formula) -> float:
    """A rough cost for each vector."""
    return sum(6 if _is_costly(term.op) else 0.5 for term in formula.terms)


def _is_costly(op: Pointwise) -> bool:
    return op.primitive in _ELEMENTARY or isinstance(op, Lookup)


def apply(op: Pointwise, *operands: Val) -> Val:
    arch = operands[0].k.arch
    if isinstance(op, Lookup):
        return arch.looked_up(op.table, operands[0]).bits_as(op.dtype)
    if op.primitive == "cast":
        return cast(operands[0], op.dtype)
    if op.primitive == "bitcast":
        # In a register a bool is one bit, not the byte that it is in memory.
        stored = operands[0].to(U8) if operands[0].dtype == BOOL else operands[0]
        return stored.bits_as(U8).to(BOOL) if op.dtype == BOOL else stored.bits_as(op.dtype)
    if op.primitive in _ROUNDING:
        return arch.rounded(_ROUNDING[op.primitive], operands[0])
    if op.primitive == "nearest":
        return arch.nearest(operands[0])
    if op.primitive in _ANY_DTYPE:
        return _ANY_DTYPE[op.primitive](*operands)
    if op.dtype.kind in "iu":
        return _INTEGER[op.primitive](*operands)
    single, double = _ELEMENTARY[op.primitive]
    return (single if op.dtype == F32 else double)(*operands)


def cast(x: Val, dtype: DType) -> Val:
    """Types that kernels do not compute in go by way of int32 or float32, of which bfloat16 is the upper half."""
    by_bits = () if x.k.arch.converts_float16 else (F16,)
    if is_narrow(x.dtype) or x.dtype in by_bits:
        x = narrow.decoded(x)
    elif is_short_float(x.dtype):
        x = x.to(F32) if x.dtype == F16 else (x.bits_as(U16).to(U32) << 16).bits_as(F32)
    if is_native(dtype):
        return x.to(dtype)
    if not is_float(dtype):
        return narrow.encoded(x.to(I32), dtype)
    wide = _rounded_to_odd(x) if x.dtype == F64 else x.to(F32)
    if is_narrow(dtype) or dtype in by_bits:
        return narrow.encoded(wide, dtype)
    if dtype == F16:
        return wide.to(F16)
    bits = wide.bits_as(U32)
    to_nearest_even = bits + 0x7FFF + (bits >> 16 & 1)
    return (x.k.select(wide.differs(wide), bits | 0x400000, to_nearest_even) >> 16).to(U16).bits_as(dtype)


def _rounded_to_odd(x: Val) -> Val:
    """A float32 whose last bit says that more was dropped, so that rounding it again makes no false tie."""
    nearest = x.to(F32)
    towards_zero = nearest.bits_as(U32) - (maths.magnitude(nearest.to(F64)) > maths.magnitude(x)).to(U32)
    return (towards_zero | nearest.to(F64).differs(x).to(U32)).bits_as(F32)


def _is_number(x: Val) -> bool:
    """Whether this is a literal other than NaN, against which one comparison is enough."""
    return not x.ref.startswith(("%", "0x7FF8", "0xFFF8"))


def _maximum(a: Val, b: Val) -> Val:
    if a.dtype.kind in "iu":
        return a.k.apply("smax" if a.dtype.kind == "i" else "umax", a, b)
    return maths.at_least(a, b) if _is_number(b) else maths.at_least(b, a) if _is_number(a) else maths.maximum(a, b)


def _minimum(a: Val, b: Val) -> Val:
    if a.dtype.kind in "iu":
        return a.k.apply("smin" if a.dtype.kind == "i" else "umin", a, b)
    return maths.at_most(a, b) if _is_number(b) else maths.at_most(b, a) if _is_number(a) else maths.minimum(a, b)


def _divide(a: Val, b: Val) -> Val:
    """Integers round towards zero. Nothing traps: x / 0 is 0, and the least integer / -1 wraps."""
    if a.is_float:
        return a / b
    k = a.k
    if a.dtype.kind == "u":
        return k.select(b.equals(0), 0, a // k.select(b.equals(0), 1, b))
    awkward = b.equals(0) | b.equals(-1)
    return k.select(awkward, a * b, a.binary("sdiv", k.select(awkward, 1, b)))


def _remainder(a: Val, b: Val) -> Val:
    return a.k.select(b.equals(0), 0, a - _divide(a, b) * b)


def _rounds_up(a: Val, b: Val) -> Val:
    """Whether rounding a / b towards zero gives more than its floor."""
    return _remainder(a, b).differs(0) & ((a ^ b) < 0)


def _power(base: Val, exponent: Val) -> Val:
    """By squaring, and wrapping around. A negative power of anything but 1 and -1 is 0."""
    k = base.k
    base, exponent = k.unify(base, exponent)
    vanishes = (exponent < 0) & base.differs(1) & base.differs(-1)
    result, square = k.variable((~vanishes).to(base.dtype)), k.variable(base)
    bits = k.variable(k.select(exponent < 0, exponent & 1, exponent))
    with k.while_(lambda: in_any_lane(bits.value > 0)):
        result.value *= k.select((bits.value & 1).equals(1), square.value, 1)
        square.value *= square.value
        bits.value >>= 1
    return result.value


def _shifted(shift: Callable[[Val, Val], Val]) -> Callable[[Val, Val], Val]:
    def checked(x: Val, by: Val) -> Val:
        last = 8 * x.dtype.itemsize - 1
        in_range = (by >= 0) & (by <= last)
        one = x.k.constant(1, x.dtype)
        return x.k.select(in_range, shift(x, by & last), shift(shift(x, x.k.constant(last, x.dtype)), one))

    return checked


_ROUNDING = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "round": "roundeven"}

_ANY_DTYPE: dict[str, Callable[..., Val]] = {
    "neg": operator.neg,
    "abs": lambda x: maths.magnitude(x) if x.is_float else x.k.select(x < 0, -x, x),
    "sign": lambda x: x.k.select(x > 0, 1, x.k.select(x < 0, -1, x)),
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "multiply_add": lambda a, b, c: a.k.fma(a, b, c),
    "div": _divide,
    "min": _minimum,
    "max": _maximum,
    "sqrt": lambda x: x.k.apply("sqrt", x),
    "relu": lambda x: maths.at_least(x, 0),
    "prelu": lambda x, slope: x.k.select(x < 0, x * slope, x),
    "clip": lambda x, low, high: _minimum(_maximum(x, low), high),
    "hard_swish": lambda x: x * maths.at_most(maths.at_least(x.k.fma(x, 1 / 6, 0.5), 0), 1),
    "not": operator.invert,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "is_nan": lambda x: x.differs(x),
    "equal": Val.equals,
    "less": operator.lt,
    "less_equal": operator.le,
    "where": lambda condition, a, b: a.k.select(condition, a, b),
}

_INTEGER: dict[str, Callable[..., Val]] = {
    "floor_div": lambda a, b: _divide(a, b) - _rounds_up(a, b).to(a.dtype),
    "mod": lambda a, b: _remainder(a, b) + a.k.select(_rounds_up(a, b), b, 0),
    "fmod": _remainder,
    "pow": _power,
    "shift_left": _shifted(operator.lshift),
    "shift_right": _shifted(operator.rshift),
}

# For float32, and for float64.
_ELEMENTARY: dict[str, tuple[Callable[..., Val], Callable[..., Val]]] = {
    "exp": (maths.exp, float64.exp),
    "log": (maths.log, float64.log),
    "erf": (maths.erf, float64.erf),
    "tanh": (maths.tanh, float64.tanh),
    "sigmoid": (maths.sigmoid, float64.sigmoid),
    "gelu": (maths.gelu, float64.gelu),
    "gelu_tanh": (maths.gelu_tanh, float64.gelu_tanh),
    "pow": (via_float64.power, float64.power),
    "softplus": (via_float64.softplus, float64.softplus),
    "mod": (via_float64.mod, float64.mod),
    "fmod": (via_float64.fmod, float64.fmod),
    "sin": (via_float64.sin, float64.sin),
    "cos": (via_float64.cos, float64.cos),
    "tan": (via_float64.tan, float64.tan),
    "asin": (via_float64.asin, float64.asin),
    "acos": (via_float64.acos, float64.acos),
    "atan": (via_float64.atan, float64.atan),
    "atan2": (via_float64.atan2, float64.atan2),
    "sinh": (via_float64.sinh, float64.sinh),
    "cosh": (via_float64.cosh, float64.cosh),
    "asinh": (via_float64.asinh, float64.asinh),
    "acosh": (via_float64.acosh, float64.acosh),
    "atanh": (via_float64.atanh, float64.atanh),
}
