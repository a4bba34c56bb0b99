"""Operators that order elements, accumulate them, or pick some out."""

from __future__ import annotations

from lissom import ops
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.graph.structure import ints_of, measure
from lissom.ir.dtypes import I64
from lissom.lowerings import selecting


@importer("TopK")
def top_k_1(x: Value, *, k: int, axis: int = -1) -> tuple[Value, ...]:
    return x.graph.add_many(ops.TopK(k, x.axis(axis)), x)


@importer("TopK", since=10)
def top_k(x: Value, k: Value, *, axis: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Value, ...]:
    (count,) = measure(k.reshape([1]))
    return x.graph.add_many(ops.TopK(count, x.axis(axis), largest), x)


@importer("CumSum", "CumProd")
def cumulative(x: Value, axis: Value, *, node: Context, exclusive: bool = False, reverse: bool = False) -> Value:
    along = x.axis(*ints_of(axis.reshape([1])))
    return x.graph.add(ops.Cumulative("sum" if node.operator == "CumSum" else "prod", along, exclusive, reverse), x)


@importer("NonZero")
def non_zero(x: Value) -> Value:
    return selecting.nonzero(x)


@importer("Compress")
def compress(x: Value, condition: Value, *, node: Context, axis: int | None = None) -> Value:
    node.require(condition.rank == 1, f"the condition must be a vector, not {condition.type}")
    return build.gather(x.reshape([-1]) if axis is None else x, selecting.nonzero(condition).squeeze(0), axis or 0)


@importer("Unique")
def unique(x: Value, *, axis: int | None = None, sorted: bool = True) -> tuple[Value, ...]:
    return selecting.unique(x.reshape([-1]) if axis is None else x, axis or 0, sorted)


@importer("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    most: Value | None,
    overlap: Value | None,
    floor: Value | None,
    *,
    center_point_box: bool = False,
) -> Value:
    graph = boxes.graph
    if center_point_box:
        centres, extents = build.split(boxes, -1, [2, 2])
        # A box with a negative extent overlaps nothing.
        halves = pointwise("max", extents, 0) * 0.5
        boxes = build.concat([centres - halves, centres + halves], -1)
    most, overlap = most or graph.constant(0, I64), overlap or graph.constant(0, boxes.dtype)
    return selecting.non_max_suppression(boxes, scores, most, overlap, floor)


@importer("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, node: Context, batch_axis: int = 1, time_axis: int = 0) -> Value:
    node.require({batch_axis, time_axis} == {0, 1} and x.rank >= 2, "batch and time must be the first two axes")
    node.graph.checks.equal(lengths.type.size, x.shape[batch_axis], "{} lengths are given for {} sequences")
    time = build.arange(x.graph, x.shape[time_axis]).unsqueeze(batch_axis)
    batch = build.arange(x.graph, x.shape[batch_axis]).unsqueeze(time_axis)
    ends = lengths.reshape(batch.shape)
    source = build.where(time < ends, ends - 1 - time, time)
    return x.graph.add(ops.Gather(0), x, *((source, batch) if time_axis == 0 else (batch, source)))
