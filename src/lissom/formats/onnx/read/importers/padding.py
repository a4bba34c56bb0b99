"""Padding and cropping."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

from lissom import ops
from lissom.formats.onnx.read.registry import importer
from lissom.graph import Value, build, structure
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import I64
from lissom.ir.padding import Padding, Widths, no_widths, padding_mode

Mode: TypeAlias = Literal["constant", "reflect", "edge", "wrap"]


@importer("Pad", since=2)
def pad_2(x: Value, *, pads: Sequence[int], mode: Mode = "constant", value: float = 0.0) -> Value:
    return pad(x, x.graph.constant(pads, I64), x.graph.constant(value).cast(x.dtype), None, mode=mode)


@importer("Pad", since=11)
def pad(x: Value, pads: Value, value: Value | None, axes: Value | None, *, mode: Mode = "constant") -> Value:
    widths = _widths(x, structure.measure_signed(pads), structure.ints_of(axes) if axes else range(x.rank))
    if mode != "constant":
        return build.pad(x, widths, padding_mode(mode))
    if value is None or value.type.size == 0:
        value = x.graph.constant("" if x.dtype.hasobject else 0, x.dtype)
    return _filled(x, widths, value)


@importer("CenterCropPad")
def center_crop_pad(x: Value, shape: Value, *, axes: Sequence[int] | None = None) -> Value:
    along, sizes = x.axes(range(x.rank) if axes is None else axes), structure.measure(shape)
    x.graph.checks.require(len(sizes) == len(along), f"{len(sizes)} sizes for {len(along)} axes")
    growth = [size - x.shape[axis] for axis, size in zip(along, sizes, strict=True)]
    before = [dims.maximum(cells, 0) // 2 - dims.maximum(-cells, 0) // 2 for cells in growth]
    return build.pad(x, _widths(x, [*before, *(a - b for a, b in zip(growth, before, strict=True))], along))


def _filled(x: Value, widths: Widths, value: Value) -> Value:
    """Pad, then crop: a negative width may eat into the other side's padding."""
    added = tuple((dims.maximum(before, 0), dims.maximum(after, 0)) for before, after in widths)
    if value.scalar is not None:
        x = build.pad(x, added, value=value.scalar)
    elif added != no_widths(x.rank):
        x = x.graph.add(ops.Pad(Padding(added)), x, value.reshape([1] * x.rank))
    for axis, ((before, after), (front, back)) in enumerate(zip(widths, added, strict=True)):
        x = x.narrow(axis, front - before, x.shape[axis] + before - front + after - back)
    return x


def _widths(x: Value, pads: Sequence[Dim], axes: Iterable[int]) -> Widths:
    along = x.axes(axes)
    x.graph.checks.require(
        len(pads) == 2 * len(set(along)) == 2 * len(along), f"{len(pads)} pads for the axes {list(along)}"
    )
    widths = list(no_widths(x.rank))
    for position, axis in enumerate(along):
        widths[axis] = (pads[position], pads[position + len(along)])
    return tuple(widths)
