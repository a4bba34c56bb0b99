"""Primitives."""

from __future__ import annotations

from lissom import ops
from lissom.formats.tflite.options import Activation
from lissom.formats.tflite.write.draft import DraftTensor
from lissom.formats.tflite.write.emitter import TfliteEmitter, exporter
from lissom.graph import Value
from lissom.ir.dtypes import BOOL, F32, I32, I64, U64, DType
from lissom.ir.types import TensorType

_NUMBERS = (F32, I32, I64)
_FLOAT_ONLY = ("floor", "ceil", "round", "sqrt", "exp", "log", "sin", "cos", "tanh", "atan2", "hard_swish", "relu")

# The builtin for each primitive that has one, and the types that its kernel takes.
BUILTINS: dict[str, tuple[str, tuple[DType, ...]]] = {
    **{name: (name.upper(), _NUMBERS) for name in ("add", "sub", "mul", "neg", "less", "less_equal")},
    **{name: (name.upper(), (F32, I32)) for name in ("div", "abs", "sign", "pow")},
    **{name: (name.upper(), (F32,)) for name in _FLOAT_ONLY},
    **{name: (f"LOGICAL_{name.upper()}", (BOOL,)) for name in ("not", "and", "or")},
    "floor_div": ("FLOOR_DIV", (I32,)),
    "mod": ("FLOOR_MOD", _NUMBERS),
    "min": ("MINIMUM", _NUMBERS),
    "max": ("MAXIMUM", _NUMBERS),
    "sigmoid": ("LOGISTIC", (F32,)),
    "gelu": ("GELU", (F32,)),
    "gelu_tanh": ("GELU", (F32,)),
    "prelu": ("PRELU", (F32,)),
    "xor": ("BITWISE_XOR", (I32,)),
    "shift_right": ("RIGHT_SHIFT", (I32,)),
    "equal": ("EQUAL", (*_NUMBERS, BOOL)),
    "where": ("SELECT_V2", (*_NUMBERS, BOOL)),
}
# XNNPACK does not take RELU_0_TO_1.
CLIPS: dict[tuple[float | None, ...], str] = {(0, 6): "RELU6", (-1, 1): "RELU_N1_TO_1"}


@exporter(ops.Pointwise)
def pointwise(e: TfliteEmitter, op: ops.Pointwise, *operands: Value) -> DraftTensor:
    name, first, last = op.primitive, operands[0], operands[-1]
    if name in ("cast", "bitcast"):
        if name == "cast" and U64 in (first.dtype, op.dtype):
            e.refuse("Cast on uint64")
        return e.emit(name.upper(), first)
    if name == "clip" and op.dtype == F32 and (bounds := (operands[1].scalar, last.scalar)) in CLIPS:
        return e.emit(CLIPS[bounds], first)
    kind, dtypes = BUILTINS.get(name, ("", ()))
    e.require_dtype(op.dtype, *dtypes)
    match kind:
        case "DIV" if first.scalar == 1 and last.op == ops.Pointwise("sqrt", F32):
            return e.emit("RSQRT", *last.operands)
        case "ADD" | "SUB" | "MUL" | "DIV":
            return e.emit(kind, *operands, fused_activation_function=Activation.NONE)
        case "PRELU" if last.scalar is not None:
            return e.emit("LEAKY_RELU", first, alpha=last.scalar)
        case "RIGHT_SHIFT":
            # The kernel leaves a count outside the width to the processor; it must shift every bit out.
            most, like = DraftTensor.of(31, I32), last.type
            is_negative = e.emit("LESS", last, DraftTensor.of(0, I32), like=TensorType(BOOL, like.shape))
            bits = e.emit("SELECT_V2", is_negative, most, e.emit("MINIMUM", last, most, like=like), like=like)
            return e.emit(kind, first, bits)
        case "GELU":
            return e.emit(kind, first, approximate=name == "gelu_tanh")
    return e.emit(kind, *operands)
