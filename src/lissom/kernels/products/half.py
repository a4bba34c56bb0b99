"""Products at half precision: each run is summed exactly in 32 bits, then scaled and added up in float32."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lissom.codegen import Index, Pointer, Span, Val
from lissom.codegen.arch.dots import Dot
from lissom.graph.weights import are_written
from lissom.ir import dims
from lissom.ir.dtypes import F32, I32, Array, DType
from lissom.ir.slabs import scan
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.view import View
from lissom.kernels.products import tile
from lissom.kernels.products.half_format import (
    INFINITY_BITS,
    LARGEST_WEIGHT,
    Runs,
    channel_scales,
    column_slabs,
    rounded_columns,
)
from lissom.kernels.products.panels import MANY_ROWS, Panels, Row, Rows, dense_cycles, packed_array, weights_tile
from lissom.kernels.products.tile import Depth, Prefetch

# Scaling a run's sums takes as long as this many words of it, and joining the sums of planes as long as that many more.
SCALING_WORDS, JOINING_WORDS = 5, 10


def may_round(matrices: Array) -> bool:
    """Whether weights [..., depth, columns] are finite and learned."""
    is_ordinary = all(float(np.abs(slab.astype(F32, copy=False)).max()) < LARGEST_WEIGHT for slab in scan(matrices))
    return is_ordinary and not are_written(matrices, -1)


def _runs(rows: Rows, dot: Dot) -> Runs:
    return Runs(dims.static(rows.channels), in_planes=dot.matrix is not None)


def half_cycles(ctx: KernelContext, dot: Dot, rows: Rows, depth: int, columns: int) -> float:
    """The time for a product, rounding its rows included."""
    runs, count = _runs(rows, dot), ctx.nominal(rows.count)
    words = depth // runs.depth * runs.count * (runs.words + SCALING_WORDS + JOINING_WORDS * runs.in_planes)
    rounded = count * math.prod(rows.window.strides if rows.window else ())
    return dense_cycles(ctx, I32, count, words, columns, dot) + rounded * runs.cycles(ctx.target.lanes)


@dataclass(frozen=True, kw_only=True)
class HalfPanels(Panels):
    """Panels whose depth counts the words of runs. They take `rounded_rows`, which are laid out alike."""

    dot: Dot
    runs: Runs
    # What `rounded_rows` must multiply each channel by.
    scales: View | None

    @classmethod
    def pack(cls, ctx: KernelContext, matrices: Array, rows: Rows, dot: Dot) -> HalfPanels:
        (*batch, depth, columns), runs = matrices.shape, _runs(rows, dot)
        words = depth // runs.depth * runs.count * runs.pitch
        # The loop is not unrolled, so the largest tile wins even where a smaller one divides the rows better.
        count = MANY_ROWS if dims.at_least(rows.count, 4 * tile.MOST_ROWS) else rows.count
        shape, may_be_one_row = weights_tile(ctx, I32, count, words * columns, columns, dot)
        scales = channel_scales(matrices, runs.depth)
        slabs = (rounded_columns(slab, runs, scales) for slab in column_slabs(matrices, shape.columns))
        weight = ctx.weights.add(packed_array(slab, shape.columns) for slab in slabs)
        view = View.stored(weight, I32, (*batch, dims.ceildiv(columns, shape.columns), words, shape.columns))
        reason, factors = f"at half precision, {dot.name}", None if scales is None else View.of(scales)
        return cls(view, shape, columns, reason, may_be_one_row, dot=dot, runs=runs, scales=factors)

    @property
    def inputs(self) -> DType:
        return I32

    def multiply(
        self,
        ctx: KernelContext,
        k: Kernel,
        which: Sequence[Index],
        first: Index,
        count: Index,
        rows: Index,
        row: Row,
        depth: Depth,
    ) -> None:
        super().multiply(ctx, k, which, first, count, rows, row, depth)
        # A tile cancels opposite infinities, where float32 gives NaN. Such rows are written again.
        for number in k.loop(rows):
            (address, out), largest = row(number), k.variable(k.constant(0, I32))
            for along, _ in self._each_run(k, depth):
                largest.value = k.apply("smax", largest.value, address[along + self.runs.words])
            with k.when(largest.value.equals(INFINITY_BITS)):
                width, lanes = self.shape.columns, self.shape.lanes
                stop = k.minimum((first + count) * width, k.size(self.columns))
                for column in k.loop(stop, first * width, lanes):
                    weights = self.start(k, which, column // width) + column % width
                    span = Span(column, k.minimum(k.lift(stop - column), lanes), lanes)
                    out.store(span, self._sum_of_infinities(k, address, weights, depth))

    def sums(
        self,
        k: Kernel,
        rows: Sequence[Pointer],
        depth: Depth,
        which: Sequence[Index],
        panels: Sequence[Index],
        vectors: int,
        prefetch: Prefetch | None = None,
    ) -> list[list[Val]]:
        words, lanes, width = self.runs.words, self.shape.lanes, self.shape.columns
        starts, count = [self.start(k, which, panel) for panel in panels], vectors * len(panels)

        def of_run(along: Index, down: Index) -> Iterator[tuple[Val, Val]]:
            """Each vector's sums times the steps of its columns, with the step of its row."""
            runs, (first, *beside) = [row + along for row in rows], (start + down * width for start in starts)
            ahead = prefetch and replace(prefetch, start=prefetch.start + down * prefetch.pace)
            sums = tile.multiply(k, runs, Depth(words), first, width, vectors, ahead, beside, self.dot)
            steps = [(x + words * width + v * lanes).of(F32) for x in (first, *beside) for v in range(vectors)]
            for run, row_sums in zip(runs, sums, strict=True):
                for total, step in zip(row_sums, steps, strict=True):
                    yield total.to(F32) * step.vector(0, lanes), run.of(F32)[words]

        if self.depth == self.runs.pitch:
            results = [total * step for total, step in of_run(0, 0)]
        else:
            # The totals wait in memory, which leaves the registers to the integers.
            totals = k.scratch(F32, len(rows) * count * lanes)
            spans = [Span.whole(number * lanes, lanes) for number in range(len(rows) * count)]
            for span in spans:
                totals.store(span, k.constant(0, F32))
            for place in self._each_run(k, depth):
                for span, (total, step) in zip(spans, of_run(*place), strict=True):
                    totals.store(span, k.fma(total, step, totals.load(span)))
            results = list(map(totals.load, spans))
        return [results[start : start + count] for start in range(0, len(results), count)]

    def _each_run(self, k: Kernel, depth: Depth) -> Iterator[tuple[Index, Index]]:
        """Where each run starts: in a row, and in a panel's depth."""
        pitch = self.runs.pitch
        counts, strides = zip(*depth.loops, (depth.length // pitch, pitch), strict=True)
        for indices in k.grid(counts):
            along: Index = 0
            run: Index = 0
            for index, count, stride in zip(indices, counts, strides, strict=True):
                along, run = along + index * stride, run * count + index
            yield along, run * pitch

    def _sum_of_infinities(self, k: Kernel, row: Pointer, weights: Pointer, depth: Depth) -> Val:
        """The products of a row's infinities with one vector of columns, added up. The rest cannot matter."""
        total, words = k.variable(k.constant(0, F32, k.lanes)), self.runs.words
        for along, down in self._each_run(k, depth):
            with k.when(row[along + words].equals(INFINITY_BITS)):
                for at in k.loop(2 * words):
                    with k.when((sign := self.runs.element(row + along, at)).differs(0)):
                        weight = self.runs.weights(weights, self.shape.columns, down, at)
                        total.add_product(weight.to(F32), sign.to(F32) * math.inf)
        return total.value
