"""The sampling operators as gathers, for formats and versions that lack them. Lissom itself runs them as kernels."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from lissom import ops
from lissom.graph import Value, build, pointwise
from lissom.graph.structure import measure
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import I64
from lissom.ir.types import replace_at
from lissom.lowerings.gathers import cells_met
from lissom.ops.regions import Regional
from lissom.ops.taps import Tap, corners

SAMPLERS = ops.GridSample, ops.DeformConv, ops.RoiAlign, ops.RoiPool


def by_gathering(op: ops.Op, *operands: Value) -> Value:
    """The result of one of the SAMPLERS."""
    assert isinstance(op, SAMPLERS)
    if op.channels_last:
        moved = (x.move_axis(-1, 1) if x.rank == operands[0].rank else x for x in operands)
        return by_gathering(replace(op, channels_last=False), *moved).move_axis(1, -1)
    if isinstance(op, ops.GridSample):
        return _grid_sample(op, *operands)
    return _deform_conv(op, *operands) if isinstance(op, ops.DeformConv) else _pool_regions(op, *operands)


def _grid_sample(op: ops.GridSample, x: Value, grid: Value) -> Value:
    coordinates = build.unstack(grid.move_axis(1, -1), -1, x.rank - 2)[::-1]
    axes = [op.taps(pointwise, *axis) for axis in zip(coordinates, _lengths(x, grid), strict=True)]
    return reduce(operator.add, _products(x, build.iota(coordinates[0], 0), axes)).move_axis(-1, 1)


def _deform_conv(op: ops.DeformConv, x: Value, w: Value, offsets: Value, mask: Value | None = None) -> Value:
    window, (batch, channels, *size), space = op.window, x.shape, offsets.shape[2:]
    # Each group of channels that shares its offsets is sampled as an image of its own.
    rank, taps, images = window.rank, dims.product(window.kernel), batch * op.offset_groups
    shifts = build.unstack(offsets.reshape((images, *window.kernel, rank, *space)), 1 + rank, rank)
    geometry = zip(cells_met(x.graph, window, space), window.pads, shifts, _lengths(x, offsets), strict=True)
    axes = [
        op.taps(pointwise, (cells - before).cast(shift.dtype) + shift, length)
        for cells, (before, _), shift, length in geometry
    ]
    pixels = x.reshape((images, channels // op.offset_groups, *size))
    samples = reduce(operator.add, _products(pixels, build.iota(shifts[0], 0), axes))
    if mask:
        samples = samples * mask.reshape((*shifts[0].shape, 1))
    patches = samples.move_axis(-1, 1).reshape((batch, channels * taps, *space))
    mix = ops.Conv(ops.Window.plain([1] * rank), op.groups, channels_last=False)
    return x.graph.add(mix, patches, w.reshape((w.shape[0], w.shape[1] * taps, *[1] * rank)))


def _pool_regions(op: Regional, x: Value, boxes: Value, images: Value) -> Value:
    """Samples are laid out as [box, row of bins, column of bins, row in a bin, column in a bin].

    Every bin has room for as many as the largest.
    """

    def index(axis: int, count: Dim) -> Value:
        return build.arange(x.graph, count, boxes.dtype).reshape(replace_at([1] * 5, axis, count))

    per_box = (boxes.shape[0], 1, 1, 1, 1)
    edges = [edge.reshape(per_box) for edge in build.unstack(boxes, 1, 4)]
    axes, counts, taken = [], [], []
    for axis, length in enumerate(_lengths(x, boxes)):
        found = op.bin(pointwise, axis, edges[1 - axis], edges[3 - axis], index(1 + axis, op.bins[axis]), length)
        largest = pointwise("max", build.reduce("max", found.samples, range(5)), 1)
        step = index(3 + axis, measure(largest.cast(I64))[0])
        taken.append(step < found.samples)
        axes.append([Tap(cell, build.where(taken[-1], weight, 0)) for cell, weight in found.taps(step)])
        counts.append(pointwise("max", found.samples, 0))
    products, samples = _products(x, images.reshape(per_box), axes), (counts[0] * counts[1]).cast(x.dtype).unsqueeze(-1)
    if op.kind == "mean":
        pooled = build.reduce("sum", reduce(operator.add, products), [3, 4]) / pointwise("max", samples, 1)
    else:
        best = build.where((taken[0] & taken[1]).unsqueeze(-1), reduce(partial(pointwise, "max"), products), -np.inf)
        pooled = build.where(samples > 0, build.reduce("max", best, [3, 4]), 0)
    return pooled.squeeze(3, 4).move_axis(-1, 1)


def _lengths(x: Value, like: Value) -> list[Value]:
    return [x.graph.sizes([length], like.dtype) for length in x.shape[2:]]


def _products(x: Value, batch: Value, axes: Sequence[Sequence[Tap]]) -> Iterator[Value]:
    """What each combination of taps adds to the samples [..., channels]."""
    image = x.move_axis(1, -1)
    for cells, weight in corners([[Tap(cell.cast(I64), weight) for cell, weight in axis] for axis in axes]):
        factor = weight.cast(x.dtype).unsqueeze(-1)
        # A cell that does not count may hold a NaN.
        yield build.where(pointwise("equal", factor, 0), 0, x.graph.add(ops.Gather(0), image, batch, *cells) * factor)
