"""GridSample. Taps are worked out for a vector of points at once, and then serve every channel.

Where a pixel's channels are neighbours, each point blends whole pixels. Where channels are planes, a block of points
reads one plane after another, unless there are so many points that transposing the image first pays.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from lissom.codegen import Flag, Index, Span, Target, Val, maths
from lissom.codegen.lanes import joined, reinterpreted
from lissom.codegen.target import CACHE_LINE
from lissom.ir import dims
from lissom.ir.dtypes import I32, I64, U8, DType
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import dense
from lissom.kernels.sampling.pixels import Blender, Block, in_vectors, turns
from lissom.ops import GridSample
from lissom.ops.taps import TAPS, Tap, corners

# The cycles to transpose an element that stays in the cache, and to find the taps of one point on one axis.
TRANSPOSING, TAP_CYCLES = 0.8, 1.5
# A grid mostly moves down the image, so the line this many rows below a point is soon needed.
ROWS_AHEAD = 16


def grid_sample(ctx: KernelContext, op: GridSample, sink: Sink, x: View, grid: View) -> None:
    detail = sink.describe(f"{op.interpolation} {dims.show(x.shape)} -> {dims.show(sink.shape)}")
    if not op.channels_last:
        sink, x, grid = sink.map(lambda view: view.move_axis(1, -1)), x.move_axis(1, -1), grid.move_axis(1, -1)
    sink, (grid,) = sink.collapse(grid, start=1, stop=grid.rank - 1)
    if not x.has_dense_rows and _pays_to_transpose(ctx, op, sink, x):
        x = dense(ctx, x)
    write = _in_pixels if x.strides[-1] == 1 else _in_planes
    ctx.launch("grid sample", detail, 2 * sink.out.size * _corners(op, x), write, op, sink, x, grid)


def _corners(op: GridSample, x: View) -> int:
    return int(TAPS[op.interpolation] ** (x.rank - 2))


def _pays_to_transpose(ctx: KernelContext, op: GridSample, sink: Sink, x: View) -> bool:
    saved = ctx.nominal(dims.product(sink.shape[:-1])) * (_plane_cycles(ctx, op, x) - _pixel_cycles(ctx, op, sink, x))
    is_cached = ctx.nominal(x.type.nbytes) <= 2 * ctx.target.l2_bytes
    return saved > ctx.nominal(x.size) * TRANSPOSING * (1 if is_cached else 2)


def _pixel_cycles(ctx: KernelContext, op: GridSample, sink: Sink, x: View) -> float:
    channels = ctx.nominal(x.shape[-1])
    vectors = math.ceil(channels / ctx.target.lanes_of(x.dtype))
    storing = vectors * sink.cycles + (0 if sink.out.has_dense_rows else channels * TRANSPOSING)
    return _corners(op, x) * (1.5 + vectors) + storing + TAP_CYCLES * (x.rank - 2)


def _plane_cycles(ctx: KernelContext, op: GridSample, x: View) -> float:
    runs = _corners(op, x) / TAPS[op.interpolation]
    loading = 0.5 if _gathers(ctx.target, x.dtype, TAPS[op.interpolation]) else 1.4
    return ctx.nominal(x.shape[-1]) * (runs * loading + _corners(op, x) / 8) + TAP_CYCLES * (x.rank - 2)


def _gathers(target: Target, dtype: DType, run: int) -> bool:
    """Whether to load runs of cells with gather instructions."""
    return target.arch.has_fast_gathers and run * dtype.itemsize <= I64.itemsize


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
    images = k.tensor(x, dims.minimum(x.size, sink.out.size * _corners(op, x)))
    blender = Blender(k, x.dtype, channels, _corners(op, x))
    out = (sink.map(lambda view: view.move_axis(-1, -2)) if block else sink).open(k)
    for outer, first, count in _blocks(ctx, k, sink, most, _pixel_cycles(ctx, op, sink, x)):
        for points in k.spans(count, lanes=lanes):
            blender.aim(0, images[outer[0]], _taps(k, op, x, k.tensor(grid)[outer], points.at(first + points.start)))
            for point in k.loop(points.count):
                number = points.start + point
                blender.blend(0, point, block.pixels[number] if block else out[*outer, first + number])
        if block:
            block.flush(count, out[outer].__getitem__, first)


def _in_planes(ctx: KernelContext, k: Kernel, op: GridSample, sink: Sink, x: View, grid: View) -> None:
    (*size, channels), lanes, count = x.shape[1:], k.target.lanes_of(x.dtype), _corners(op, x)
    # With few channels the table should stay in the nearest cache. With many, each plane should be fetched seldom.
    room = ctx.target.l1_bytes // 4 if ctx.nominal(channels) <= 4 else ctx.target.l2_bytes // 8
    most = max(room // ((count * x.dtype.itemsize + I64.itemsize) * lanes), 1) * lanes
    patches = _Patches(k, x.dtype, k.sizes(size), TAPS[op.interpolation], most)
    planes = k.tensor(x.move_axis(-1, 1), dims.minimum(x.size, sink.out.size * count))
    out = sink.map(lambda view: view.move_axis(-1, -2)).open(k)
    pace = _prefetch_pace(ctx, x, min(ctx.nominal(sink.shape[-2]), most), count // patches.side)
    has_runs = x.strides[-2] == 1 and patches.lengths[-1] >= patches.side
    for outer, first, length in _blocks(ctx, k, sink, most, _plane_cycles(ctx, op, x)):
        for points in k.spans(length, lanes=lanes):
            axes = _taps(k, op, x, k.tensor(grid)[outer], points.at(first + points.start))
            patches.aim(points.start, planes.strides[2:], axes)
        for run in _runs(k, has_runs, patches.side):
            for channel in k.loop(k.size(channels)):
                plane, following, row = planes[outer[0], channel], planes[outer[0], channel + 1], out[*outer, channel]
                for points in k.spans(length, lanes=lanes):
                    if not pace:
                        (plane.base + plane.strides[-2:][0] * ROWS_AHEAD + patches.offsets[points.start]).prefetch()
                    for line in range(pace):
                        (following.base.of(U8) + (points.start // lanes * pace + line) * CACHE_LINE).prefetch()
                    row.store(points.at(first + points.start), patches.sample(points.start, plane, run))


def _runs(k: Kernel, has_runs: Flag, side: int) -> Iterator[int]:
    """The cells to load at once: a row of a patch if they are neighbours and the image is that wide, or else one."""
    if not isinstance(has_runs, Val) or side == 1:
        yield side if has_runs is True else 1
        return
    for condition, run in ((has_runs, side), (~has_runs, 1)):
        with k.when(condition):
            yield run


def _prefetch_pace(ctx: KernelContext, x: View, points: int, runs: int) -> int:
    """The lines of the next plane to fetch for each vector of points: none, unless they will read most of it."""
    lines = ctx.nominal(dims.product(x.shape[1:-1])) * x.dtype.itemsize / CACHE_LINE
    is_read = x.strides[-2] == 1 and lines <= points * min(runs, 2) / 2
    return math.ceil(lines / math.ceil(points / ctx.target.lanes_of(x.dtype))) if is_read else 0


class _Patches:
    """For each point of a block, the square of cells that holds its taps: one offset, and a weight for each cell."""

    def __init__(self, k: Kernel, dtype: DType, lengths: Sequence[Index], side: int, points: int) -> None:
        self.k, self.lengths, self.side, self.lanes = k, lengths, side, k.target.lanes_of(dtype)
        self.cells: int = side ** len(lengths)
        self.offsets, self.weights = k.scratch(I64, points), k.scratch(dtype, points * self.cells)

    def aim(self, point: Index, strides: Sequence[Index], axes: Sequence[Sequence[Tap]]) -> None:
        """Record the patches of a vector of points, from their confined taps."""
        patch = [self._successive(*axis) for axis in zip(axes, self.lengths, strict=True)]
        start = reduce(operator.add, (axis[0].cell.to(I64) * step for axis, step in zip(patch, strides, strict=True)))
        self.offsets.store(Span.whole(point, self.lanes), start)
        for cell, (_, weight) in enumerate(corners(patch)):
            self.weights.store(self._weights_of(point, cell), weight.to(self.weights.dtype))

    def sample(self, point: Index, plane: Strided, run: int) -> Val:
        """The samples of one plane at a vector of points."""
        k, lanes, dtype = self.k, self.lanes, plane.base.dtype
        total, gathers = k.variable(k.constant(0, dtype, lanes)), _gathers(k.target, dtype, run)
        starts = [self.offsets.vector(point, lanes)] if gathers else [self.offsets[point + n] for n in range(lanes)]
        for number in turns(k, self.cells // run):
            within = zip(k.unravel(number * run, [self.side] * len(self.lengths)), self.lengths, strict=True)
            base = plane[[k.minimum(index, length - 1) for index, length in within]].base
            if gathers:
                runs = reinterpreted(base.gather(starts[0], np.dtype(f"i{run * dtype.itemsize}")), dtype)
            else:
                runs = joined([base.vector(start, run) for start in starts])
            for n in range(run):
                cell = runs.shuffle(list(range(n, run * lanes, run)))
                weight = self.weights.load(self._weights_of(point, number * run + n))
                # A cell that does not count may hold a NaN.
                total.add_product(k.select(weight.equals(0), 0, cell), weight)
        return total.value

    def _weights_of(self, point: Index, cell: Index) -> Span:
        return Span.whole(point * self.cells + cell * self.lanes, self.lanes)

    def _successive(self, axis: Sequence[Tap], length: Index) -> list[Tap]:
        """Equivalent taps on successive cells, as integers. They end within the axis, unless that is too short."""
        k, taps = self.k, [Tap(cell.to(I32), weight) for cell, weight in axis]
        if self.side == 1:
            return taps
        last = k.lift(k.maximum(length - self.side, 0)).to(I32)
        start = reduce(maths.at_most, (k.select(weight.equals(0), last, cell) for cell, weight in taps), last)
        return [
            Tap(at, reduce(operator.add, (k.select(cell.equals(at), weight, 0) for cell, weight in taps)))
            for at in (start + n for n in range(self.side))
        ]
