"""Moving each Quantize ahead of operators that only move or pick elements, so that those work on the integers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lissom import ops
from lissom.graph import Graph, Value
from lissom.ir.dtypes import F32
from lissom.ir.padding import PaddingMode
from lissom.passes.rules import Rules, is_private

rules = Rules()


def quantize_early(graph: Graph) -> None:
    rules.apply(graph)


@rules.on(ops.Quantize)
def cancel(result: Value, real: Value, scale: Value, zero: Value) -> Value | None:
    if not isinstance(real.op, ops.Dequantize) or real.dtype != F32 or not _is_ordinary(scale):
        return None
    stored, old_scale, old_zero = real.operands
    is_same = (old_scale.scalar, old_zero.scalar, stored.dtype) == (scale.scalar, zero.scalar, zero.dtype)
    return stored if is_same and zero.scalar is not None and stored.dtype.itemsize <= 2 else None


@rules.on(ops.Quantize)
def before_moving(result: Value, moved: Value, scale: Value, zero: Value) -> Value | None:
    quantize, op, graph = result.op, moved.op, result.graph
    assert isinstance(quantize, ops.Quantize)
    if not op or not moved.picked_from or not is_private(moved):
        return None
    if not _is_ordinary(scale) or zero.scalar is None or zero.dtype.kind not in "iu":
        return None

    def stored(real: Value) -> Value:
        ones = [1] * real.rank
        return graph.add(replace(quantize, blocks=None), real, scale.reshape(ones), zero.reshape(ones))

    source, *others = moved.operands
    if isinstance(op, ops.Reshape | ops.Transpose | ops.Concat):
        return graph.add(op, *map(stored, moved.operands))
    # These may drop most of their operand, and NaN does not keep its rank among integers.
    if not isinstance(source.op, ops.Dequantize) or cancel(result, source, scale, zero) is None:
        return None
    if isinstance(op, ops.Pad) and others:
        return None
    if isinstance(op, ops.Pad) and op.padding.mode is PaddingMode.CONSTANT:
        op = ops.Pad(replace(op.padding, value=stored(graph.constant(op.padding.value, moved.dtype)).scalar or 0))
    return graph.add(op, stored(source), *others)


def _is_ordinary(scale: Value) -> bool:
    return scale.scalar is not None and bool(np.isfinite(scale.scalar)) and 2.0**-100 < scale.scalar < 2.0**100
