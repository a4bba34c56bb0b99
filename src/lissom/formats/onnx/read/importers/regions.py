"""Operators that read an image where a grid, a box or an offset points."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Literal, TypeAlias

import numpy as np

from lissom import ops
from lissom.formats.onnx.read.importers.arithmetic import widened
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.graph.structure import dims_of, measure
from lissom.ir import dtypes
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, F64, I64
from lissom.ir.types import replace_at
from lissom.lowerings import sampling
from lissom.lowerings.sampling import Interpolation, Tap

GridPadding: TypeAlias = Literal["zeros", "border", "reflection"]

_INTERPOLATIONS: dict[str, Interpolation] = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "cubic": "cubic",
    "bicubic": "cubic",
}


@importer("GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    node: Context,
    align_corners: bool = False,
    mode: Literal["nearest", "linear", "bilinear", "cubic", "bicubic"] = "linear",
    padding_mode: GridPadding = "zeros",
) -> Value:
    node.require(x.rank == grid.rank > 2, f"a grid {grid.type} does not fit {x.type}")
    node.graph.checks.equal(grid.shape[0], x.shape[0], "there are {} grids for {} images")
    coordinates = build.unstack(_wide(grid), -1, x.rank - 2)[::-1]
    axes = [
        _grid_taps(coordinate, length, _INTERPOLATIONS[mode], padding_mode, align_corners)
        for coordinate, length in zip(coordinates, x.shape[2:], strict=True)
    ]
    samples = sampling.sample(_wide(x).move_axis(1, -1), build.iota(coordinates[0], 0), axes)
    return samples.move_axis(-1, 1).cast(x.dtype)


def _grid_taps(coordinate: Value, length: Dim, mode: Interpolation, padding: GridPadding, aligned: bool) -> list[Tap]:
    def inside(position: Value) -> Value:
        if padding == "reflection":
            return sampling.mirror(position, length, 0 if aligned else 0.5)
        return sampling.clamp(position, length) if padding == "border" else position

    position = (coordinate + 1) / 2 * (length - 1) if aligned else ((coordinate + 1) * length - 1) / 2
    if mode == "cubic":
        return [Tap(inside(at), weight) for at, weight in sampling.taps(position, mode)]
    return sampling.taps(inside(position), mode)


@importer("AffineGrid")
def affine_grid(theta: Value, size: Value, *, node: Context, align_corners: bool = False) -> Value:
    space, matrices = dims_of(size)[2:], _wide(theta)
    node.require(theta.rank == 3 and len(space) in (2, 3), f"{theta.type} cannot map a grid of size {list(space)}")
    node.graph.checks.equal(theta.shape[1], len(space), "the matrices have {} rows for {} axes")
    *columns, grid = (
        column.reshape((theta.shape[0], *[1] * len(space), len(space)))
        for column in build.unstack(matrices, 2, len(space) + 1)
    )
    for axis, (length, column) in enumerate(zip(space, columns[::-1], strict=True)):
        cells = build.arange(node.graph, length, matrices.dtype)
        gaps = pointwise("max", node.graph.sizes([length - 1], cells.dtype), 1)
        positions = (cells * 2 / gaps if align_corners else (cells * 2 + 1) / length) - 1
        grid = grid + column * positions.reshape(replace_at([1] * (len(space) + 1), axis, length))
    return grid.cast(theta.dtype)


@importer("RoiAlign")
def roi_align(
    x: Value,
    boxes: Value,
    images: Value,
    *,
    node: Context,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] | None = None,
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    node.require(x.rank == 4 and boxes.rank == 2, f"boxes {boxes.type} do not fit an image {x.type}")
    centred = coordinate_transformation_mode == "half_pixel" if coordinate_transformation_mode else node.opset >= 16
    # Samples are laid out as [box, row of bins, column of bins, row in a bin, column in a bin].
    per_box = (boxes.shape[0], 1, 1, 1, 1)
    edges = build.unstack(_wide(boxes) * spatial_scale - (0.5 if centred else 0), 1, 4)
    left, top, right, bottom = (edge.reshape(per_box) for edge in edges)
    axes, counts, taken = [], [], []
    for axis, (start, end, bins) in enumerate([(top, bottom, output_height), (left, right, output_width)]):
        size, length = (end - start if centred else pointwise("max", end - start, 1)) / bins, x.shape[2 + axis]
        fixed = node.graph.constant(sampling_ratio, size.dtype)
        count = fixed if sampling_ratio > 0 else pointwise("ceil", size)
        step = _index(size, 3 + axis, _largest(count))
        position = start + _index(size, 1 + axis, bins) * size + (step + 0.5) * size / count
        near = (position >= -1) & (position <= length) & (step < count)
        taps = sampling.taps(sampling.clamp(position, length), "linear")
        axes.append([Tap(at, build.where(near, weight, 0)) for at, weight in taps])
        counts.append(count)
        taken.append(step < count)
    image, batch = _wide(x).move_axis(1, -1), images.reshape(per_box)
    samples = (pointwise("max", counts[0], 0) * pointwise("max", counts[1], 0)).with_rank(5).unsqueeze(-1)
    if mode == "avg":
        pooled = build.reduce("sum", sampling.sample(image, batch, axes), [3, 4]) / pointwise("max", samples, 1)
    else:
        best = reduce(partial(pointwise, "max"), sampling.contributions(image, batch, axes))
        best = build.where((taken[0] & taken[1]).unsqueeze(-1), best, -np.inf)
        pooled = build.where(samples > 0, build.reduce("max", best, [3, 4]), 0)
    return pooled.squeeze(3, 4).move_axis(-1, 1).cast(x.dtype)


@importer("MaxRoiPool")
def max_roi_pool(
    x: Value, boxes: Value, *, node: Context, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Value:
    node.require((x.rank, boxes.rank, len(pooled_shape)) == (4, 2, 2), f"boxes {boxes.type} do not fit {x.type}")
    images, *edges = (column.reshape((boxes.shape[0], 1, 1, 1, 1)) for column in build.unstack(_wide(boxes), 1, 5))
    left, top, right, bottom = (pointwise("trunc", e * spatial_scale + pointwise("sign", e) * 0.5) for e in edges)
    indices, filled = [], []
    for axis, (start, end, bins) in enumerate(zip((top, left), (bottom, right), pooled_shape, strict=True)):
        size, length = pointwise("max", end - start + 1, 1) / bins, x.shape[2 + axis]
        first = pointwise("clip", start + pointwise("floor", _index(size, 1 + axis, bins) * size), 0, length)
        stop = pointwise("clip", start + pointwise("ceil", (_index(size, 1 + axis, bins) + 1) * size), 0, length)
        # A bin smaller than the largest repeats its last cell, which changes no maximum.
        cells = pointwise("min", first + _index(size, 3 + axis, _largest(stop - first)), stop - 1)
        indices.append(cells.cast(I64))
        filled.append(first < stop)
    pixels = node.graph.add(ops.Gather(0), x.move_axis(1, -1), images.cast(I64), *indices)
    pooled = build.where((filled[0] & filled[1]).unsqueeze(-1), build.reduce("max", pixels, [3, 4]), 0)
    return pooled.squeeze(3, 4).move_axis(-1, 1)


def _index(like: Value, axis: int, count: Dim) -> Value:
    return build.arange(like.graph, count, like.dtype).reshape(replace_at([1] * like.rank, axis, count))


def _largest(counts: Value) -> Dim:
    return measure(pointwise("max", build.reduce("max", counts, range(counts.rank)), 1).cast(I64))[0]


def _wide(x: Value) -> Value:
    return widened(x) if dtypes.is_float(x.dtype) else x.cast(F32 if x.dtype.itemsize < 4 else F64)
