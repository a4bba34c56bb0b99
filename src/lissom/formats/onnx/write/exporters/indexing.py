"""Gathering, scattering, and picking out indices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lissom import ops
from lissom.formats.onnx.opsets import InexpressibleError
from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor, exporter
from lissom.formats.onnx.write.exporters.patterns import unshaped
from lissom.graph import Value, build
from lissom.ir.dtypes import BOOL, F32, I32, I64, U64, is_short_float
from lissom.ir.types import replace_at


@exporter(ops.Gather)
def gather(out: OnnxEmitter, op: ops.Gather, data: Value, *indices: Value) -> Tensor:
    if len(indices) == 1:
        return out.emit("Gather", data, indices[0] if indices[0].dtype == I32 else indices[0].cast(I64), axis=op.axis)
    if op.axis:
        # GatherND indexes from the first axis, so each axis before the indexed ones gets an iota as its index.
        rank = op.axis + max(index.rank for index in indices)
        leading = [
            build.arange(data.graph, length).reshape(replace_at([1] * rank, axis, length))
            for axis, length in enumerate(data.shape[: op.axis])
        ]
        return data.graph.add(ops.Gather(0), data, *leading, *indices)
    if (axis := _element_axis(data, indices, out.node.output)) is not None:
        return out.emit("GatherElements", data, indices[axis].cast(I64), axis=axis)
    return out.emit("GatherND", data, _coordinates(indices))


@exporter(ops.Scatter)
def scatter(out: OnnxEmitter, op: ops.Scatter, data: Value, updates: Value, *indices: Value) -> Tensor:
    if op.combine in ("min", "max") and out.opset < 18:
        raise InexpressibleError(f"ScatterND with {op.combine}", 18)
    if op.combine != "replace" and (data.dtype == BOOL or is_short_float(data.dtype)):
        # ONNX Runtime's scatters have no reductions for these types.
        wide = I32 if data.dtype == BOOL else F32
        return data.graph.add(op, data.cast(wide), updates.cast(wide), *indices).cast(data.dtype)
    reduction = None if op.combine == "replace" else op.combine
    if (axis := _element_axis(data, indices, updates)) is not None:
        return out.emit("ScatterElements", data, indices[axis].cast(I64), updates, axis=axis, reduction=reduction)
    return out.emit("ScatterND", data, _coordinates(indices), updates, reduction=reduction)


@exporter(ops.NonZero)
def non_zero(out: OnnxEmitter, op: ops.NonZero, mask: Value) -> Tensor:
    return out.emit("NonZero", mask)


@exporter(ops.Unique)
def unique(out: OnnxEmitter, op: ops.Unique, x: Value) -> list[str]:
    # Only indices come back, so any type that keeps the order will do.
    x = x.cast(I64) if x.dtype.kind in "biu" and x.dtype != U64 else x
    return out.emit_many("Unique", 4, x, axis=0 if x.rank > 1 else None, sorted=int(op.ascending))[1:]


@exporter(ops.NonMaxSuppression)
def non_max_suppression(
    out: OnnxEmitter, op: ops.NonMaxSuppression, boxes: Value, scores: Value, most: Value, *thresholds: Value
) -> list[Tensor]:
    if op.sigma > 0:
        raise InexpressibleError("there is no soft non-maximum suppression")
    limits = (x.reshape([1]) for x in (most.cast(I64), *(threshold.cast(F32) for threshold in thresholds)))
    picks = out.emit("NonMaxSuppression", boxes.cast(F32), scores.cast(F32), *limits)
    return [picks, out.emit("GatherND", scores, picks)]


def _coordinates(indices: Sequence[Value]) -> Value:
    shape = indices[0].graph.checks.broadcast(*(index.shape for index in indices))
    return build.stack([index.cast(I64).expand(shape) for index in indices], -1)


def _element_axis(data: Value, indices: Sequence[Value], picked: Value) -> int | None:
    """The one axis whose index is data, if each other index only counts along its own axis."""

    def counts(axis: int, index: Value) -> bool:
        length = picked.shape[axis]
        if index.shape != replace_at([1] * data.rank, axis, length):
            return False
        if index.constant is None:
            return isinstance(unshaped(index).op, ops.Iota)
        return np.array_equal(index.constant.ravel(), np.arange(index.constant.size))

    if not len(indices) == data.rank == picked.rank:
        return None
    others = [axis for axis, index in enumerate(indices) if not counts(axis, index)]
    return others[0] if len(others) == 1 and indices[others[0]].shape == picked.shape else None
