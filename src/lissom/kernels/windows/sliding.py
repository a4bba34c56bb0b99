"""Depthwise convolution and pooling of channels-last images: windows that keep channels apart.

A tile is a few neighbouring pixels of one vector of channels. Each input is loaded once for the tile, and goes to
every pixel whose window holds it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lissom.codegen import Flag, Index, Span, Val, Variable, maths
from lissom.codegen.target import CACHE_LINE
from lissom.ir import dims, dtypes
from lissom.ir.dims import Dim
from lissom.ir.padding import no_widths
from lissom.kernels.core import summation
from lissom.kernels.core.arithmetic import is_long
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import ABREAST, Sink, Writer, store_all
from lissom.kernels.core.view import View, stagger
from lissom.kernels.pointwise import dense, dense_rows
from lissom.kernels.products.tile import LATENCY
from lissom.kernels.windows.border import Image, Place
from lissom.ops import Conv, Pool, Window

# Wider kernels are looped over, since their weights would not stay in registers.
MOST_UNROLLED_TAPS = 7
# Threads share so small an image by its channels, as they do in the products around it.
FEW_PIXELS = 64

# Adds one input to one running result, given the tap's weights if there are any.
Combine = Callable[[Variable, Val, Val | None], None]


def depthwise(ctx: KernelContext, op: Conv, sink: Sink, x: View, w: View) -> None:
    if w.constant is not None:
        w = View.of(w.constant.astype(x.dtype, copy=False))
    weights = dense(ctx, w.transpose((w.rank - 1, *range(1, w.rank - 1), 0)))
    if (constant := weights.constant) is not None:
        padded = np.pad(constant, [(0, 0)] * (w.rank - 1) + [(0, stagger(weights.type))])
        weights = View.of(padded).narrow(-1, 0, w.shape[0])
    _Slide(op.window, sink, dense_rows(ctx, x), 0, _add_product, weights).launch(ctx, "depthwise")


def pool(ctx: KernelContext, op: Pool, sink: Sink, x: View) -> None:
    neutral, combine = (dtypes.limits(x.dtype)[0], _keep_larger) if op.kind == "max" else (0, _add)
    counted = (op.counted or no_widths(op.window.rank)) if op.kind == "mean" else None
    _Slide(op.window, sink, dense_rows(ctx, x), neutral, combine, counted=counted).launch(ctx, f"{op.kind} pool")


def _add_product(total: Variable, cell: Val, weight: Val | None) -> None:
    assert weight is not None
    total.add_product(cell, weight)


def _add(total: Variable, cell: Val, weight: Val | None) -> None:
    total.value += cell


def _keep_larger(total: Variable, cell: Val, weight: Val | None) -> None:
    total.value = maths.maximum(cell, total.value)


def _finish(pixel: Writer, first: Index, count: Index, channels: Dim, lanes: int) -> None:
    """Put a share of a pixel's plain results through the formula, where they lie."""
    k, wide = pixel.k, ABREAST * lanes
    abreast = count - count % wide
    for start in k.loop(abreast, step=wide):
        pixel.store(span := Span.whole(first + start, wide), pixel.out.load(span))
    for span in (s.at(first + abreast + s.start) for s in k.spans_of_share(count - abreast, channels, lanes)):
        pixel.store(span, pixel.out.load(span))


def _write(ctx: KernelContext, k: Kernel, slide: _Slide) -> None:
    slide.write(ctx, k)


@dataclass
class _Slide:
    window: Window
    sink: Sink
    x: View
    neutral: float
    combine: Combine
    # [1, *kernel, channels]
    weights: View | None = None
    # For a mean: the pads that count towards its divisor.
    counted: Sequence[tuple[Dim, Dim]] | None = None

    def launch(self, ctx: KernelContext, name: str) -> None:
        detail = f"{dims.show(self.x.shape[1:])} -> {dims.show(self.sink.shape[1:])} {self.window}"
        flops = self.sink.out.size * dims.product(self.window.kernel) * (2 if self.weights else 1)
        ctx.launch(name, self.sink.describe(detail), flops, _write, self)

    def write(self, ctx: KernelContext, k: Kernel) -> None:
        self.ctx, window, sink = ctx, self.window, self.sink
        *outer, width, channels = sink.shape
        taps = ctx.nominal(dims.product(window.kernel))
        last_taps = window.kernel[-1]
        self.unrolled = last_taps if isinstance(last_taps, int) and last_taps <= MOST_UNROLLED_TAPS else 1
        # Even with one pipe, fewer pixels would share too few of their inputs.
        widest = min(max(ctx.target.pipes, 2) * LATENCY, ctx.target.registers - self.unrolled - 2)
        pixels = math.ceil(width / math.ceil(width / widest)) if isinstance(width, int) else widest
        tiles = dims.ceildiv(width, pixels)
        tile_cycles = pixels * ctx.nominal(channels) / ctx.target.lanes * (taps / ctx.target.pipes + sink.cycles)
        # Rows are the tasks, unless there are too few.
        is_flat = ctx.nominal(dims.product(outer)) < 2 * ctx.threads
        # A tall window reads each row so often that a wide image had best go in strips, which stay in the cache.
        is_tall = window.rank == 2 and ctx.nominal(window.kernel[0]) > 3 and not is_flat and outer[-1] != 1
        is_deep = isinstance(channels, int) and channels * self.x.dtype.itemsize >= 4 * CACHE_LINE
        in_strips = is_tall and is_deep and self._cached_lines(self.x.shape[2]) < 2
        self.columns = (pixels - 1) * window.strides[-1] + window.spans[-1] if in_strips else self.x.shape[-2]
        each = ctx.chunk(tiles, tile_cycles) if is_flat else 1 if in_strips else dims.maximum(tiles, 1)

        self.k, self.image = k, Image(k, window, self.x, self.neutral)
        lanes = ctx.target.lanes_of(self.x.dtype)
        lanes = min(lanes, ctx.target.lanes) if sink.formula.terms else lanes
        self.blank = k.local(self.x.dtype, lanes)
        self.blank.store(Span.whole(0, lanes), self.image.neutral)
        # One tile is too short for a long formula to fill the pipes, so that follows in a pass over the row.
        finishes = is_long(sink.formula) and sink.out.dtype == self.x.dtype and sink.out.has_dense_rows
        parts, part_cycles = dims.ceildiv(tiles, each), tile_cycles * ctx.nominal(each)
        for (batch, *row, part), first, count in self._rows(k, parts, part_cycles):
            image, out = k.tensor(self.x)[batch], sink.open(k)[batch, *row]
            reach = [self._taps_within(axis, index, self.image.present(axis)) for axis, index in enumerate(row)]
            (first_tile, tile_count), to = k.share(part, each, tiles), out.out if finishes else out
            for xs, is_interior in self._tiles(k, first_tile, tile_count, pixels, width):
                divisors = [self._divisor([*row, x], is_interior) for x in xs]
                for span in (s.at(first + s.start) for s in k.spans_of_share(count, channels, lanes)):
                    totals = self._tile(image, row, reach, xs, is_interior, span)
                    results = [
                        (to[x], span, total if divisor is None else total / divisor)
                        for x, total, divisor in zip(xs, totals, divisors, strict=True)
                    ]
                    if is_interior or (xs[-1] < k.size(width)) is True:
                        store_all(results, 1)
                        continue
                    for x, result in zip(xs, results, strict=True):
                        with k.when(x < k.size(width)):
                            store_all([result])
            if finishes:
                for x in k.loop(k.minimum((first_tile + tile_count) * pixels, k.size(width)), first_tile * pixels):
                    _finish(out[x], first, count, channels, lanes)

    def _rows(self, k: Kernel, parts: Dim, cycles: float) -> Iterator[tuple[Sequence[Index], Index, Index]]:
        """Visit the parts of each row, with the first and the count of the channels to do there."""
        ctx, (batch, *outer, width, channels) = self.ctx, self.sink.shape
        is_small = ctx.nominal(dims.product(outer) * width) <= FEW_PIXELS
        if (block := self._channel_block(ctx.threads if is_small else 1)) is None:
            for place in ctx.nest(k, (batch, *outer, parts), cycles):
                yield place, 0, k.size(channels)
            return
        (height,), blocks, bands = outer, dims.ceildiv(channels, block), 1 if is_small else ctx.threads
        band_rows = dims.ceildiv(height, bands)
        for item, band, part, number, row in ctx.nest(
            k, (batch, bands, parts, blocks, band_rows), cycles / ctx.nominal(blocks)
        ):
            y = band * k.size(band_rows) + row
            for _ in k.provided(height % bands == 0 or y < k.size(height)):
                yield (item, y, part), *k.share(number, block, channels)

    def _channel_block(self, multiple: int) -> int | None:
        """The channels to take down an image together, if that keeps a window's rows in the first-level cache."""
        x, line = self.x, CACHE_LINE // self.x.dtype.itemsize
        if self.window.rank != 2 or self.sink.shape[1] == 1 or not isinstance(channels := x.shape[-1], int):
            return None
        # Single lines of each pixel would defeat the prefetcher.
        if (lines := self._cached_lines(self.columns)) < 2:
            return None
        blocks = multiple * math.ceil(channels / (lines * line) / multiple)
        return line * math.ceil(channels / blocks / line) if blocks > 1 and channels >= 4 * line else None

    def _cached_lines(self, columns: Dim) -> int:
        """The cache lines of each pixel that fit the first-level cache, for a window's rows of this length."""
        cells = self.ctx.nominal(columns * (self.window.kernel[0] + 1) + dims.product(self.window.kernel))
        return self.ctx.target.l1_bytes * 3 // 4 // (cells * CACHE_LINE)

    def _tiles(
        self, k: Kernel, first: Index, count: Index, pixels: int, width: Dim
    ) -> Iterator[tuple[list[Index], bool]]:
        """The pixels of each tile in a row, and whether all that they read is plainly the image's own."""
        last = self.window.rank - 1
        (own_start, own_stop), stride = self.image.own(last), self.window.strides[last]
        fitting = dims.minimum((own_stop - self.window.spans[last]) // stride + 1, width)
        low, high = k.sizes((dims.ceildiv(own_start, stride * pixels), fitting // pixels))
        if isinstance(first, int) and isinstance(count, int) and isinstance(low, int) and isinstance(high, int):
            low, high = min(low, count), max(high, min(low, count))
            # With few edge tiles, each gets code of its own that leaves out what is absent.
            if low + count - high <= 3 and isinstance(width, int):
                for tile in range(low):
                    yield list(range(tile * pixels, min((tile + 1) * pixels, width))), False
                for inner in k.loop(high, low):
                    yield [inner * pixels + x for x in range(pixels)], True
                for tile in range(high, count):
                    yield list(range(tile * pixels, min((tile + 1) * pixels, width))), False
                return
        for number in k.loop(first + count, first):
            is_interior = k.lift(number).compare("ge", low) & (number < high)
            for condition, kind in ((is_interior, True), (~is_interior, False)):
                with k.when(condition):
                    yield [number * pixels + x for x in range(pixels)], kind

    def _tile(
        self,
        image: Strided,
        row: Sequence[Index],
        reach: Sequence[tuple[Index, Index]],
        xs: Sequence[Index],
        is_interior: bool,
        span: Span,
    ) -> list[Val]:
        k, window = self.k, self.window
        totals = [k.variable(k.splat(self.image.neutral, span.lanes)) for _ in xs]
        stride, dilation = window.strides[-1], window.dilations[-1]
        counts, length = [stop - start for start, stop in reach], k.size(window.kernel[-1])
        adds = self.weights is not None or self.counted is not None
        may_drift = adds and not dims.at_least(summation.LONGEST_PLAIN, dims.product(window.kernel))
        for steps, first, end in summation.runs(k, totals if may_drift else (), counts, length):
            taps = [start + step for (start, _), step in zip(reach, steps, strict=True)]
            place = Place()
            for axis, (index, tap) in enumerate(zip(row, taps, strict=True)):
                place = place.then(self.image.locate(axis, index * window.strides[axis] + tap * window.dilations[axis]))
            line = image[place.indices]
            for first_tap in k.loop(end, first, self.unrolled):
                readers: dict[int, list[tuple[Variable, Val | None]]] = {}
                for tap in range(self.unrolled):
                    weight = k.tensor(self.weights)[0, *taps, first_tap + tap].load(span) if self.weights else None
                    for pixel, total in enumerate(totals):
                        readers.setdefault(pixel * stride + tap * dilation, []).append((total, weight))
                origin = xs[0] * stride + first_tap * dilation
                for column in sorted(readers):
                    cell = self._cell(line, place, origin, column, is_interior, span)
                    for total, weight in readers[column] if cell is not None else ():
                        self.combine(total, cell, weight)  # type: ignore[arg-type]
        return [total.value for total in totals]

    def _cell(
        self, line: Strided, outer: Place, origin: Index, column: int, is_interior: bool, span: Span
    ) -> Val | None:
        """One input vector, or None if it is known to be absent."""
        k, image, last = self.k, self.image, self.window.rank - 1
        if is_interior:
            start = Strided(line[origin - k.size(image.own(last)[0])].base, line.strides)
            return image.border.load(outer, start[column], span)
        position = origin + column
        start_of_present, end_of_present = k.sizes(image.present(last))
        absent: Flag = (position < start_of_present) | (position >= end_of_present)
        if absent is True:
            return None
        place = image.locate(last, position)
        cell = Strided(line[place.indices].base + span.start, (1,))
        if not self.window.border:
            return cell.base.unless(absent, self.blank).load(span.at(0))
        cell = Strided(cell.base.unless(absent, self.blank), (1,))
        return k.select(
            absent, k.splat(image.neutral, span.lanes), image.border.load(outer.then(place), cell, span.at(0))
        )

    def _taps_within(self, axis: int, index: Index, extent: tuple[Dim, Dim]) -> tuple[Index, Index]:
        """The range of an output's taps whose positions lie in `extent`."""
        k, window = self.k, self.window
        taps, dilation = k.size(window.kernel[axis]), window.dilations[axis]
        if window.pads[axis] == (0, 0):
            return 0, taps
        start, stop = (k.maximum(end - index * window.strides[axis], 0) + dilation - 1 for end in k.sizes(extent))
        return k.minimum(start // dilation, taps), k.minimum(stop // dilation, taps)

    def _divisor(self, pixel: Sequence[Index], is_interior: bool) -> Val | None:
        if self.counted is None:
            return None
        cells: Index = 1
        for axis, (index, (before, after)) in enumerate(zip(pixel, self.counted, strict=True)):
            start, stop = self.image.present(axis)
            first, end = self._taps_within(axis, index, (start - before, stop + after))
            cells = cells * (
                self.k.size(self.window.kernel[axis]) if is_interior and axis == len(pixel) - 1 else end - first
            )
        # A dilated window may step over a small image, and its mean is then 0.
        return self.k.lift(self.k.maximum(cells, 1)).to(self.x.dtype)
