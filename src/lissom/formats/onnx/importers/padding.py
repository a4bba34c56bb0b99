"""Padding and cropping."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias

from lissom.formats.onnx.registry import importer
from lissom.graph import Value, build, pointwise, structure
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.padding import PaddingMode, Widths, no_widths, padding_mode

Mode: TypeAlias = Literal["constant", "reflect", "edge", "wrap"]


@importer("Pad", since=2)
def pad_2(x: Value, *, pads: Sequence[int], mode: Mode = "constant", value: float = 0.0) -> Value:
    return build.pad(x, _widths(x, pads, range(x.rank)), padding_mode(mode), value)


@importer("Pad", since=11)
def pad(x: Value, pads: Value, value: Value | None, axes: Value | None, *, mode: Mode = "constant") -> Value:
    structure.pin(*filter(None, [axes]), *filter(structure.is_input, [pads]))
    widths = _widths(x, _signed_sizes(pads), structure.ints_of(axes) if axes else range(x.rank))
    if mode != "constant" or value is None or value.type.size == 0:
        nothing: Any = "" if x.dtype.hasobject else 0
        return build.pad(x, widths, padding_mode(mode), nothing)
    if value.scalar is not None:
        return build.pad(x, widths, PaddingMode.CONSTANT, value.scalar)
    is_inside = build.pad(x.graph.constant(True).expand(x.shape), widths)
    return build.where(is_inside, build.pad(x, widths), value.reshape(()))


@importer("CenterCropPad")
def center_crop_pad(x: Value, shape: Value, *, axes: Sequence[int] | None = None) -> Value:
    along, sizes = x.axes(range(x.rank) if axes is None else axes), structure.shape_from(shape)
    x.graph.checks.require(len(sizes) == len(along), f"{len(sizes)} sizes for {len(along)} axes")
    growth = [size - x.shape[axis] for axis, size in zip(along, sizes, strict=True)]
    before = [dims.maximum(cells, 0) // 2 - dims.maximum(-cells, 0) // 2 for cells in growth]
    return build.pad(x, _widths(x, [*before, *(a - b for a, b in zip(growth, before, strict=True))], along))


def _signed_sizes(pads: Value) -> Sequence[Dim]:
    """A symbol is never negative, so a pad that is data is the difference of two."""

    def signed(part: Value) -> Dim:
        if structure.is_known(part):
            return structure.dims_of(part)[0]
        return structure.measure(pointwise("relu", part))[0] - structure.measure(pointwise("relu", -part))[0]

    return [signed(part) for part in structure.elements_of(pads)]


def _widths(x: Value, pads: Sequence[Dim], axes: Iterable[int]) -> Widths:
    along = x.axes(axes)
    x.graph.checks.require(
        len(pads) == 2 * len(set(along)) == 2 * len(along), f"{len(pads)} pads for the axes {list(along)}"
    )
    widths = list(no_widths(x.rank))
    for position, axis in enumerate(along):
        widths[axis] = (pads[position], pads[position + len(along)])
    return tuple(widths)
