"""A bound on attention's scores for any input, which shows that a mask of only -10000 hides its keys.

A norm leaves vectors no longer than the root of their size, and a projection stretches them by at most its largest
singular value.
"""

from __future__ import annotations

import math

import numpy as np

from lissom import ops
from lissom.graph import Value
from lissom.ir.dtypes import F64, Array
from lissom.ops.fused import WideningMatMul
from lissom.passes.rules import primitive, split_constant
from lissom.passes.skip_padding.layers import AttentionLayer


def score_bound(layer: AttentionLayer) -> float:
    """The most by which the softmax's operand differs from the layer's bias. Infinite if that is not known."""
    queries, keys, size = layer.queries, layer.keys, layer.queries.shape[-1]
    if not isinstance(size, int) or not size:
        return math.inf
    bound = _length(queries, queries.rank - 1, size) * _length(keys, keys.rank - 2, size)
    for after in layer.scores[1:]:
        if scaled := _scaled(after):
            bound *= scaled[1]
        elif primitive(after) not in (None, "add", "sub", "where", "max", "min", "cast"):
            return math.inf
    return bound if bound == bound else math.inf


def _length(x: Value, axis: int, size: int) -> float:
    """A bound on the Euclidean length of each of the runs of `size` elements that an axis divides into."""
    length, op, is_last = x.shape[axis], x.op, axis == x.rank - 1
    if not isinstance(length, int) or length % size:
        return math.inf
    if isinstance(op, ops.Transpose):
        return _length(x.operands[0], op.perm[axis], size)
    if isinstance(op, ops.Reshape) and x.operands[0].rank > x.rank - 1 - axis:
        (source,), behind = x.operands, x.shape[axis + 1 :]
        if source.shape[source.rank - len(behind) :] == behind:
            return _length(source, source.rank - 1 - len(behind), size)
    if isinstance(op, ops.Slice) and op.steps[axis] == 1 and op.starts[axis] % size == 0:
        return _length(x.operands[0], axis, size)
    if scaled := _scaled(x):
        return _length(scaled[0], axis, size) * scaled[1]
    if is_last and (shifted := _with_row(x, "add")):
        return _length(shifted[0], axis, size) + _longest(shifted[1], size)
    if is_last and type(op) in (ops.MatMul, WideningMatMul) and (weights := x.operands[1].constant) is not None:
        return _projected_length(x.operands[0], weights.astype(F64), size) if weights.ndim == 2 else math.inf
    return math.inf


def _projected_length(x: Value, weights: Array, size: int) -> float:
    offset = 0.0
    while not isinstance(x.op, ops.Norm):
        if shifted := _with_row(x, "add"):
            x, offset = shifted[0], offset + _longest(shifted[1] @ weights, size)
        elif scaled := _with_row(x, "mul"):
            x, weights = scaled[0], scaled[1][:, None] * weights
        elif isinstance(x.op, ops.Movement) and len(x.operands) == 1 and _moves_whole_rows(x):
            (x,) = x.operands
        else:
            return math.inf
    if x.op.axes != (x.rank - 1,) or not x.op.scaled or x.op.epsilon < 0 or not np.isfinite(weights).all():
        return math.inf
    heads = weights.T.reshape(-1, size, len(weights))
    return math.sqrt(len(weights) * np.linalg.eigvalsh(heads @ heads.mT).max(initial=0)) + offset


def _moves_whole_rows(x: Value) -> bool:
    link, (source,) = x.axis_map().get(x.rank - 1), x.operands
    return link is not None and link.sources == (source.rank - 1,) and source.shape[-1] == x.shape[-1]


def _scaled(x: Value) -> tuple[Value, float] | None:
    """What is scaled to give `x`, and by how much."""
    if (split := split_constant(x, "mul")) and split[1].scalar is not None:
        return split[0], abs(split[1].scalar)
    return (x.operands[0], 1 / abs(x.operands[1].scalar)) if primitive(x) == "div" and x.operands[1].scalar else None


def _with_row(x: Value, name: str) -> tuple[Value, Array] | None:
    """The variable operand of a primitive whose other is one constant row, and that row."""
    split, width = split_constant(x, name), x.shape[-1]
    if not split or split[0].shape != x.shape or not isinstance(width, int):
        return None
    row = split[1].constant
    assert row is not None
    return (split[0], np.broadcast_to(row.astype(F64).ravel(), width)) if row.size == row.shape[-1] else None


def _longest(row: Array, size: int) -> float:
    return float(np.linalg.norm(row.reshape(-1, size), axis=1).max(initial=0))
