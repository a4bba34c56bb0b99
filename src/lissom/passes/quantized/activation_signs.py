"""Storing 8-bit activations with the sign that the processor's dot products take. The other sign is 128 away."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from lissom import ops
from lissom.graph import Graph, Node, Value, pointwise
from lissom.ir.dtypes import I8, U8, DType
from lissom.ir.padding import PaddingMode


def store_as(graph: Graph, dtype: DType, wanted: Iterable[Value]) -> None:
    """Make these tensors in `dtype` from the start, and have everything that dequantises them read that."""
    flipping: set[Value] = set()
    pending = [x for x in wanted if x.dtype in (I8, U8) and x.dtype != dtype and x.constant is None]
    for value in pending:
        if value not in flipping:
            flipping.add(value)
            pending += value.picked_from
    twins: dict[Value, Value] = {}

    def twin(value: Value) -> Value:
        if value not in twins:
            twins[value] = flipped(value)
        return twins[value]

    def flipped(value: Value) -> Value:
        op, operands, parts = value.op, value.operands, value.picked_from
        if isinstance(op, ops.Quantize):
            return graph.add(op, *operands[:2], twin(operands[2]))
        if op is None or not parts:
            return graph.add(ops.Pointwise("bitcast", dtype), pointwise("xor", value, np.uint8(128).view(value.dtype)))
        if isinstance(op, ops.Pad) and op.padding.mode is PaddingMode.CONSTANT:
            op = ops.Pad(replace(op.padding, value=op.padding.value + (128 if dtype == U8 else -128)))
        return graph.add(op, *map(twin, parts), *operands[len(parts) :])

    def read_twin(node: Node) -> Value | None:
        if isinstance(node.op, ops.Dequantize) and node.inputs[0] in flipping:
            stored, scale, zero = node.inputs
            return graph.add(node.op, twin(stored), scale, twin(zero))
        return None

    graph.rewrite(read_twin)
