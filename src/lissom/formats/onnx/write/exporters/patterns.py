"""Matching the producers of a node that an exporter can fuse into it."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np

from lissom import ops
from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor
from lissom.graph import Value
from lissom.ir.dtypes import I8, I32, I64, U8, Array


def ints(*numbers: int) -> Array:
    return np.array(numbers, I64)


def is_private(value: Value) -> bool:
    return len(value.uses) == 1 and None not in value.uses


def operands_of(value: Value, primitive: str) -> tuple[Value, ...]:
    """The operands of a value that this primitive made, or none."""
    return value.operands if isinstance(value.op, ops.Pointwise) and value.op.primitive == primitive else ()


def either_way(*pair: Value) -> Iterator[tuple[Value, Value]]:
    """The two operands of a commutative primitive in both orders, wherever only that primitive needs the first."""
    return ((a, b) for a, b in zip(pair, pair[::-1], strict=True) if is_private(a))


def unshaped(value: Value) -> Value:
    while isinstance(value.op, ops.Reshape):
        value = value.operands[0]
    return value


def varies_along(operand: Value, x: Value, axes: Collection[int]) -> bool:
    """Whether a pointwise operand beside `x` has x's length or 1 on these axes, and 1 on all others."""
    return all(n == 1 or (axis in axes and n == x.shape[axis]) for axis, n in enumerate(operand.shape))


def vector(operand: Value) -> Value:
    """Flatten an operand with one long axis. That happens before its Dequantize, which so stays next to its user."""
    source = unshaped(operand)
    if isinstance(source.op, ops.Dequantize) and not source.op.blocks:
        return source.graph.add(source.op, *(x.reshape([x.type.size]) for x in source.operands))
    return source.reshape([source.type.size])


def centred_bytes(value: Value) -> tuple[Value, Value] | None:
    """The 8-bit integers and the zero point whose difference is this operand of an integer product."""
    if isinstance(value.op, ops.Dequantize) and not value.op.blocks and value.dtype == I32:
        stored, scale, zero = value.operands
        if stored.dtype in (I8, U8) and scale.scalar == 1:
            return stored, zero
    return None


def unshared(out: OnnxEmitter, x: Value) -> Tensor:
    """A private copy of an int8 constant. ONNX Runtime's exact mode rewrites those in place, and fails if shared."""
    return x if x.constant is None or x.dtype != I8 else out.document.unshared(x.constant, x.name or "constant")


def parameter(operand: Value) -> Value:
    """A scale or zero point as a scalar or a vector."""
    return unshaped(operand).reshape([] if operand.type.size == 1 else [operand.type.size])
