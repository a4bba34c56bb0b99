"""Pools, one axis at a time: for few channels, for channels first, and for large windows.

A group of output rows is first pooled down the columns, by van Herk's method: each window is a suffix of the first one
and a prefix of what follows it, so its height costs nothing. Each row is then pooled along its length, as windows of
windows, at a cost that grows with the logarithm of the width. Nothing is ever subtracted, so a NaN or a huge value
stays within its own windows. A row is flat, so vectors are full however few the channels are.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from lissom.codegen import Index, Pointer, Span, Val, Variable, maths
from lissom.codegen.lanes import joined
from lissom.ir import dims, dtypes
from lissom.ir.dims import Dim
from lissom.ir.padding import grown, no_widths
from lissom.ir.types import replace_at
from lissom.kernels.core import summation
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View, collapse
from lissom.kernels.pointwise import dense, dense_rows
from lissom.kernels.windows import border, sliding
from lissom.ops import Pad, Pool, Window

# With many channels, a window is pooled whole unless each cell is in this many windows.
SEPARATED_OVERLAP = 16
# The vectors that go down the columns together.
ABREAST = 4
# The windows that one pass along a row joins.
RADIX = 4
# Up to this stride, outputs are picked from whole vectors.
MOST_SHUFFLED_STRIDE = 4
STRIP_BYTES = 4 << 10
MOST_ROWS = 32
# A row of scratch holds several windows.
WIDEST = 1 << 16


def pool(ctx: KernelContext, op: Pool, sink: Sink, x: View) -> None:
    if not _separates(ctx, op, x):
        if not op.channels_last:
            sink, x = sink.map(lambda view: view.move_axis(1, -1)), x.move_axis(1, -1)
        sliding.pool(ctx, op, sink, x)
        return
    first = 1 if op.channels_last else 2
    if op.window.border:
        x = _with_border(ctx, op.window, x, first)
    if not op.channels_last:
        sink, x = sink.map(lambda view: view.new_axis(view.rank)), dense_rows(ctx, x).new_axis(x.rank)
    axes = _axes(op)
    for at, axis in enumerate(axes[:-2], first):
        if axis != _IDLE:
            partial = ctx.temporary(x.dtype, replace_at(x.shape, at, sink.shape[at]))
            _launch(ctx, op, axis, _IDLE, Sink(partial.move_axis(at, -3)), x.move_axis(at, -3))
            x = partial
    if len(axes) == 1:
        axes, sink, x = [_IDLE, *axes], sink.map(lambda view: view.new_axis(first)), x.new_axis(first)
    _launch(ctx, op, axes[-2], axes[-1], sink, x)


def _separates(ctx: KernelContext, op: Pool, x: View) -> bool:
    window = op.window
    if not dims.is_static(window.kernel) or dims.static(window.spans[-1]) > WIDEST:
        return False
    if max(dims.static_shape(window.kernel[:-1]), default=1) > summation.LONGEST_PLAIN:
        return False
    # A border would have to be written out first.
    is_narrow = not op.channels_last or (dims.at_least(ctx.target.lanes * 3 // 4, x.shape[-1]) and not window.border)
    return is_narrow or dims.static(dims.product(window.kernel)) >= SEPARATED_OVERLAP * math.prod(window.strides)


def _with_border(ctx: KernelContext, window: Window, x: View, first: int) -> View:
    assert window.border
    widths = (*no_widths(first), *window.border.widths, *no_widths(2 - first))
    result = padded = ctx.temporary(x.dtype, grown(x.shape, widths))
    if first == 1 and x.shape[-1] == 1:
        x, padded, widths = x.drop_axis(-1), padded.drop_axis(-1), widths[:-1]
    border.pad(ctx, Pad(replace(window.border, widths=widths)), Sink(padded), x)
    return result


@dataclass(frozen=True)
class _Axis:
    """A window along one axis."""

    taps: int
    stride: int = 1
    dilation: int = 1
    pads: tuple[Dim, Dim] = (0, 0)
    counted: tuple[Dim, Dim] = (0, 0)

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def sharing(self) -> int:
        """How many neighbouring windows have a cell in common, if they have no gaps."""
        return (self.taps - 1) // self.stride + 1 if self.dilation == 1 else 1

    def taps_within(self, k: Kernel, output: Index, start: Dim, stop: Dim) -> tuple[Index, Index]:
        """The range of taps, counted on from an output's first, that meet the cells from `start` to `stop`."""
        origin = output * self.stride - k.size(self.pads[0])
        first, end = ((k.maximum(x - origin, 0) + (self.dilation - 1)) // self.dilation for x in k.sizes((start, stop)))
        return first, end

    def divisor(self, k: Kernel, output: Index, length: Dim) -> Index:
        if self.counted == self.pads:
            return self.taps
        first, end = self.taps_within(k, output, -self.counted[0], length + self.counted[1])
        # A dilated window may step over a small image, and its mean is then 0.
        return k.maximum(k.minimum(end, self.taps) - first, 1)


_IDLE = _Axis(1)


def _axes(op: Pool) -> list[_Axis]:
    window = op.window
    fields = dims.static_shape(window.kernel), window.strides, window.dilations, window.pads
    return list(map(_Axis, *fields, op.counted or no_widths(window.rank)))


def _launch(ctx: KernelContext, op: Pool, down: _Axis, along: _Axis, sink: Sink, x: View) -> None:
    """Pool images [..., height, width, channels]."""
    detail = sink.describe(f"{dims.show(x.shape[1:])} -> {dims.show(sink.shape[1:])} {op.window}")
    lanes, channels = ctx.target.lanes_of(x.dtype), x.shape[-1]
    depth = ABREAST * lanes
    if isinstance(channels, int) and channels <= depth:
        is_flat = x.shape[-2] == 1 or x.strides[-2] == channels
        depth, x = channels, x if is_flat else dense(ctx, x)
    elif isinstance(channels, int):
        depth = lanes * math.ceil(channels / math.ceil(channels / depth) / lanes)
    problem = _Separated(op.kind == "max", down, along, sink, dense_rows(ctx, x), depth)
    ctx.launch(f"{op.kind} pool", detail, sink.out.size * (down.taps + along.taps), _write, problem)


def _flat_rows(views: Sequence[View]) -> bool:
    """Whether the last two axes can be taken as one."""
    return collapse(views, views[0].rank - 2)[0].rank < views[0].rank


def _write(ctx: KernelContext, k: Kernel, problem: _Separated) -> None:
    problem.write(ctx, k)


@dataclass
class _Separated:
    is_max: bool
    down: _Axis
    along: _Axis
    sink: Sink
    x: View
    # The channels that a pixel has in scratch: all of them, or a block.
    depth: int

    def write(self, ctx: KernelContext, k: Kernel) -> None:
        down, along, depth, dtype = self.down, self.along, self.depth, self.x.dtype
        *outer, height, width, channels = self.sink.shape
        self.k, self.lanes = k, ctx.target.lanes_of(dtype)
        self.neutral = k.constant(dtypes.limits(dtype)[0] if self.is_max else 0, dtype, self.lanes)
        strip = _even(width, max(STRIP_BYTES // (depth * dtype.itemsize), 4 * along.span) // along.stride)
        # Whole vectors are read and written, past the end of a row too.
        cells = (strip - 1) * along.stride + along.span
        self.pitch = (math.ceil(cells * depth / self.lanes) + MOST_SHUFFLED_STRIDE + 1) * self.lanes
        group = _even(height, self._most_rows(ctx))
        rows, self.divisors = k.scratch(dtype, group * self.pitch), k.scratch(dtype, 0 if self.is_max else self.pitch)
        grid = (*outer, dims.ceildiv(channels, depth), dims.ceildiv(width, strip), dims.ceildiv(height, group))
        cycles = group * (self.pitch / self.lanes * (3 * down.stride + 2 * along.taps.bit_length() + self.sink.cycles))
        prepared = k.variable(-1)
        for *at, block, part, band in ctx.nest(k, grid, cycles):
            (top, row_count), (left, pixels) = k.share(band, group, height), k.share(part, strip, width)
            first_channel, channel_count = k.share(block, depth, channels)
            # The strip starts at column `origin` of the image. Its own columns from `start` to `stop` are no padding.
            origin, extent = left * along.stride - k.size(along.pads[0]), (pixels - 1) * along.stride + along.span
            start, stop = (k.minimum(k.maximum(end - origin, 0), extent) for end in (0, k.size(self.x.shape[-2])))
            with k.when(prepared.value.differs(part)):
                prepared.value = k.lift(part)
                for row in k.loop(group):
                    for low, high in ((0, start), (stop, extent)):
                        self._fill(rows + row * self.pitch, low, high, self.neutral)
                if not self.is_max:
                    self._list_divisors(left, pixels)
            image = k.tensor(self.x)[at]
            for pixel, spans in self._columns(stop - start, channel_count):
                source = Strided(image[0, origin + start + pixel].base + first_channel, image.strides[:1])
                self._pool_columns(source, rows + (start + pixel) * depth, spans, top, row_count)
            for row in k.loop(row_count):
                taps = self._pool_row(rows + row * self.pitch, extent)
                self._store_row(taps, (*at, top + row), left, pixels, first_channel, channel_count)

    def _most_rows(self, ctx: KernelContext) -> int:
        """The rows of a group. Windows that share no cell are only grouped to spread the cost of a loop."""
        fitting = ctx.target.l2_bytes // 4 // (self.pitch * self.x.dtype.itemsize)
        return min(self.down.sharing if self.down.sharing > 1 else RADIX, MOST_ROWS, fitting)

    def _join(self, a: Val, b: Val) -> Val:
        return _larger(a, b) if self.is_max else a + b

    def _fill(self, row: Pointer, start: Index, stop: Index, value: Val) -> None:
        for span in self.k.spans(stop * self.depth, start * self.depth, self.lanes):
            row.store(span, value)

    def _list_divisors(self, left: Index, pixels: Index) -> None:
        """The cells that count along the row, for each element of a strip."""
        k, along, length = self.k, self.along, self.x.shape[-2]
        for span in k.spans(self.pitch, lanes=self.lanes):
            self.divisors.store(span, k.constant(along.taps, self.x.dtype))
        if along.counted == along.pads:
            return
        # Only windows at the two ends lack cells.
        ends = (along.pads[0], along.pads[0] + length - along.span + 1)
        low, high = (k.size(dims.ceildiv(dims.maximum(end, 0), along.stride)) - left for end in ends)
        for first, last in ((0, low), (k.maximum(high, 0), pixels)):
            for pixel in k.loop(k.minimum(last, pixels), first):
                count = k.lift(along.divisor(k, left + pixel, length)).to(self.x.dtype)
                self._fill(self.divisors + pixel * self.depth, 0, 1, count)

    def _columns(self, pixels: Index, channels: Index) -> Iterator[tuple[Index, list[Span]]]:
        """Cover a row with a few vectors at a time, which count from some pixel. They may overlap."""
        k, lanes = self.k, self.lanes
        runs, length = (1, pixels * self.depth) if self.depth == self.x.shape[-1] else (pixels, channels)
        abreast = ABREAST if isinstance(length, Val) else math.ceil(_even(length, ABREAST * lanes) / lanes)
        for pixel in k.loop(runs):
            for _ in k.provided(length >= lanes):
                for first in k.loop(length, step=abreast * lanes):
                    starts = (k.minimum(first + number * lanes, length - lanes) for number in range(abreast))
                    yield pixel, [Span.whole(start, lanes) for start in starts]
            for _ in k.provided((length > 0) & (length < lanes)):
                yield pixel, [Span(0, length, lanes)]

    def _pool_columns(self, source: Strided, into: Pointer, spans: Sequence[Span], top: Index, count: Index) -> None:
        """Pool `count` rows from `top`, for these spans of each."""
        k, down = self.k, self.down
        height = self.x.shape[-3]

        def gather(totals: Sequence[Variable], output: Index, first: Index, end: Index) -> None:
            low, high = down.taps_within(k, output, 0, height) if down.pads != (0, 0) else (first, end)
            origin = source[output * down.stride - k.size(down.pads[0])].base
            for tap in k.loop(k.minimum(end, high), k.maximum(first, low)):
                row = origin + tap * down.dilation * source.strides[0]
                for total, span in zip(totals, spans, strict=True):
                    total.value = self._join(total.value, row.load(span))

        def store(row: Index, vectors: Sequence[Val]) -> None:
            for span, vector in zip(spans, vectors, strict=True):
                (into + row * self.pitch).store(span, vector)

        if down.sharing == 1:
            for row in k.loop(count):
                gather(totals := [k.variable(self.neutral) for _ in spans], top + row, 0, down.taps)
                store(row, [total.value for total in totals])
            return
        suffixes, prefixes = ([k.variable(self.neutral) for _ in spans] for _ in range(2))
        for done in k.loop(count):
            row = count - 1 - done
            end = k.select(done > 0, (row + 1) * down.stride, down.taps)
            gather(suffixes, top, row * down.stride, end)
            store(row, [suffix.value for suffix in suffixes])
        for row in k.loop(count, 1):
            gather(prefixes, top, down.taps + (row - 1) * down.stride, down.taps + row * down.stride)
            stored = [(into + row * self.pitch).load(span) for span in spans]
            store(row, [self._join(suffix, prefix.value) for suffix, prefix in zip(stored, prefixes, strict=True)])

    def _pool_row(self, row: Pointer, extent: Index) -> list[Pointer]:
        """Pool a row into ever wider windows, and give the few places whose cells make up the first whole one."""
        k, along = self.k, self.along
        # Each cell of `row` holds `width` taps, and the window's first `taps` are still to be covered.
        width, taps, unit = 1, along.taps, along.dilation * self.depth
        rest: list[Pointer] = []
        while taps > (RADIX + 1) * width:
            radix = RADIX if taps > (RADIX - 1) ** 2 * width else RADIX - 1
            if not self.is_max:
                # A sum may not overlap, so it takes what the wider windows leave from these.
                whole = taps - taps % (radix * width)
                rest, taps = rest + [row + tap * unit for tap in range(whole, taps, width)], whole
            wider, parts = k.scratch(row.dtype, self.pitch), [row + part * width * unit for part in range(radix)]
            row, width = wider, radix * width
            for start in k.loop(extent * self.depth - (width - 1) * unit, step=self.lanes):
                row.store(Span.whole(start, self.lanes), self._pooled(parts, Span.whole(start, self.lanes)))
        return [row + min(tap, taps - width) * unit for tap in range(0, taps, width)] + rest

    def _pooled(self, taps: Sequence[Pointer], span: Span, stride: int = 1) -> Val:
        return reduce(self._join, (tap.load(span, stride) for tap in taps))

    def _store_row(
        self, taps: Sequence[Pointer], at: Sequence[Index], left: Index, pixels: Index, channel: Index, channels: Index
    ) -> None:
        k, sink, depth, stride = self.k, self.sink, self.depth, self.along.stride
        lanes = min(self.lanes, k.lanes) if sink.formula.terms else self.lanes
        height = None if self.is_max else k.lift(self.down.divisor(k, at[-1], self.x.shape[-3])).to(self.x.dtype)

        def finished(pooled: Val, element: Index) -> Val:
            return pooled if height is None else pooled / (self.divisors.vector(element, lanes) * height)

        if depth != sink.shape[-1] or 1 not in (depth, stride) or not _flat_rows(sink.views):
            for pixel in k.loop(pixels):
                out, cells = sink.open(k)[*at, left + pixel], [tap + pixel * stride * depth for tap in taps]
                for span in k.spans(channels, lanes=lanes):
                    pooled = self._pooled(cells, Span.whole(span.start, lanes))
                    out.store(span.at(channel + span.start), finished(pooled, pixel * depth + span.start))
            return
        out = sink.collapse(start=len(at))[0].open(k)[at]
        for span in k.spans(pixels * depth, lanes=lanes):
            if stride > MOST_SHUFFLED_STRIDE:
                pooled = self._pooled(taps, span, stride)
            else:
                parts = [self._pooled(taps, Span.whole(span.start * stride + n * lanes, lanes)) for n in range(stride)]
                pooled = joined(parts + parts[:1] * (stride == 3)).shuffle(list(range(0, lanes * stride, stride)))
            ahead = left * depth + span.start + STRIP_BYTES // sink.out.dtype.itemsize
            (out.out.base + ahead).prefetch(into_l1=True, write=True)
            out.store(span.at(left * depth + span.start), finished(pooled, span.start))


def _larger(a: Val, b: Val) -> Val:
    """As `maths.maximum`, but any NaN may stand for another, which saves a blend."""
    return a.k.arch.larger(a, b) if a.is_float else maths.maximum(a, b)


def _even(total: Dim, most: int) -> int:
    """The size of the fewest parts, of no more than `most`, that cut a total about evenly."""
    most = max(most, 1)
    return math.ceil(total / math.ceil(total / most)) if isinstance(total, int) and total > 0 else most
