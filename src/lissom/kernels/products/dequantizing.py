"""Floats times weights that stay packed, four or eight bits each, with a scale for each block of depth.

A few rows take the weights straight from their words, and convert them in registers. For more rows, each panel is
first expanded to floats in the cache.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lissom.codegen import Index, Pointer, Span, Val
from lissom.codegen.lanes import across
from lissom.codegen.target import CACHE_LINE
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, I16, I32, U8, U32, Array, DType
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.tasks import Axis
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import dense_rows
from lissom.kernels.products import tile
from lissom.kernels.products.matmul import multiply_packed
from lissom.kernels.products.panels import MANY_ROWS, Row, packed_array, row_penalty, tile_for
from lissom.kernels.products.tile import Depth, TileShape
from lissom.ops.integer import DequantizingMatMul
from lissom.ops.quantize import integer_range

MOST_DIRECT_ROWS = 16
TASK_ROWS = 192
PREFETCHED_WORDS = 512


def matmul(
    ctx: KernelContext, op: DequantizingMatMul, sink: Sink, x: View, weights: View, scale: View, zero: View
) -> None:
    depth = weights.shape[0]
    x = dense_rows(ctx, x).expand((*sink.shape[:-1], depth))
    sink, (x,) = sink.collapse(x, stop=x.rank - 1)
    arrays = [view.constant for view in (weights, scale, zero) if view.constant is not None]
    # A narrow panel leaves registers for more rows, which share the conversion of each weight.
    width = dims.minimum(weights.shape[1], max(2 * ctx.target.lanes, 16))
    panels = NarrowPanels.pack(tile_for(ctx, F32, MANY_ROWS, width), sink.shape[-2], op.block, *arrays)
    multiply_packed(ctx, "matmul", sink, x, panels, 2 * sink.out.size * depth, 0)


@dataclass(frozen=True)
class NarrowPanels:
    shape: TileShape
    rows: Dim
    depth: int
    columns: int
    bits: int
    block: int
    # [panel, word of depth, tile columns], and the other two [panel, block, tile columns].
    words: View
    scales: View
    zeros: View

    @classmethod
    def pack(cls, shape: TileShape, rows: Dim, block: int, weights: Array, scale: Array, zero: Array) -> NarrowPanels:
        (depth, columns), (low, high) = weights.shape, integer_range(weights.dtype)
        bits, blocks = (high - low).bit_length(), -(-depth // block)
        stored = np.zeros((blocks * block, columns), U8)
        stored[:depth] = weights.astype(I16) - low if low else weights
        stored = stored[0::2] | stored[1::2] << 4 if bits == 4 else stored
        words = stored.reshape(-1, 4, columns).swapaxes(1, 2).copy().view(U32)[..., 0]

        def packed(array: Array) -> View:
            return View.of(packed_array(np.broadcast_to(array, (blocks, columns)), shape.columns))

        scales, zero = packed(scale), (zero.astype(I16) - low).astype(U8)
        zeros = View.of(zero[:1, :1]).expand(scales.shape) if zero.min() == zero.max() else packed(zero)
        return cls(shape, rows, depth, columns, bits, block, View.of(packed_array(words, shape.columns)), scales, zeros)

    @property
    def count(self) -> int:
        return dims.static(self.words.shape[0])

    @property
    def height(self) -> int:
        return self.shape.rows

    @property
    def inputs(self) -> DType:
        return F32

    def __str__(self) -> str:
        return f"{self.shape} of {self.bits}-bit weights in blocks of {self.block}"

    def cycles(self, ctx: KernelContext, rows: int) -> float:
        return self.shape.cycles(rows, self.columns) * self.depth

    def is_large(self, ctx: KernelContext) -> bool:
        return True

    def task_cycles(self, ctx: KernelContext, rows: int, panels: int) -> float:
        # Each task copies a few rows anew, or else expands its panels.
        arithmetic = self.shape.cycles(rows, self.shape.columns)
        if rows <= MOST_DIRECT_ROWS:
            return (panels + 0.5) * arithmetic * self.depth
        return panels * (arithmetic + 3 * self.shape.vectors) * self.depth

    def split(self, ctx: KernelContext, rows: Dim, batch: int) -> tuple[Dim, Dim]:
        _, height, panels = ctx.split(
            lambda _, height, panels: self.task_cycles(ctx, height, panels),
            Axis(batch, most=1),
            Axis(rows, self.height, TASK_ROWS, may_be_even=True, penalty=row_penalty(ctx, self)),
            Axis(self.count),
        )
        # A few rows wait for the weights, and stay together.
        return dims.maximum(height, MOST_DIRECT_ROWS), panels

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
        most = 0 if ctx.exact else MOST_DIRECT_ROWS
        # The two ways round differently, so the choice must not hang on how the rows were shared out.
        total = k.size(self.rows)
        for _ in k.provided(most > 0 and total <= most):
            self._directly(k, first, count, rows, row)
        for _ in k.provided(total > most):
            expanded = k.scratch(F32, self._blocks * self.block * self.shape.columns)
            for panel, spans in tile.column_panels(k, self.shape, self.columns, first, first + count):
                self._expand(k, panel, len(spans), expanded)
                for _, indices in tile.row_tiles(k, rows, self.height):
                    addresses, outs = zip(*map(row, indices), strict=True)
                    sums = tile.multiply(k, addresses, depth, expanded, self.shape.columns, len(spans))
                    tile.store_tile(k, sums, spans, outs)

    @property
    def _per_word(self) -> int:
        return 32 // self.bits

    @property
    def _blocks(self) -> int:
        return dims.static(self.scales.shape[1])

    def _parameters(self, k: Kernel, panel: Index, block: Index, vector: int) -> tuple[Val, Val]:
        span = Span.whole(vector * self.shape.lanes, self.shape.lanes)
        return k.tensor(self.scales)[panel, block].load(span), k.tensor(self.zeros)[panel, block].load(span).to(F32)

    def _word(self, k: Kernel, panel: Index, block: Index, word: Index) -> Pointer:
        return k.tensor(self.words)[panel, block * (self.block // self._per_word) + word].base

    def _prefetch(self, words: Pointer) -> None:
        for line in range(0, self.shape.columns, CACHE_LINE // U32.itemsize):
            (words + PREFETCHED_WORDS + line).prefetch(into_l1=True)

    def _expand(self, k: Kernel, panel: Index, vectors: int, into: Pointer) -> None:
        lanes = self.shape.lanes
        for block in k.loop(self._blocks):
            parameters = [self._parameters(k, panel, block, v) for v in range(vectors)]
            for word in k.loop(self.block // self._per_word):
                source = self._word(k, panel, block, word)
                self._prefetch(source)
                steps = into + (block * self.block + word * self._per_word) * self.shape.columns
                for v, (scale, zero) in enumerate(parameters):
                    packed = source.vector(v * lanes, lanes)
                    for i in range(self._per_word):
                        stored = (packed >> i * self.bits & (1 << self.bits) - 1).bits_as(I32).to(F32)
                        steps.store(Span.whole(i * self.shape.columns + v * lanes, lanes), (stored - zero) * scale)

    def _directly(self, k: Kernel, first: Index, count: Index, rows: Index, row: Row) -> None:
        length = self._blocks * self.block
        inputs, block_sums = (k.scratch(F32, MOST_DIRECT_ROWS * size) for size in (length, self._blocks))
        for number in k.loop(rows):
            self._stage(k, row(number)[0], inputs + number * length, block_sums + number * self._blocks)
        width, lanes = self.shape.columns, self.shape.lanes
        totals = k.scratch(F32, MOST_DIRECT_ROWS * width)
        for panel in k.loop(first + count, first):
            done: Index = 0
            for height in self._direct_heights(k):
                stop = rows - (rows - done) % height
                for top in k.loop(stop, done, height):
                    staged = inputs + top * length, block_sums + top * self._blocks
                    self._direct_tile(k, panel, height, *staged, totals + top * width)
                done = stop
            for _, spans in tile.column_panels(k, self.shape, self.columns, panel, panel + 1):
                for number in k.loop(rows):
                    sums = [totals.vector(number * width + v * lanes, lanes) for v in range(len(spans))]
                    tile.store_tile(k, [sums], spans, [row(number)[1]])

    def _direct_heights(self, k: Kernel) -> list[int]:
        """Beside its sums, a tile needs its words, one step's weights, an input and a mask."""
        return [height for height in (8, 4, 2, 1) if (height + 2) * self.shape.vectors + 2 <= k.target.registers]

    def _stage(self, k: Kernel, row: Pointer, inputs: Pointer, block_sums: Pointer) -> None:
        """Copy a row and sum its blocks. Weights are masked but not shifted, so inputs are scaled to make up."""
        each = self._per_word
        places = k.vector([k.constant(2.0 ** (-self.bits * (i % (each - 1))), F32) for i in range(each)])
        for span in k.spans(self._blocks * self.block, self.depth):
            inputs.store(span, k.constant(0, F32))
        for span in k.spans(self.depth):
            inputs.store(span, row.load(span))
        for block in k.loop(self._blocks):
            total = k.variable(k.constant(0, F32, each))
            for start in k.loop(self.block, step=each):
                span = Span.whole(block * self.block + start, each)
                total.value += (values := inputs.load(span))
                inputs.store(span, values * places)
            block_sums[block] = -across(total.value, Val.__add__)

    def _direct_tile(
        self, k: Kernel, panel: Index, height: int, inputs: Pointer, block_sums: Pointer, totals: Pointer
    ) -> None:
        """Multiply staged rows by a panel. Each weight is converted once for all of them."""
        vectors, lanes, each, length = self.shape.vectors, self.shape.lanes, self._per_word, self._blocks * self.block
        cells, nothing = list(np.ndindex(height, vectors)), k.constant(0, F32, lanes)
        spans = [Span.whole((row * vectors + v) * lanes, lanes) for row, v in cells]
        for span in spans:
            totals.store(span, nothing)
        # A low tile hides the latency with two sums for each cell.
        ways = 2 if len(cells) <= tile.LATENCY else 1
        for block in k.loop(self._blocks):
            sums = {cell: [k.variable(nothing) for _ in range(ways)] for cell in cells}
            words, first = self._word(k, panel, block, 0), inputs + block * self.block
            for down, along in k.strided_loop(self.block // each, 0, 1, (self.shape.columns, each)):
                self._prefetch(words + down)
                packed = [(words + down).vector(v * lanes, lanes) for v in range(vectors)]
                for i in range(each):
                    shift, mask = i * self.bits, (1 << self.bits) - 1
                    stored = [word >> shift if i == each - 1 else word & mask << shift for word in packed]
                    for row, v in cells:
                        factor = (first + along)[row * length + i]
                        sums[row, v][i % ways].add_product(stored[v].bits_as(I32).to(F32), factor)
                    k.settle(parts[i % ways].value for parts in sums.values())
            parameters = [self._parameters(k, panel, block, v) for v in range(vectors)]
            for (row, v), span in zip(cells, spans, strict=True):
                (scale, zero), (head, *rest) = parameters[v], (part.value for part in sums[row, v])
                centred = k.fma(zero, block_sums[row * self._blocks + block], sum(rest, head))
                totals.store(span, k.fma(centred, scale, totals.load(span)))
