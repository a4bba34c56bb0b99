"""Operators that move elements, and those that make tensors of sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lissom import ops
from lissom.formats.tflite.write.draft import DraftTensor
from lissom.formats.tflite.write.emitter import TfliteEmitter, exporter
from lissom.graph import Value
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import BOOL, F32, I8, I32, I64, U8
from lissom.ir.padding import PaddingMode
from lissom.ir.types import TensorType

MOVABLE = (F32, I32, I64, I8, U8, BOOL)
MIRRORS = {PaddingMode.REFLECT: 0, PaddingMode.SYMMETRIC: 1}


def empty(e: TfliteEmitter, like: TensorType) -> DraftTensor:
    """A tensor without elements, which may be there for its shape."""
    return e.emit("FILL", e.sizes(like.shape), DraftTensor.of(0, like.dtype), like=like)


@exporter(ops.Reshape)
def reshape(e: TfliteEmitter, op: ops.Reshape, x: Value) -> DraftTensor:
    return e.reshape(e[x], op.shape)


@exporter(ops.Transpose)
def transpose(e: TfliteEmitter, op: ops.Transpose, x: Value) -> DraftTensor:
    e.require_dtype(x.dtype, *MOVABLE)
    return e.emit("TRANSPOSE", x, e.sizes(op.perm))


@exporter(ops.Slice)
def slice_(e: TfliteEmitter, op: ops.Slice, x: Value) -> DraftTensor:
    e.require_dtype(x.dtype, *MOVABLE)
    if 0 in op.shape:
        return empty(e, e.result)
    begins, ends = zip(*map(_bounds, x.shape, op.starts, op.shape, op.steps), strict=True)
    end_mask = sum(1 << axis for axis, end in enumerate(ends) if end is None)
    stops = [0 if end is None else end for end in ends]
    return e.emit("STRIDED_SLICE", x, e.sizes(begins), e.sizes(stops), e.sizes(op.steps), end_mask=end_mask)


def _bounds(length: Dim, start: Dim, count: Dim, step: int) -> tuple[Dim, Dim | None]:
    """A slice's start and stop by Python's rules, as plain numbers where possible."""

    def bound(index: Dim) -> Dim:
        if isinstance(index, int) and index >= 0:
            return index
        if isinstance(from_end := index - length, int) and from_end < 0:
            return from_end
        # Only counted from the end can a bound lie before the first element.
        return dims.maximum(index, 0) if step > 0 else dims.minimum(from_end, -1)

    if step > 0 and not isinstance(count, int) and dims.at_least(start + count * step, length):
        return bound(start), None
    return bound(start), bound(start + (count - 1) * step + (1 if step > 0 else -1))


@exporter(ops.Expand)
def expand(e: TfliteEmitter, op: ops.Expand, x: Value) -> DraftTensor:
    return empty(e, e.result) if 0 in op.shape else e.emit("BROADCAST_TO", x, e.sizes(op.shape))


@exporter(ops.Concat)
def concat(e: TfliteEmitter, op: ops.Concat, *parts: Value) -> DraftTensor:
    e.require_dtype(parts[0].dtype, *MOVABLE)
    return e.emit("CONCATENATION", *([x for x in parts if x.shape[op.axis] != 0] or parts), axis=op.axis)


@exporter(ops.Pad)
def pad(e: TfliteEmitter, op: ops.Pad, x: Value, fill: Value | None = None) -> DraftTensor:
    e.require_dtype(x.dtype, F32, I32, I64)
    padding = op.padding
    widths = e.size_tensor([cells for pair in padding.widths for cells in pair], (x.rank, 2))
    if padding.mode in MIRRORS:
        return e.emit("MIRROR_PAD", x, widths, mode=MIRRORS[padding.mode])
    if padding.mode is not PaddingMode.CONSTANT:
        e.refuse(f"{padding.mode.name} padding")
    if padding.is_zero and not fill:
        return e.emit("PAD", x, widths)
    return e.emit("PADV2", x, widths, e.reshape(e[fill], ()) if fill else DraftTensor.of(padding.value, x.dtype))


@exporter(ops.Sizes)
def sizes(e: TfliteEmitter, op: ops.Sizes) -> DraftTensor:
    return e.cast(e.size_tensor(op.elements, op.shape), op.dtype)


@exporter(ops.Iota)
def iota(e: TfliteEmitter, op: ops.Iota) -> DraftTensor:
    return e.cast(count_to(e, op.count), I64)


def count_to(e: TfliteEmitter, count: Dim) -> DraftTensor:
    return e.emit("RANGE", *(e.size_tensor([n]) for n in (0, count, 1)), like=TensorType(I32, (count,)))


@exporter(ops.Measure)
def measure(e: TfliteEmitter, op: ops.Measure, x: Value) -> Sequence[DraftTensor]:
    vector = e.reshape(e.cast(e[x], I32), [len(op.sizes)])
    for position, symbol in enumerate(op.sizes):
        e.define(symbol, e.emit("GATHER", vector, e.sizes([position]), like=TensorType(I32, (1,)), axis=0))
    return [e.cast(empty(e, TensorType(I32, result.shape)), result.dtype) for result in e.node.outputs]


@exporter(ops.Random)
def random(e: TfliteEmitter, op: ops.Random, like: Value) -> DraftTensor:
    e.require_dtype(op.dtype, F32)
    # Only two zeros ask for a fresh seed.
    seeds: dict[str, Any] = {"seed": 0} if op.seed is None else {"seed": hash(op.seed), "seed2": 1}
    return e.emit(
        "RANDOM_UNIFORM" if op.distribution == "uniform" else "RANDOM_STANDARD_NORMAL", e.sizes(like.shape), **seeds
    )
