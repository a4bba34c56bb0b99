"""GridSample. Taps are worked out for a vector of points at once, and then serve every channel.

Where a pixel's channels are neighbours, each point blends whole pixels. Where channels are planes, a block of points
reads one plane after another, unless there are so many points that transposing the image first pays.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from functools import reduce

from lissom.codegen import Index, Pointer, Span, Val, maths
from lissom.codegen.lanes import joined
from lissom.codegen.target import CACHE_LINE
from lissom.ir import dims
from lissom.ir.dtypes import I32, I64
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import dense
from lissom.kernels.sampling.pixels import Blender, Block, in_vectors, turns
from lissom.ops import GridSample
from lissom.ops.taps import TAPS, Tap, corners

# The cycles for each element that is transposed by way of memory, and for the taps of one point on one axis.
TRANSPOSING, TAP_CYCLES = 0.8, 1.5


def grid_sample(ctx: KernelContext, op: GridSample, sink: Sink, x: View, grid: View) -> None:
    detail = sink.describe(f"{op.interpolation} {dims.show(x.shape)} -> {dims.show(sink.shape)}")
    if not op.channels_last:
        sink, x, grid = sink.map(lambda view: view.move_axis(1, -1)), x.move_axis(1, -1), grid.move_axis(1, -1)
    sink, (grid,) = sink.collapse(grid, start=1, stop=grid.rank - 1)
    points, pixels = (ctx.nominal(dims.product(shape[1:-1])) for shape in (sink.shape, x.shape))
    by_pixels = points * _pixel_cycles(ctx, op, sink, x) + pixels * ctx.nominal(x.shape[-1]) * TRANSPOSING
    if not x.has_dense_rows and by_pixels < points * _plane_cycles(ctx, op, x):
        x = dense(ctx, x)
    write = _in_pixels if x.strides[-1] == 1 else _in_planes
    ctx.launch("grid sample", detail, 2 * sink.out.size * _corners(op, x), write, op, sink, x, grid)


def _corners(op: GridSample, x: View) -> int:
    return int(TAPS[op.interpolation] ** (x.rank - 2))


def _pixel_cycles(ctx: KernelContext, op: GridSample, sink: Sink, x: View) -> float:
    channels = ctx.nominal(x.shape[-1])
    vectors = math.ceil(channels / ctx.target.lanes_of(x.dtype))
    storing = vectors * sink.cycles + (0 if sink.out.has_dense_rows else channels * TRANSPOSING)
    return _corners(op, x) * (1.5 + vectors) + storing + TAP_CYCLES * (x.rank - 2)


def _plane_cycles(ctx: KernelContext, op: GridSample, x: View) -> float:
    runs = _corners(op, x) / TAPS[op.interpolation]
    return ctx.nominal(x.shape[-1]) * (runs + _corners(op, x) / 8) + TAP_CYCLES * (x.rank - 2)


def _blocks(
    ctx: KernelContext, k: Kernel, sink: Sink, most: int, cycles_each: float
) -> Iterator[tuple[tuple[Index, ...], Index, Index]]:
    """Share the points out in blocks of up to `most`. Give each block's outer indices, its start and its length."""
    *outer, length, _ = sink.shape
    unit = 4 * ctx.target.lanes
    share = unit * ctx.chunk(dims.ceildiv(length, unit), unit * cycles_each, ctx.nominal(dims.product(outer)))
    each = dims.minimum(share, most)
    cycles = min(ctx.nominal(each), ctx.nominal(length)) * cycles_each
    for *indices, part in ctx.nest(k, (*outer, dims.ceildiv(length, each)), cycles):
        yield tuple(indices), *k.share(part, each, length)


def _taps(k: Kernel, op: GridSample, x: View, grid: Strided, points: Span) -> list[list[Tap]]:
    """The taps on each axis, for some points of a grid [points, coordinates]."""
    rank, (stride, step) = x.rank - 2, grid.strides
    if points.is_whole and rank == 2 and isinstance(stride, int) and isinstance(step, int) and (stride, step) == (2, 1):
        pairs = grid.base.vector(points.start * 2, 2 * points.lanes)
        coordinates = [pairs.shuffle(list(range(axis, 2 * points.lanes, 2))) for axis in range(2)]
    else:
        coordinates = [(grid.base + axis * step).load(points, stride) for axis in range(rank)]
    lengths = (k.lift(length).to(grid.base.dtype) for length in k.sizes(x.shape[1:-1]))
    return [op.taps(in_vectors, *axis) for axis in zip(coordinates[::-1], lengths, strict=True)]


def _in_pixels(ctx: KernelContext, k: Kernel, op: GridSample, sink: Sink, x: View, grid: View) -> None:
    channels, lanes = x.shape[-1], k.target.lanes_of(x.dtype)
    most = max(ctx.target.l2_bytes // 16 // (ctx.nominal(channels) * x.dtype.itemsize * lanes), 4) * lanes
    block = None if sink.out.has_dense_rows else Block(k, x.dtype, most, channels)
    images, blender = k.tensor(x, dims.minimum(x.size, sink.out.size * _corners(op, x))), Blender(k, x.dtype, channels)
    out = (sink.map(lambda view: view.move_axis(-1, -2)) if block else sink).open(k)
    for outer, first, count in _blocks(ctx, k, sink, most, _pixel_cycles(ctx, op, sink, x)):
        for points in k.spans(count, lanes=lanes):
            axes = _taps(k, op, x, k.tensor(grid)[outer], points.at(first + points.start))
            blender.blend(
                images[outer[0]], axes, points, lambda n: block.pixels[n] if block else out[*outer, first + n]
            )
        if block:
            block.flush(count, out[outer].__getitem__, first)


def _in_planes(ctx: KernelContext, k: Kernel, op: GridSample, sink: Sink, x: View, grid: View) -> None:
    """Each point reads a patch of neighbouring cells, so a table needs one offset for it, and a row is one load."""
    (*size, channels), width, count = x.shape[1:], TAPS[op.interpolation], _corners(op, x)
    lanes, itemsize = k.target.lanes_of(x.dtype), x.dtype.itemsize
    # With few channels the table should stay in the nearest cache. With many, each plane should be fetched seldom.
    room = ctx.target.l1_bytes // 4 if ctx.nominal(channels) <= 4 else ctx.target.l2_bytes // 8
    most = max(room // ((count * itemsize + I64.itemsize) * lanes), 1) * lanes
    offsets, weights = k.scratch(I64, most), k.scratch(x.dtype, most * count)
    planes = k.tensor(x.move_axis(-1, 1), dims.minimum(x.size, sink.out.size * count))
    out, lengths, strides = sink.map(lambda view: view.move_axis(-1, -2)).open(k), k.sizes(size), planes.strides[2:]
    pace = _prefetch_pace(ctx, x, min(ctx.nominal(sink.shape[-2]), most), count // width)
    for outer, first, length in _blocks(ctx, k, sink, most, _plane_cycles(ctx, op, x)):
        for points in k.spans(length, lanes=lanes):
            axes = _taps(k, op, x, k.tensor(grid)[outer], points.at(first + points.start))
            patch = [_neighbours(k, *axis) for axis in zip(axes, lengths, strict=True)]
            start = sum(axis[0].cell.to(I64) * stride for axis, stride in zip(patch, strides, strict=True))
            offsets.store(Span.whole(points.start, lanes), k.lift(start))
            for number, (_, weight) in enumerate(corners(patch)):
                weights.store(Span.whole(points.start * count + number * lanes, lanes), weight.to(x.dtype))
        has_runs = x.strides[-2] == 1 and lengths[-1] >= width
        for condition, run in ((has_runs, width), (~has_runs if isinstance(has_runs, Val) else not has_runs, 1)):
            for _, channel in ((_, c) for _ in k.provided(condition) for c in k.loop(k.size(channels))):
                plane, row = planes[outer[0], channel], out[*outer, channel]
                for points in k.spans(length, lanes=lanes):
                    for line in range(pace):
                        ahead = (points.start // lanes * pace + line) * (CACHE_LINE // itemsize)
                        (planes[outer[0], channel + 1].base + ahead).prefetch()
                    tables = offsets + points.start, weights + points.start * count
                    row.store(
                        points.at(first + points.start), _weighted_patches(k, plane, lengths, width, run, *tables)
                    )


def _prefetch_pace(ctx: KernelContext, x: View, points: int, runs: int) -> int:
    """The lines of the next plane to fetch for each vector of points: none, unless they will read most of it."""
    lines = ctx.nominal(dims.product(x.shape[1:-1])) * x.dtype.itemsize / CACHE_LINE
    is_read = x.strides[-2] == 1 and lines <= points * min(runs, 2) / 2
    return math.ceil(lines / math.ceil(points / ctx.target.lanes_of(x.dtype))) if is_read else 0


def _neighbours(k: Kernel, axis: Sequence[Tap], length: Index) -> list[Tap]:
    """Equivalent taps on successive cells, as integers. They end within the axis, unless that is too short."""
    cells = [tap.cell.to(I32) for tap in axis]
    if len(axis) == 1:
        return [Tap(cells[0], axis[0].weight)]
    last = k.lift(k.maximum(length - len(axis), 0)).to(I32)
    start = reduce(
        maths.at_most, (k.select(tap.weight.equals(0), last, cell) for cell, tap in zip(cells, axis, strict=True)), last
    )
    shares = (
        [k.select(cell.equals(start + n), tap.weight, 0) for cell, tap in zip(cells, axis, strict=True)]
        for n in range(len(axis))
    )
    return [Tap(start + n, reduce(operator.add, weights)) for n, weights in enumerate(shares)]


def _weighted_patches(
    k: Kernel, plane: Strided, lengths: Sequence[Index], width: int, run: int, offsets: Pointer, weights: Pointer
) -> Val:
    """A vector of samples, from patches that are `width` cells on each side, and are loaded `run` cells at a time."""
    lanes, sides = k.target.lanes_of(plane.base.dtype), [width] * len(lengths)
    total = k.variable(k.constant(0, plane.base.dtype, lanes))
    starts = [offsets[lane] for lane in range(lanes)]
    for number in turns(k, math.prod(sides) // run):
        within = [
            k.minimum(index, length - 1) for index, length in zip(k.unravel(number * run, sides), lengths, strict=True)
        ]
        cells = joined([plane[within].base.vector(start, run) for start in starts])
        for n in range(run):
            weight = weights.vector((number * run + n) * lanes, lanes)
            # A cell that does not count may hold a NaN.
            total.add_product(k.select(weight.equals(0), 0, cells.shuffle(list(range(n, run * lanes, run)))), weight)
    return total.value
