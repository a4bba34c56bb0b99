"""The scale and zero point that a model's inputs and outputs have, found by following them to where they apply."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lissom import ops
from lissom.graph.value import Node, Value
from lissom.ir import dtypes
from lissom.ir.dtypes import F32, Array, DType
from lissom.ops.quantize import integer_range


@dataclass(frozen=True)
class Encoding:
    """How a tensor holds real numbers: as integers on a grid, or as floats that lie on it."""

    dtype: DType
    scale: float
    zero: int

    def real(self, array: Array) -> Array:
        return array if dtypes.is_float(self.dtype) else (array.astype(F32) - self.zero) * np.float32(self.scale)

    def stored(self, real: Array) -> Array:
        if dtypes.is_float(self.dtype):
            return real.astype(self.dtype)
        steps = np.rint(real.astype(F32) / np.float32(self.scale)) + self.zero
        return np.asarray(np.clip(steps, *integer_range(self.dtype))).astype(self.dtype)


def grid_after(x: Value) -> Encoding | None:
    """The scale and zero point that all the users of an input apply, if they agree."""
    kind = ops.Quantize if dtypes.is_float(x.dtype) else ops.Dequantize

    def users(value: Value) -> Iterator[Node]:
        for user in filter(None, value.uses):
            yield from users(user.outputs[0]) if value in _carried(user) else [user]

    return _only({grid_at(user) if isinstance(user.op, kind) else None for user in users(x)})


def grid_before(x: Value) -> Encoding | None:
    """The scale and zero point of an output, if all its sources agree."""
    kind = ops.Dequantize if dtypes.is_float(x.dtype) else ops.Quantize

    def sources(value: Value) -> Iterator[Encoding | None]:
        if (node := value.producer) and (carried := _carried(node)):
            yield from (grid for operand in carried for grid in sources(operand))
        elif node:
            yield grid_at(node) if isinstance(node.op, kind) else None
        elif value.constant is None:
            yield grid_after(value)

    return _only(set(sources(x)))


def grid_at(node: Node) -> Encoding | None:
    """The encoding of a Quantize or Dequantize that has one constant scale for the whole tensor."""
    _, scale, zero = node.inputs
    if scale.scalar is None or zero.scalar is None or not dtypes.is_float(scale.dtype) or zero.dtype.kind not in "iu":
        return None
    return Encoding(zero.dtype, scale.scalar, int(zero.scalar)) if 0 < scale.scalar < math.inf else None


def _carried(node: Node) -> tuple[Value, ...]:
    """The operands whose numbers mean the same in the result."""
    op = node.op
    if isinstance(op, ops.Movement):
        return node.inputs
    picks = op.picks_from(node.inputs) or (isinstance(op, ops.Pool) and op.kind == "max")
    return node.inputs[:1] if picks and node.inputs[0].dtype.kind in "iu" else ()


def _only(grids: set[Encoding | None]) -> Encoding | None:
    return grids.pop() if len(grids) == 1 else None
