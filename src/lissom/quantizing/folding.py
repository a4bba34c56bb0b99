"""Folding smoothing factors and corrections into the quantised layer before them, so that other engines fuse it."""

from __future__ import annotations

from lissom import ops
from lissom.graph import Value
from lissom.passes.rules import Rules, is_private, primitive, split_constant

rules = Rules()


@rules.on("add")
def merge_shifts(result: Value, *_: Value) -> Value | None:
    outer = split_constant(result, "add")
    inner = outer and is_private(outer[0]) and split_constant(outer[0], "add")
    return inner[0] + (inner[1] + outer[1]) if outer and inner and _is_quantised_layer(inner[0]) else None


@rules.on("mul")
def scale_earlier(result: Value, *_: Value) -> Value | None:
    if not (parts := split_constant(result, "mul")) or not is_private(parts[0]) or parts[0].shape != result.shape:
        return None
    x, factors = parts
    if factors.constant is None or not (factors.constant > 0).all():
        return None
    if primitive(x) == "relu" and x.op:
        return x.graph.add(x.op, x.operands[0] * factors)
    if (shifted := split_constant(x, "add")) and _is_quantised_layer(shifted[0]):
        return shifted[0] * factors + shifted[1] * factors
    if not _is_quantised_layer(x) or not x.op:
        return None
    axis = 1 if x.op.is_channels_last(x.rank) is False else x.rank - 1
    rows, (stored, scales, zero) = x.operands[0], x.operands[1].operands
    if not factors.type.size == factors.shape[axis] == scales.type.size == x.shape[axis]:
        return None
    return x.graph.add(x.op, rows, x.graph.add(ops.Dequantize(), stored, scales * factors.reshape(scales.shape), zero))


def _is_quantised_layer(x: Value) -> bool:
    """Whether this is a product that nothing else needs, whose weights have one scale for each output."""
    if not isinstance(x.op, ops.Conv | ops.MatMul) or not is_private(x) or x.operands[1].op != ops.Dequantize():
        return False
    weights, outputs_axis = x.operands[1], 0 if isinstance(x.op, ops.Conv) else -1
    scales = weights.operands[1]
    return all(y.constant is not None for y in weights.operands) and scales.type.size == scales.shape[outputs_axis]
