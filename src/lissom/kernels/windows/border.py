"""Padding in generated code: the one place where a kernel learns what lies past an edge."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lissom.codegen import Flag, Index, Span, Val
from lissom.ir import dims
from lissom.ir.dims import Dim, Shape
from lissom.ir.padding import Padding, PaddingMode, no_widths, source_index
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.ops import Pad, Window


@dataclass(frozen=True, eq=False)
class Place:
    """What a padded array holds at some position."""

    # A cell that exists, whatever the flags say.
    indices: tuple[Index, ...] = ()
    # The padding's constant stands here.
    filled: Flag = False
    flips: Index = 0

    def then(self, inner: Place) -> Place:
        return Place(self.indices + inner.indices, self.filled | inner.filled, self.flips + inner.flips)


class Border:
    """An array's padding. Positions count from the first padded cell."""

    def __init__(self, k: Kernel, padding: Padding, lengths: Shape, fill: Val) -> None:
        self.k, self.padding, self.lengths, self.fill = k, padding, lengths, fill

    def locate(self, axis: int, position: Index) -> Place:
        k, widths = self.k, self.padding.widths[axis]
        if widths == (0, 0):
            return Place((position,))
        index, length = position - k.size(widths[0]), k.size(self.lengths[axis])
        if self.padding.mode is PaddingMode.CONSTANT:
            return Place((k.maximum(k.minimum(index, length - 1), 0),), (index < 0) | (index >= length))
        source, flips = source_index(self.padding.mode, index, k.maximum(length, 1), k)
        return Place((source,), flips=flips)

    def locate_all(self, positions: Sequence[Index]) -> Place:
        place = Place()
        for axis, position in enumerate(positions):
            place = place.then(self.locate(axis, position))
        return place

    def load(self, place: Place, row: Strided, span: Span) -> Val:
        """Read a span of the row that `place` led to."""
        k = self.k
        if place.filled is True:
            return k.splat(self.fill, span.lanes)
        if isinstance(place.filled, Val):
            # An empty array has no cell to read in vain.
            value = k.variable(k.splat(self.fill, span.lanes))
            with k.when(~place.filled):
                value.value = row.load(span)
            return value.value
        cell = row.load(span)
        return (
            cell if self.padding.mode is not PaddingMode.ANTI_PERIODIC else k.select(place.flips % 2 > 0, -cell, cell)
        )


class Image:
    """A channels-last image [*space, channels] with its window's padding, from whose first cell positions count."""

    def __init__(self, k: Kernel, window: Window, x: View, neutral: float) -> None:
        self.k, self.window = k, window
        padding = window.border or Padding(no_widths(window.rank))
        self.lengths = x.shape[-1 - window.rank : -1]
        self.border = Border(k, padding, self.lengths, k.constant(padding.value, x.dtype))
        self.neutral = k.constant(neutral, x.dtype)

    def present(self, axis: int) -> tuple[Dim, Dim]:
        """The range of positions that count: the image's own and its border's."""
        start = self.window.pads[axis][0]
        return start, start + self.lengths[axis] + sum(self.border.padding.widths[axis])

    def own(self, axis: int) -> tuple[Dim, Dim]:
        """The range of positions inside the image itself."""
        start = self.window.pads[axis][0] + self.border.padding.widths[axis][0]
        return start, start + self.lengths[axis]

    def is_absent(self, axis: int, position: Index) -> Flag:
        start, stop = self.k.sizes(self.present(axis))
        before, after = self.window.pads[axis]
        return (before != 0 and position < start) | (after != 0 and position >= stop)

    def locate(self, axis: int, position: Index) -> Place:
        """The cell that a position within `present` reads."""
        return self.border.locate(axis, position - self.k.size(self.window.pads[axis][0]))

    def stage(
        self, image: Strided, origin: Sequence[Index], extent: Sequence[Index], channels: View, into: Strided
    ) -> None:
        """Copy the block of `extent` cells at `origin`, padding and all. `channels` shows the image's last two axes."""
        k, last = self.k, self.window.rank - 1
        count, dtype = k.size(channels.shape[-1]), into.base.dtype
        lanes = k.target.lanes_of(dtype)
        for cell in k.grid(extent[:last]):
            absent: Flag = False
            place = Place()
            for axis, index in enumerate(cell):
                absent = absent | self.is_absent(axis, origin[axis] + index)
                place = place.then(self.locate(axis, origin[axis] + index))
            row, staged, width = image[place.indices], into[cell], extent[last]
            # The image's own cells are one run, which is copied without a look at each.
            start, stop = (k.minimum(k.maximum(end - origin[last], 0), width) for end in k.sizes(self.own(last)))
            stop = k.select(absent | place.filled, start, stop)
            own = row[origin[last] + start - k.size(self.own(last)[0])]
            signed = Place(flips=place.flips)
            if channels.is_dense:
                flat, flat_staged = Strided(own.base, (1,)), Strided(staged[start].base, (1,))
                for span in k.spans((stop - start) * count, lanes=lanes):
                    flat_staged.store(span, self.border.load(signed, flat, span).to(dtype))
            else:
                for x in k.loop(stop - start):
                    for span in k.spans(count):
                        cells = self.border.load(signed, Strided(own.base, row.strides)[x], span)
                        staged[start + x].store(span, cells.to(dtype))
            for other in k.loop(width - (stop - start)):
                x = k.select(other < start, other, other + stop - start)
                self._stage_cell(row, place, absent, origin[last] + x, count, staged[x])

    def _stage_cell(
        self, row: Strided, outer: Place, absent: Flag, position: Index, count: Index, into: Strided
    ) -> None:
        k, last = self.k, self.window.rank - 1
        missing = absent | self.is_absent(last, position) if self.window.border else True
        for _ in k.provided(missing):
            for span in k.spans(count):
                into.store(span, self.neutral.to(into.base.dtype))
        for _ in k.provided(~missing if isinstance(missing, Val) else not missing):
            place = self.locate(last, position)
            for span in k.spans(count):
                into.store(span, self.border.load(outer.then(place), row[place.indices], span).to(into.base.dtype))


def pad(ctx: KernelContext, op: Pad, sink: Sink, x: View, fill: View | None = None) -> None:
    padding, value = op.padding, np.array(op.padding.value).astype(x.dtype)
    lanes = min(ctx.target.lanes_of(x.dtype), ctx.target.lanes) if sink.formula.terms else ctx.target.lanes_of(x.dtype)
    with ctx.kernel("pad", sink.describe(f"{dims.show(x.shape)} {padding}")) as k:
        border = Border(k, padding, x.shape, k.constant(value.item(), x.dtype) if fill is None else k.pointer(fill)[0])
        source, out, last = k.tensor(x), sink.open(k), x.rank - 1
        before, length, total = k.sizes((padding.widths[last][0], x.shape[last], sink.shape[last]))
        for indices in ctx.nest(k, sink.shape[:last], ctx.nominal(sink.shape[last]) / lanes * sink.cycles + 10):
            place = border.locate_all(indices)
            row, padded = source[place.indices], out[indices]
            for span in k.spans(length, lanes=lanes):
                padded.store(span.at(before + span.start), border.load(place, row, span))
            for start, stop in ((0, before), (before + length, total)):
                if padding.mode is PaddingMode.CONSTANT:
                    for span in k.spans(stop, start, lanes):
                        padded.store(span, k.splat(border.fill, lanes))
                    continue
                for position in k.loop(stop, start):
                    cell = border.locate(last, position)
                    padded.store(
                        Span.whole(position, 1), border.load(place.then(cell), row, Span.whole(cell.indices[0], 1))
                    )
