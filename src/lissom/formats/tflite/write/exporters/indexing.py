"""Reading and writing at indices, which must not be negative, and operators that find indices."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

import numpy as np

from lissom import ops
from lissom.formats.tflite.write.draft import DraftTensor
from lissom.formats.tflite.write.emitter import TfliteEmitter, exporter
from lissom.formats.tflite.write.exporters.movement import MOVABLE, count_to
from lissom.formats.tflite.write.type_numbers import TYPE_NUMBERS
from lissom.graph import Value
from lissom.ir.dtypes import F32, I8, I32, I64, U8
from lissom.ir.types import TensorType

_SEGMENT_KINDS = {"add": "SUM", "mul": "PROD", "min": "MIN", "max": "MAX"}


@exporter(ops.Gather)
def gather(e: TfliteEmitter, op: ops.Gather, data: Value, indices: Value) -> DraftTensor:
    e.require_dtype(data.dtype, *MOVABLE)
    return e.emit("GATHER", data, indices, axis=op.axis)


@exporter(ops.Scatter)
def scatter(e: TfliteEmitter, op: ops.Scatter, data: Value, updates: Value, indices: Value) -> DraftTensor:
    """A scatter as a segment reduction: each row of the data is a segment, which its updates join."""
    e.require_dtype(data.dtype, F32, I32)
    count = data.shape[0] + updates.shape[0]
    rows = e.emit("CONCATENATION", data, updates, like=data.type.with_shape((count, *data.shape[1:])), axis=0)
    places = count_to(e, data.shape[0]), e.cast(e[indices], I32)
    segments = e.emit("CONCATENATION", *places, like=TensorType(I32, (count,)), axis=0)
    return e.emit(f"UNSORTED_SEGMENT_{_SEGMENT_KINDS[op.combine]}", rows, segments, e.size_tensor(data.shape[:1]))


@exporter(ops.NonZero)
def non_zero(e: TfliteEmitter, op: ops.NonZero, mask: Value) -> DraftTensor:
    found = e.emit("WHERE", mask, like=TensorType(I64, (op.count, mask.rank)))
    return e.emit("TRANSPOSE", found, e.sizes([1, 0]))


@exporter(ops.Unique)
def unique(e: TfliteEmitter, op: ops.Unique, x: Value) -> Sequence[DraftTensor]:
    e.require_dtype(x.dtype, F32, I32, I64, I8, U8)
    if x.rank != 1 or op.ascending:
        e.refuse("Unique on slices")
    each, found = TensorType(I32, x.shape), TensorType(I32, (op.count,))
    values, groups = e.emit_many("UNIQUE", [x], [x.type.with_shape([op.count]), each], idx_out_type=TYPE_NUMBERS[I32])
    e.learn_sizes(values)
    count, ones = e.size_tensor([op.count]), e.emit("FILL", e.sizes(x.shape), DraftTensor.of(1, I32), like=each)
    firsts = e.emit("UNSORTED_SEGMENT_MIN", count_to(e, x.shape[0]), groups, count, like=found)
    sizes = e.emit("UNSORTED_SEGMENT_SUM", ones, groups, count, like=found)
    return [e.cast(result, I64) for result in (firsts, groups, sizes)]


@exporter(ops.NonMaxSuppression)
def non_max_suppression(
    e: TfliteEmitter, op: ops.NonMaxSuppression, boxes: Value, scores: Value, most: Value, overlap: Value, floor: Value
) -> Sequence[DraftTensor]:
    """One builtin for each class of each image."""
    e.require_dtype(boxes.dtype, F32)
    images, classes = (e.static(dim, "a number of images or classes") for dim in scores.shape[:2])
    count, scalar = boxes.shape[1], TensorType(I32, ())
    limit = e.cast(
        e.emit("MINIMUM", e.cast(e[most], I64), e.cast(e.size_tensor([count]), I64), like=TensorType(I64, ())), I32
    )
    # The builtin drops a box whose overlap equals the threshold, so it gets a slightly higher one.
    threshold = e[overlap]
    for kind, number in (("MUL", 1 + 2**-23), ("ADD", 1e-30), ("MINIMUM", 1)):
        threshold = e.emit(kind, threshold, DraftTensor.of(number, F32), like=overlap.type)
    settings = [limit, threshold, e[floor], DraftTensor.of(op.sigma, F32)]

    def row(x: Value | DraftTensor, index: int) -> DraftTensor:
        return e.emit("GATHER", x, e.size_tensor([index]), like=TensorType(F32, x.shape[1:]), axis=0)

    picks, kept = [], []
    for image, label in product(range(images), range(classes)):
        room, taken = e.graph.symbol(), e.graph.symbol()
        operands = [row(boxes, image), row(row(scores, image), label), *settings]
        results = [TensorType(I32, (room,)), TensorType(F32, (room,)), scalar]
        *padded, valid = e.emit_many("NON_MAX_SUPPRESSION_V5", operands, results)
        bounds = e.sizes([0]), e.reshape(valid, [1])
        found, best = (e.emit("SLICE", x, *bounds, like=x.type.with_shape([taken])) for x in padded)
        triples = TensorType(I32, (taken, 3))
        last = e.emit("PAD", e.reshape(found, [taken, 1]), e.size_tensor([0, 0, 2, 0], (2, 2)), like=triples)
        picks.append(e.emit("ADD", last, DraftTensor.of(np.array([[image, label, 0]]), I32), like=triples))
        kept.append(best)
    triples = TensorType(I32, (op.count, 3))
    return (
        e.cast(e.emit("CONCATENATION", *picks, like=triples, axis=0), I64),
        e.emit("CONCATENATION", *kept, like=e.node.outputs[1].type, axis=0),
    )
