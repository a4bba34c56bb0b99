"""Picking elements and boxes, from the arguments that users give."""

from __future__ import annotations

from lissom import ops
from lissom.graph import Value, build
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import I64
from lissom.lowerings import selecting


def gather(x: Value, indices: Value, axis: int) -> Value:
    return build.gather(x, _as_indices(indices), axis)


def take_along_axis(x: Value, indices: Value, axis: int) -> Value:
    x.graph.checks.require(x.rank == indices.rank, f"the indices {indices.type} must have the rank of {x.type}")
    places = (_as_indices(indices) if other == x.axis(axis) else build.iota(x, other) for other in range(x.rank))
    return x.graph.add(ops.Gather(0), x, *places)


def best_boxes(boxes: Value, scores: Value, overlap: Value, floor: Value | None, limit: int | None) -> list[Value]:
    """The indices of the boxes that survive, best first, and for scores [boxes, classes] their classes."""
    graph = boxes.graph
    complaint = f"boxes are [n, 4] and scores [n] or [n, classes], not {boxes.type} and {scores.type}"
    graph.checks.require(boxes.rank == 2 and scores.rank in (1, 2), complaint)
    most = graph.sizes([boxes.shape[0]]) if limit is None else graph.constant(limit, I64)
    by_class = scores.move_axis(0, -1).with_rank(3)
    picks = selecting.non_max_suppression(boxes.unsqueeze(0), by_class, most, overlap, floor)
    _, classes, indices = build.unstack(picks, 1, 3)
    if scores.rank == 1:
        return [indices]
    count = picks.shape[0] if limit is None else dims.minimum(picks.shape[0], limit)
    _, order = graph.add_many(ops.TopK(count, 0), graph.add(ops.Gather(0), scores, indices, classes))
    return [build.gather(x, order, 0) for x in (indices, classes)]


def _as_indices(indices: Value) -> Value:
    indices.graph.checks.require(dtypes.is_integer(indices.dtype), f"indices must be integers, not {indices.dtype}")
    return indices.cast(I64)
