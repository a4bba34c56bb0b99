"""Pointwise arithmetic, logic and casts."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from lissom import ops
from lissom.formats.onnx.opsets import check_node, element_code
from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor, exporter, fusion
from lissom.graph import Value, build, pointwise
from lissom.ir import dtypes
from lissom.ir.dtypes import BOOL, F32, I32, I64, U64

# These differ from their ONNX names only in spelling.
_NAMESAKES = (
    "abs sign add sub mul div pow min max floor ceil round sqrt exp log erf sin cos tan asin acos atan "
    "sinh cosh tanh asinh acosh atanh sigmoid softplus equal less where"
)
_OPERATORS = {name: name.title() for name in _NAMESAKES.split()} | {"is_nan": "IsNaN", "less_equal": "LessOrEqual"}
# What engines offer for bools and short integers alike.
_FOR_ANY_WIDTH = ("cast", "bitcast", "not", "and", "or", "xor")


def broadcasting(*operands: Value) -> list[Value]:
    """The operands without the leading axes of length 1 that ONNX adds by itself. One keeps its rank."""
    lean = [without_leading_ones(x) for x in operands]
    if all(x.rank < operands[0].rank for x in lean):
        lean[0] = operands[0]
    return lean


def without_leading_ones(x: Value) -> Value:
    if x.constant is not None:
        lean = x.reshape(x.shape[next((axis for axis, n in enumerate(x.shape) if n != 1), x.rank) :])
        lean.name = lean.name or x.name
        return lean
    if isinstance(x.op, ops.Reshape) and (1,) * (x.rank - x.operands[0].rank) + x.operands[0].shape == x.shape:
        return x.operands[0]
    return x


@exporter(*_OPERATORS)
def namesake(out: OnnxEmitter, op: ops.Pointwise, *operands: Value) -> Tensor:
    return out.emit(_OPERATORS[op.primitive], *broadcasting(*operands))


@fusion(ops.Pointwise)
def short_integers(out: OnnxEmitter, op: ops.Pointwise, *operands: Value) -> Tensor | None:
    """Compute short integers in int32, since few kernels take them. Casting back wraps as they would."""
    if op.dtype.kind not in "biu" or op.dtype.itemsize > 2 or op.primitive in _FOR_ANY_WIDTH:
        return None
    tests = int(op.primitive == "where")
    return pointwise(op.primitive, *operands[:tests], *(x.cast(I32) for x in operands[tests:])).cast(op.result_dtype)


@fusion("div")
def integer_reciprocal(out: OnnxEmitter, op: ops.Pointwise, a: Value, b: Value) -> Tensor | None:
    return out.reciprocal(b, op.dtype) if a.scalar == 1 and dtypes.is_integer(op.dtype) else None


@exporter("neg")
def negate(out: OnnxEmitter, op: ops.Pointwise, x: Value) -> Tensor:
    return out.emit("Neg", x) if dtypes.is_signed(x.dtype) else 0 - x


@exporter("trunc")
def truncate(out: OnnxEmitter, op: ops.Pointwise, x: Value) -> Tensor:
    return build.where(x < 0, pointwise("ceil", x), pointwise("floor", x))


@exporter("floor_div")
def floor_divide(out: OnnxEmitter, op: ops.Pointwise, a: Value, b: Value) -> Tensor:
    return (a - pointwise("mod", a, b)) / b


@exporter("fmod")
def remainder(out: OnnxEmitter, op: ops.Pointwise, a: Value, b: Value) -> Tensor:
    return out.emit("Mod", *broadcasting(a, b), fmod=1)


@exporter("mod")
def modulo(out: OnnxEmitter, op: ops.Pointwise, a: Value, b: Value) -> Tensor:
    if dtypes.is_integer(a.dtype):
        return out.emit("Mod", *broadcasting(a, b))
    rest = pointwise("fmod", a, b)
    return build.where(pointwise("sign", rest) * pointwise("sign", b) < 0, rest + b, rest)


@exporter("atan2")
def atan2(out: OnnxEmitter, op: ops.Pointwise, y: Value, x: Value) -> Tensor:
    def is_negative(value: Value) -> Value:
        """Whether a float is negative, counting -0."""
        return (value < 0) | (1 / value < 0)

    rise, run = pointwise("abs", y), pointwise("abs", x)
    # Two zeros or two infinities have no quotient.
    angle = pointwise("atan", build.where(pointwise("equal", rise, run), pointwise("sign", rise), rise / run))
    angle = build.where(is_negative(x), math.pi - angle, angle)
    return build.where(is_negative(y), -angle, angle)


@exporter("not", "and", "or", "xor")
def logic(out: OnnxEmitter, op: ops.Pointwise, *operands: Value) -> Tensor:
    return out.emit(op.name if op.dtype == BOOL else f"Bitwise{op.name}", *broadcasting(*operands))


@exporter("shift_left", "shift_right")
def shift(out: OnnxEmitter, op: ops.Pointwise, x: Value, bits: Value) -> Tensor:
    if not dtypes.is_signed(x.dtype):
        return out.emit("BitShift", *broadcasting(x, bits), direction=op.primitive.removeprefix("shift_").upper())
    # BitShift takes no sign. A negative number shifts right as its complement does.
    wide, distance = x.cast(I64), bits.cast(U64)
    if op.primitive == "shift_left":
        return pointwise(op.primitive, wide.cast(U64), distance).cast(x.dtype)
    shifted = pointwise(op.primitive, build.where(wide < 0, -1 - wide, wide).cast(U64), distance).cast(I64)
    return build.where(wide < 0, -1 - shifted, shifted).cast(x.dtype)


@exporter("cast")
def cast(out: OnnxEmitter, op: ops.Pointwise, x: Value) -> Tensor:
    # The types that Cast gives are those that it takes.
    check_node("Cast", out.opset, (op.dtype,), ())
    overflows = op.dtype.name.startswith("float8")
    return out.emit("Cast", x, to=element_code(op.dtype), saturate=0 if overflows else None)


@exporter("bitcast")
def bitcast(out: OnnxEmitter, op: ops.Pointwise, x: Value) -> Tensor:
    if x.dtype.kind in "iu" and op.dtype.kind in "iu":
        return x.cast(op.dtype)
    return out.emit("BitCast", x, to=element_code(op.dtype))


@exporter(ops.Random)
def random(out: OnnxEmitter, op: ops.Random, like: Value) -> Tensor:
    if op.dtype.name == "bfloat16":
        return like.graph.add(replace(op, dtype=F32), like).cast(op.dtype)
    seed = None if op.seed is None else float(op.seed)
    blank = like if like.dtype == op.dtype else like.graph.constant(np.zeros((), op.dtype)).expand(like.shape)
    return out.emit(f"Random{op.distribution.title()}Like", blank, seed=seed)
