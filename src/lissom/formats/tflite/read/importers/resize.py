"""Resizing images."""

from __future__ import annotations

from collections.abc import Iterator

from lissom import ops
from lissom.formats.tflite.read import operands
from lissom.formats.tflite.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, I64

# Up to this whole factor, positions in float32 find the right cells.
_LARGEST_SAFE_FACTOR = 40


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
def resize_nearest(
    x: Value, size: Value, *, node: Context, align_corners: bool = False, half_pixel_centers: bool = False
) -> Value:
    """A nearest resize with LiteRT's float32 positions, which may fall just short of the exact cell."""
    half, corners = int(half_pixel_centers), int(align_corners)
    samplings, picks, strays = [], {}, False
    for axis, length, step, divisor in scales(x, size, align_corners):
        samplings.append(ops.Sampling(axis, length, 2 * step, step * half + divisor * corners, 2 * divisor))
        cells, above, below = build.arange(x.graph, length), x.graph.sizes([step]), x.graph.sizes([divisor])
        positions = (cells.cast(F32) + 0.5 * half) * (above.cast(F32) / below.cast(F32))
        picks[axis] = ((2 * positions).cast(I64) + corners) / 2
        errors = (picks[axis] - ((2 * cells + half) * above + corners * below) / (2 * below)).constant
        strays |= not _is_whole_ratio(step, divisor) if errors is None else bool(errors.any())
    # For bytes, LiteRT's default kernel counts in integers. Quantised tensors keep to its reference kernel.
    in_integers = x.dtype.itemsize == 1 and not (half or corners or node.scope.exact or node.input(0).quantization)
    if in_integers or not strays:
        return x.graph.add(ops.Resize("nearest", tuple(samplings)), x)
    for axis, cells in picks.items():
        x = build.gather(x, pointwise("min", cells, x.shape[axis] - 1), axis)
    return x


def _is_whole_ratio(a: Dim, b: Dim) -> bool:
    return any(a * factor == b or a == b * factor for factor in range(1, _LARGEST_SAFE_FACTOR + 1))


def scales(x: Value, size: Value, align_corners: bool) -> Iterator[tuple[int, Dim, Dim, Dim]]:
    """Each spatial axis with its new length, and the fraction of an input cell that lies between two outputs."""
    x.graph.checks.require(x.rank == 4, f"an image of rank 4 is needed, not {x.type}")
    for axis, new in enumerate(operands.sizes(size, 2), 1):
        if align_corners and new != 1:
            yield axis, new, x.shape[axis] - 1, dims.maximum(new - 1, 1)
        else:
            yield axis, new, x.shape[axis], new
