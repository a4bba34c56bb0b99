"""Matrix products and convolutions with pruned weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lissom.codegen import Flag, Index, Pointer
from lissom.ir import dims
from lissom.ir.dtypes import F32, Array
from lissom.ir.padding import PaddingMode
from lissom.ir.slabs import count_zeros
from lissom.ir.types import replace_at
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.halves import wide
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.sink import Sink, Writer
from lissom.kernels.core.summation import LONGEST_PLAIN
from lissom.kernels.core.view import View
from lissom.kernels.products.panels import Rows
from lissom.kernels.sparse.blocking import Blocking
from lissom.kernels.sparse.stream import Stream, stream
from lissom.kernels.sparse.strip import Strip
from lissom.kernels.windows.border import Image, Place
from lissom.ops import Window
from lissom.ops.integer import WHOLE_FLOATS, largest_sum

MOST_DENSITY = 0.75


def plan_sparse(ctx: KernelContext, matrix: View, rows: Rows) -> Blocking | None:
    """The blocking for a sparse product, if that is a candidate."""
    if not ctx.sparse or matrix.size == 0 or dims.product(matrix.shape[:-2]) != 1:
        return None
    if (wide(matrix.dtype) != F32 and rows.zero is None) or (weights := matrix.constant) is None:
        return None
    if rows.window and rows.window.border and rows.window.border.mode is PaddingMode.ANTI_PERIODIC:
        return None
    weights = weights.reshape(weights.shape[-2:])
    if dims.static(rows.channels) < ctx.target.lanes or count_zeros(weights) < (1 - MOST_DENSITY) * weights.size:
        return None
    weights = weights.astype(wide(weights.dtype), copy=False)
    # Its sums are not blocked.
    if len(weights) > LONGEST_PLAIN and np.count_nonzero(weights, 0).max() > LONGEST_PLAIN:
        return None
    if rows.zero is not None and largest_sum(rows.dtype, rows.zero, weights, 0) > WHOLE_FLOATS:
        return None
    return Blocking.plan(ctx, weights, rows)


@dataclass(frozen=True)
class SparseMatrix:
    plan: Blocking
    stream: Stream
    rows: Rows
    # Its estimated time over that of the dense product.
    cost: float

    @classmethod
    def pack(cls, plan: Blocking, matrix: Array, rows: Rows, cost: float) -> SparseMatrix:
        return cls(plan, stream(matrix, plan.places, plan.offsets, plan.chunk, plan.circle), rows, cost)

    def __str__(self) -> str:
        return f"strip {self.plan.height} (sparse; {1 - self.plan.density:.0%} zeros cost {self.cost:.2f}x)"

    def multiply(self, k: Kernel, sink: Sink, a: View) -> None:
        """By [*batch, rows, depth]. The strips are as equal as can be."""
        plan, lanes, count = self.plan, k.lanes, self.rows.count
        total, strips = dims.ceildiv(count, lanes), plan.strips(self.rows)
        *indices, number, chunk = k.tasks(*sink.shape[:-2], strips, plan.chunks)
        if isinstance(total, int) and isinstance(strips, int):
            choices = {total // strips, -(-total // strips)}
        else:
            choices = set(range(1, plan.run.vectors + 1))
        first, end = (n * k.size(total) // k.size(strips) for n in (number, number + 1))
        vectors = end - first if len(choices) > 1 else max(choices)

        def row(vector: Index, lane: Index) -> Index:
            return k.minimum((first + vector) * lanes + lane, k.size(count) - 1)

        strip, left, out = Strip(k, plan, self.stream, self.rows), k.tensor(a)[indices], sink.open(k)[indices]
        for vector, lane in k.grid((vectors, lanes)):
            strip.read(0, vector, lane, left[row(vector, lane)].base)
        strip.multiply(chunk, lambda vector, lane: out[row(vector, lane)], vectors, choices)

    def convolve(self, k: Kernel, sink: Sink, x: View, window: Window) -> None:
        """With channels-last images, in which each lane takes a run of pixels along the last axis."""
        plan, run, (*outer, width, _) = self.plan, self.plan.run, sink.shape
        grid = k.sizes((*outer, dims.ceildiv(width, run.vectors)))
        number, chunk = k.tasks(plan.strips(self.rows), plan.chunks)
        strip, pixels = Strip(k, plan, self.stream, self.rows), _Pixels(k, window, x, self.rows.zero or 0)

        def corner(lane: Index) -> tuple[Index, ...]:
            *place, segment = k.unravel(k.minimum(number * k.lanes + lane, k.size(plan.runs(self.rows)) - 1), grid)
            return (*place, segment * run.vectors)

        lines = dims.static_shape(replace_at(window.kernel, window.rank - 1, window.kernel[-1] // run.taps))
        for lane in k.loop(k.lanes):
            item, *place = corner(lane)
            for line in k.loop(plan.lines):
                axes = zip(place, window.strides, k.unravel(line, lines), window.dilations, strict=True)
                *row, start = (index * stride + tap * dilation for index, stride, tap, dilation in axes)
                for cell in k.loop(run.cells):
                    column = start + cell * (window.strides[-1] // run.stride)
                    strip.read(line, cell, lane, pixels.at(item, (*row, column)))
        out, corners = sink.open(k), [corner(lane) for lane in range(k.lanes)]

        def output(vector: Index, lane: int) -> Writer:
            *place, start = corners[lane]
            return out[*place, k.minimum(start + vector, k.size(width) - 1)]

        strip.multiply(chunk, output, run.vectors, [run.vectors])


class _Pixels:
    """The address of the channels at any position of a window, however far outside the image."""

    def __init__(self, k: Kernel, window: Window, x: View, zero: int) -> None:
        # A run that overhangs its row reaches past the padding.
        pads = tuple((before, 1) for before, _ in window.pads)
        self.image, self.source = Image(k, replace(window, pads=pads), x, zero), k.tensor(x)
        self.absent, self.filled = (
            k.pointer(View.of(np.full(dims.static(x.shape[-1]), value).astype(x.dtype)))
            for value in (zero, window.border.value if window.border else zero)
        )

    def at(self, item: Index, positions: Sequence[Index]) -> Pointer:
        place = Place()
        is_absent: Flag = False
        for axis, position in enumerate(positions):
            place = place.then(self.image.locate(axis, position))
            is_absent |= self.image.is_absent(axis, position)
        return self.source[item, *place.indices].base.unless(place.filled, self.filled).unless(is_absent, self.absent)
