"""Moving elements, and tensors of sizes. Shape arithmetic appears only where no constant will do."""

from __future__ import annotations

import numpy as np

from lissom import ops
from lissom.formats.onnx.opsets import element_code
from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor, exporter
from lissom.formats.onnx.write.exporters.patterns import ints
from lissom.graph import Value
from lissom.ir import dims
from lissom.ir.dims import Dim, Shape
from lissom.ir.dtypes import I64, U8

_END = int(np.iinfo(I64).max)


@exporter(ops.Reshape)
def reshape(out: OnnxEmitter, op: ops.Reshape, x: Value) -> Tensor:
    if 0 in op.shape:
        return out.emit("Reshape", x, out.extents.vector(op.shape), allowzero=1)
    if not dims.is_static(op.shape):
        if added := _added_ones(x.shape, op.shape):
            return out.emit("Unsqueeze", x, ints(*added))
        if dropped := _added_ones(op.shape, x.shape):
            return out.emit("Squeeze", x, ints(*dropped))
    # 0 copies the operand's size. -1 takes what is left, which is undefined if a copied size is 0.
    sizes = [0 if not isinstance(n, int) and x.shape[axis : axis + 1] == (n,) else n for axis, n in enumerate(op.shape)]
    if dims.is_static(sizes) or sum(not isinstance(n, int) for n in op.shape) == 1:
        return out.emit("Reshape", x, ints(*(n if isinstance(n, int) else -1 for n in sizes)))
    return out.emit("Reshape", x, out.extents.vector(op.shape), allowzero=1 if out.opset >= 14 else None)


@exporter(ops.Transpose)
def transpose(out: OnnxEmitter, op: ops.Transpose, x: Value) -> Tensor:
    return out.emit("Transpose", x, perm=op.perm)


@exporter(ops.Slice)
def slice_(out: OnnxEmitter, op: ops.Slice, x: Value) -> Tensor:
    cuts: list[tuple[Dim, Dim, int, int]] = []
    source: Tensor = x
    for axis, (length, start, count, step) in enumerate(zip(x.shape, op.starts, op.shape, op.steps, strict=True)):
        if step < 0:
            # Backwards, no pair of bounds is right for both an empty and a full slice.
            source = out.emit("Slice", source, ints(-1), ints(-_END), ints(axis), ints(-1))
            start, step = length - 1 - start, -step
        if (start, count, step) != (0, length, 1):
            cuts.append((_bound(start, length), _bound(start + count * step, length), axis, step))
    return out.emit("Slice", source, *map(out.extents.vector, zip(*cuts, strict=True))) if cuts else source


@exporter(ops.Expand)
def expand(out: OnnxEmitter, op: ops.Expand, x: Value) -> Tensor:
    sizes = (1 if old == new else new for old, new in zip(x.shape, op.shape, strict=True))
    return out.emit("Expand", x, out.extents.vector(sizes))


@exporter(ops.Concat)
def concat(out: OnnxEmitter, op: ops.Concat, *parts: Value) -> Tensor:
    return out.emit("Concat", *parts, axis=op.axis)


@exporter(ops.Sizes)
def sizes(out: OnnxEmitter, op: ops.Sizes) -> Tensor:
    result = out.extents.vector(op.elements)
    if len(op.shape) != 1:
        result = out.emit("Reshape", result, ints(*op.shape))
    return result if op.dtype == I64 else out.emit("Cast", result, to=element_code(op.dtype))


@exporter(ops.Iota)
def iota(out: OnnxEmitter, op: ops.Iota) -> Tensor:
    return out.emit("Range", *map(out.extents.scalar, (0, op.count, 1)))


@exporter(ops.Measure)
def measure(out: OnnxEmitter, op: ops.Measure, x: Value) -> list[Tensor]:
    elements = x.cast(I64).reshape([len(op.sizes)])
    for position, size in enumerate(op.sizes):
        out.extents.known[size] = out.name(elements.narrow(0, position, 1))
    return [x.graph.constant(np.empty((0, 1), U8)).expand((0, size)) for size in op.sizes]


def _added_ones(short: Shape, long: Shape) -> list[int]:
    """The axes to unsqueeze to turn `short` into `long`, or none if the shapes differ in more than that."""
    rest, added = list(short), []
    for axis, dim in enumerate(long):
        if rest[:1] == [dim]:
            del rest[0]
        elif dim == 1:
            added.append(axis)
        else:
            return []
    return [] if rest else added


def _bound(position: Dim, length: Dim) -> Dim:
    """A position as a number where that is possible, counted from the end if need be."""
    # Only an empty slice has a negative position.
    if isinstance(position, int):
        return max(position, 0)
    if dims.at_least(position, length):
        return _END
    return gap if isinstance(gap := position - length, int) else dims.maximum(position, 0)
