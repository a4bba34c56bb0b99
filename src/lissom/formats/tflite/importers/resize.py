"""Resizing images."""

from __future__ import annotations

from collections.abc import Iterator

from lissom import ops
from lissom.formats.tflite import operands
from lissom.formats.tflite.registry import Context, importer
from lissom.graph import Value
from lissom.ir import dims
from lissom.ir.dims import Dim


@importer("RESIZE_BILINEAR")
def resize_bilinear(
    x: Value, size: Value, *, node: Context, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    node.require(not (align_corners and half_pixel_centers), "align_corners excludes half_pixel_centers")
    samplings = (
        ops.Sampling(axis, length, 2 * step, step - divisor, 2 * divisor)
        if half_pixel_centers
        else ops.Sampling(axis, length, step, 0, divisor)
        for axis, length, step, divisor in scales(x, size, align_corners)
    )
    return node.graph.add(ops.Resize("linear", tuple(samplings)), x)


@importer("RESIZE_NEAREST_NEIGHBOR", stored=True)
def resize_nearest(x: Value, size: Value, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Value:
    samplings = (
        ops.Sampling(axis, length, 2 * step, step * half_pixel_centers + divisor * align_corners, 2 * divisor)
        for axis, length, step, divisor in scales(x, size, align_corners)
    )
    return x.graph.add(ops.Resize("nearest", tuple(samplings)), x)


def scales(x: Value, size: Value, align_corners: bool) -> Iterator[tuple[int, Dim, Dim, Dim]]:
    """Each spatial axis with its new length, and the fraction of an input cell that lies between two outputs."""
    x.graph.checks.require(x.rank == 4, f"an image of rank 4 is needed, not {x.type}")
    for axis, new in enumerate(operands.sizes(size, 2), 1):
        if align_corners and new != 1:
            yield axis, new, x.shape[axis] - 1, dims.maximum(new - 1, 1)
        else:
            yield axis, new, x.shape[axis], new
