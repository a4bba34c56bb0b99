"""Operators that read an image where a grid, a box or an offset points."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from lissom import ops
from lissom.formats.onnx.read.importers.arithmetic import widened
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.graph.structure import measure
from lissom.ir import dtypes
from lissom.ir.dtypes import F32, F64, I64
from lissom.ir.types import replace_at
from lissom.ops.sampling import GridPadding
from lissom.ops.taps import Interpolation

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
    op = ops.GridSample(_INTERPOLATIONS[mode], padding_mode, align_corners, channels_last=False)
    return node.graph.add(op, _wide(x), _wide(grid).move_axis(-1, 1)).cast(x.dtype)


@importer("AffineGrid")
def affine_grid(theta: Value, size: Value, *, node: Context, align_corners: bool = False) -> Value:
    space, matrices = measure(size)[2:], _wide(theta)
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
    op = ops.RoiAlign(
        (output_height, output_width),
        spatial_scale,
        "mean" if mode == "avg" else "max",
        max(sampling_ratio, 0),
        centred,
        channels_last=False,
    )
    return node.graph.add(op, _wide(x), _wide(boxes), images.reshape(boxes.shape[:1])).cast(x.dtype)


@importer("MaxRoiPool")
def max_roi_pool(
    x: Value, boxes: Value, *, node: Context, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Value:
    node.require((x.rank, boxes.rank, len(pooled_shape)) == (4, 2, 2), f"boxes {boxes.type} do not fit {x.type}")
    node.graph.checks.equal(boxes.shape[1], 5, "a box has {} numbers, not {}")
    op = ops.RoiPool(tuple(pooled_shape), spatial_scale, channels_last=False)
    images = boxes.narrow(1, 0, 1).squeeze(1).cast(I64)
    return node.graph.add(op, _wide(x), _wide(boxes).narrow(1, 1, 4), images).cast(x.dtype)


def _wide(x: Value) -> Value:
    return widened(x) if dtypes.is_float(x.dtype) else x.cast(F32 if x.dtype.itemsize < 4 else F64)
