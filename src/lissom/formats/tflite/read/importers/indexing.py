"""Reading and writing at positions that are data."""

from __future__ import annotations

from typing import Literal

import numpy as np

from lissom import ops
from lissom.formats.tflite.read import operands, quantized
from lissom.formats.tflite.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.ir import dtypes
from lissom.ir.dims import Dim
from lissom.ir.dtypes import I64
from lissom.lowerings import quantization, selecting

_SEGMENT_KINDS: dict[str, Literal["add", "mul", "min", "max"]] = {
    "UNSORTED_SEGMENT_MAX": "max",
    "UNSORTED_SEGMENT_MIN": "min",
    "UNSORTED_SEGMENT_PROD": "mul",
    "UNSORTED_SEGMENT_SUM": "add",
}


@importer("GATHER", stored=True)
def gather(data: Value, indices: Value, *, node: Context, axis: int = 0, batch_dims: int = 0) -> Value:
    axis, shared = data.axis(axis), batch_dims + indices.rank * (batch_dims < 0)
    node.require(0 <= shared <= min(axis, indices.rank), f"{data.type} and {indices.type} share no {batch_dims} axes")
    if not shared:
        return build.gather(data, indices, axis)
    for ours, theirs in zip(data.shape[:shared], indices.shape, strict=False):
        node.graph.checks.equal(ours, theirs, "a batch of {} has indices for {}")
    spread = indices.unsqueeze(*range(shared, axis))
    others = [counter(data, data.shape[other], other, spread.rank) for other in range(axis)]
    return node.graph.add(ops.Gather(0), data, *others, spread)


@importer("GATHER_ND", stored=True)
def gather_nd(data: Value, indices: Value) -> Value:
    return data.graph.add(ops.Gather(0), data, *operands.coordinates(indices))


@importer("EMBEDDING_LOOKUP", stored=True)
def embedding_lookup(ids: Value, table: Value, *, node: Context) -> Value:
    """Gather rows. Of a quantised table, only those rows are dequantised."""
    source = node.input(1)
    if not (quantized.is_quantized(source) and dtypes.is_float(node.output().dtype)):
        return build.gather(table, ids, 0)
    if (given := source.quantization) and given.block:
        scales = build.gather(node.graph.constant(given.scale), ids, 0).cast(dtypes.F32)
        return quantization.dequantize(quantization.gather_nibbles(table, ids, 0), scales, None, -1, given.block)
    whole = quantized.dequantize(table, source)
    assert whole.op
    rows = [build.gather(part, ids, 0) if part.shape[:1] != (1,) or part is table else part for part in whole.operands]
    return node.graph.add(whole.op, *(part.with_rank(rows[0].rank) for part in rows)).cast(node.output().dtype)


@importer("SCATTER_ND", stored=True)
def scatter_nd(indices: Value, updates: Value, shape: Value) -> Value:
    zeros = build.full(updates.graph, operands.sizes(shape), 0, updates.dtype)
    combine = ops.Scatter("max" if updates.dtype == dtypes.BOOL else "add")
    return updates.graph.add(combine, zeros, updates, *operands.coordinates(indices))


@importer("SPARSE_TO_DENSE", stored=True)
def sparse_to_dense(indices: Value, shape: Value, values: Value, default: Value) -> Value:
    coordinates = operands.coordinates(indices if indices.rank == 2 else indices.reshape((-1, 1)))
    background = operands.single(default).expand(operands.sizes(shape, len(coordinates)))
    return values.graph.add(ops.Scatter(), background, values.expand(coordinates[0].shape), *coordinates)


@importer("DYNAMIC_UPDATE_SLICE", stored=True)
def dynamic_update_slice(x: Value, update: Value, starts: Value, *, node: Context) -> Value:
    """Overwrite a block, whose start is clamped so that it fits. Trailing axes that it covers need no index."""
    node.require(x.rank == update.rank, f"cannot put {update.type} into {x.type}")
    partial = max((axis + 1 for axis in range(x.rank) if x.shape[axis] != update.shape[axis]), default=0)
    indices = []
    for axis, (length, count) in enumerate(zip(x.shape[:partial], update.shape, strict=False)):
        node.graph.checks.at_least(length, count, "an axis of length {} is too short for an update of {}")
        start = pointwise("clip", starts.reshape([x.rank]).narrow(0, axis, 1).cast(I64), 0, length - count)
        indices.append(counter(start, count, axis, partial) + start)
    return node.graph.add(ops.Scatter(), x, update, *indices) if indices else update


@importer("SEGMENT_SUM")
def segment_sum(data: Value, ids: Value) -> Value:
    highest = build.reduce("max", ids, range(ids.rank))
    return _by_segment("add", data, ids, operands.size(pointwise("relu", highest + 1)))


@importer(*_SEGMENT_KINDS)
def unsorted_segments(data: Value, ids: Value, num_segments: Value, *, node: Context) -> Value:
    return _by_segment(_SEGMENT_KINDS[node.operator.kind], data, ids, operands.size(num_segments))


@importer("WHERE", stored=True)
def where(condition: Value) -> Value:
    return selecting.nonzero(condition).transpose((1, 0))


@importer("UNIQUE", stored=True)
def unique(x: Value, *, node: Context) -> list[Value]:
    distinct, _, groups, _ = selecting.unique(x, 0, ascending=False)
    return [distinct, groups.cast(node.output(1).dtype)]


def counter(like: Value, count: Dim, axis: int, rank: int) -> Value:
    """0, 1, ... below `count`, along one axis of a tensor of `rank`."""
    return build.arange(like.graph, count).reshape([count if other == axis else 1 for other in range(rank)])


def _by_segment(combine: Literal["add", "mul", "min", "max"], data: Value, ids: Value, count: Dim) -> Value:
    """Reduce rows by segment id. Those with a negative id go to an extra segment in front, which is dropped."""
    data.graph.checks.require(data.dtype.kind in "iuf", f"cannot combine segments of {data.dtype}")
    limits = np.finfo(data.dtype) if dtypes.is_float(data.dtype) else np.iinfo(data.dtype)
    neutral = {"add": 0, "mul": 1, "min": limits.max, "max": limits.min}[combine]
    empty = build.full(data.graph, (count + 1, *data.shape[ids.rank :]), neutral, data.dtype)
    combined = data.graph.add(ops.Scatter(combine), empty, data, pointwise("relu", ids.cast(I64) + 1))
    return combined.narrow(0, 1, count)
