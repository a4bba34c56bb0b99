"""Rows rounded to 8 bits times weights of four or eight, each with a scale for every block of depth.

A block's sums are exact integers, which are scaled and added up in order of depth. So a row's result does not depend
on which tile it is in. The totals wait in the first-level cache, which leaves the registers to the integer sums, and
lets any number of rows pass by a block of weights that is unpacked once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import numpy as np

from lissom.codegen import Index, Pointer, Span, Val
from lissom.codegen.arch import dots
from lissom.codegen.lanes import reinterpreted
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, I16, I32, U8
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import dense_rows
from lissom.kernels.products import by_lane
from lissom.kernels.products.block_panels import Block, BlockPanels
from lissom.ops.integer import USUAL_ZERO, RoundedMatMul, record_words

# The rows that share the unpacking of a block.
TASK_ROWS = 64
# Of tiles. Their sums take up to half of the registers.
HEIGHTS = (8, 4, 2, 1)
# The panels that take turns, where main memory serves several streams faster than one.
STREAMS = 6
# More tasks would balance the threads better, but would leave each too few streams.
FEWEST_STREAMS = 4

# Gives a block's weights as vectors of bytes, from where a run of steps starts, the place in it, and the vector.
Operands = Callable[[Index, int, int], Val]


def matmul(ctx: KernelContext, op: RoundedMatMul, sink: Sink, x: View, weights: View, scale: View, zero: View) -> None:
    x = dense_rows(ctx, x).expand((*sink.shape[:-1], x.shape[-1]))
    sink, (x,) = sink.collapse(x, stop=x.rank - 1)
    arrays = [view.constant for view in (weights, scale, zero) if view.constant is not None]
    panels, depth = BlockPanels.pack(ctx, op.block, *arrays), weights.shape[0]
    detail = f"{dims.show((*x.shape[:-1], depth))} x {dims.show(weights.shape)} 8-bit inputs, {panels}"
    ctx.launch("matmul", sink.describe(detail), 2 * sink.out.size * depth, _multiply, sink, x, panels)


def _multiply(ctx: KernelContext, k: Kernel, sink: Sink, x: View, panels: BlockPanels) -> None:
    (*batch, rows, columns), count = sink.shape, dims.static(panels.view.shape[0])
    parts = _parts(ctx, panels, rows)
    *indices, row_part, part = k.tasks(*batch, dims.ceildiv(rows, TASK_ROWS), parts)
    (top, height), start, stop = k.share(row_part, TASK_ROWS, rows), part * count // parts, (part + 1) * count // parts
    inputs, out = k.tensor(x)[indices], sink.open(k)[indices]
    product = _Product(k, panels, inputs[top].base, inputs.strides[0], height)
    # The totals of a group of panels take no more room than those of one panel with all the rows.
    most = k.minimum(TASK_ROWS // height, 1 if ctx.target.arch.prefers_one_stream else STREAMS)
    groups = (stop - start + most - 1) // most
    each = (stop - start + groups - 1) // groups
    for first in k.loop(stop, start, each):
        abreast = k.minimum(each, stop - first)
        totals = product.totals(first, abreast)
        for panel in k.loop(abreast):
            for span in _columns_of(k, first + panel, panels.width, dims.static(columns)):
                for row in k.loop(height):
                    out[top + row].store(span, totals.vector((panel * height + row) * panels.width, span.lanes))


def _parts(ctx: KernelContext, panels: BlockPanels, rows: Dim) -> int:
    """How many tasks share the panels. They are cut for the fewest rows that there may be, which wait for memory."""
    count, blocks, size = dims.static_shape(panels.view.shape)
    fewest = min(rows, TASK_ROWS) if isinstance(rows, int) else 1
    arithmetic = fewest * panels.block * panels.width / ctx.target.lanes / 5
    ways = ctx.ways(count * blocks * max(size / ctx.weight_bytes_per_cycle, arithmetic))
    each_thread = max(count // ctx.threads // max(min(FEWEST_STREAMS, TASK_ROWS // 2 // fewest), 1), 1)
    return min(ways // ctx.threads * ctx.threads or ways, each_thread * ctx.threads, count)


def _columns_of(k: Kernel, panel: Index, width: int, columns: int) -> Iterator[Span]:
    whole, left = divmod(columns, width)
    for _ in k.provided(not left or (whole > 0 and panel < whole)):
        yield Span.whole(panel * width, width)
    for _ in k.provided(left > 0 and panel >= whole):
        yield Span(whole * width, left, max(1 << (left - 1).bit_length(), k.lanes))


def _dealt_out(operands: Operands, matrix: dots.MatrixStep) -> Operands:
    @cache
    def pair(run: Index, first: int, v: int) -> list[Val]:
        return matrix.regrouped([operands(run, first + n, v) for n in range(2)])

    return lambda run, number, v: pair(run, number - number % 2, v)[number % 2]


class _Product:
    """Writes the loops that take `count` rows of records, `stride` apart, through a few panels."""

    def __init__(self, k: Kernel, panels: BlockPanels, rows: Pointer, stride: Index, count: Index) -> None:
        self.k, self.panels, self.rows, self.stride, self.count = k, panels, rows, stride, count
        self.dot, self.vectors, self.steps = k.arch.block_dot, panels.width // k.lanes, panels.block // 4
        # Where sums are 16-bit, weights of eight bits go as two planes of four.
        self.planes = panels.bits // 4 if self.dot.sums == I16 else 1
        self.has_nibbles = panels.bits == 4 or self.planes > 1

    def totals(self, first: Index, panels: Index) -> Pointer:
        """The results for so many panels from the `first` on, as [panel, row, column] in scratch."""
        k, width = self.k, self.panels.width
        totals = k.scratch(F32, TASK_ROWS * width)
        for at in k.loop(panels * self.count * width, step=width):
            totals.store(Span.whole(at, width), k.constant(0, F32))
        for is_wanted, add in ((self.count < 2, self._add_row), (self.count > 1, self._add_tiles)):
            for _ in k.provided(is_wanted):
                for block in self.panels.stream(k, first, panels):
                    record = self.rows + block.number * record_words(self.panels.block)
                    add(block, record, totals + block.panel * (self.count * width))
        return totals

    def _add_row(self, block: Block, record: Pointer, totals: Pointer) -> None:
        self._add_tile(self.dot.row_dot, [record], self._operands(block), *self._parameters(block), totals)

    def _add_tiles(self, block: Block, record: Pointer, totals: Pointer) -> None:
        dot, operands = self.dot.tile_dot, self._operands(block)
        if dot and dot.matrix:
            operands = self._unpacked(_dealt_out(operands, dot.matrix))
        elif self.has_nibbles:
            operands = self._unpacked(operands)
        parameters = self._parameters(block)
        done: Index = 0
        for height in (height for height in HEIGHTS if 2 * height * self.vectors <= self.k.target.registers):
            stop = self.count - self.count % height
            for down, at in self.k.strided_loop(stop, done, height, (self.stride, self.panels.width)):
                records = [record + down + row * self.stride for row in range(height)]
                self._add_tile(dot, records, operands, *parameters, totals + at)
            done = stop

    def _add_tile(
        self,
        dot: dots.Dot | None,
        records: Sequence[Pointer],
        operands: Operands,
        scales: Sequence[Val],
        zeros: Sequence[Val | float],
        totals: Pointer,
    ) -> None:
        k, all_sums = self.k, self._sums_by_lane(dot, records, operands) if dot else self._sums(records, operands)
        for row, (record, sums) in enumerate(zip(records, all_sums, strict=True)):
            step, offset = (k.splat(record.of(F32)[self.steps + i], k.lanes) for i in range(2))
            for v, (each, scale, zero) in enumerate(zip(sums, scales, zeros, strict=True)):
                span = Span.whole(row * self.panels.width + v * k.lanes, k.lanes)
                totals.store(span, k.fma(k.fma(each.to(F32), step, offset * zero), scale, totals.load(span)))

    def _operands(self, block: Block) -> Operands:
        def nibbles(run: Index, number: int, v: int) -> Val:
            word = block.word(run // 2, number // 2, v, prefetches=number % 2 == 0)
            return (word >> 4 if number % 2 else word) & 0x0F0F0F0F

        @cache
        def halves(run: Index, number: int, v: int) -> list[Val]:
            both = reinterpreted(block.word(run // 2, number, v, prefetches=True), U8)
            return [reinterpreted(half, I32) for half in (both & 0x0F, both >> 4)]

        if not self.has_nibbles:
            return partial(block.word, prefetches=True)
        # NEON shifts single bytes, and has the registers to keep the second half of a word.
        return (lambda run, number, v: halves(run, number // 2, v)[number % 2]) if self.dot.row_dot else nibbles

    def _unpacked(self, packed: Operands) -> Operands:
        k, width = self.k, self.panels.width
        count = self.steps * self.planes
        unpacked, each = k.scratch(I32, count * width), min(count, dots.NIBBLE_STEPS)
        for run in k.loop(count, step=each):
            for number, v in np.ndindex(each, self.vectors):
                unpacked.store(Span.whole((run + number) * width + v * k.lanes, k.lanes), packed(run, number, v))
        return lambda run, number, v: unpacked.vector((run + number) * width + v * k.lanes, k.lanes)

    def _sums(self, records: Sequence[Pointer], operand: Operands) -> list[list[Val]]:
        """The int32 sums of a block, for each row and vector."""
        k, dot, each = self.k, self.dot, min(self.steps, dots.NIBBLE_STEPS)
        cells = list(np.ndindex(len(records), self.vectors))
        totals = {cell: k.variable(k.constant(0, I32, k.lanes)) for cell in cells}
        for run in k.loop(self.steps, step=each):
            for plane in range(self.planes):
                nothing = k.constant(0, I16, 2 * k.lanes)
                sums = {cell: nothing if dot.sums == I16 else total.value for cell, total in totals.items()}
                for step in range(each):
                    inputs = [k.splat(record[run + step], k.lanes) for record in records]
                    for v in range(self.vectors):
                        weights = operand(run * self.planes, step * self.planes + plane, v)
                        for row, x in enumerate(inputs):
                            sums[row, v] = dot.add(sums[row, v], x, weights)
                    k.settle(sums.values())
                for cell, total in totals.items():
                    total.value = total.value + k.arch.widened(sums[cell], 16**plane) if dot.sums == I16 else sums[cell]
        return [[totals[row, v].value for v in range(self.vectors)] for row in range(len(records))]

    def _sums_by_lane(self, dot: dots.Dot, records: Sequence[Pointer], operand: Operands) -> list[list[Val]]:
        k, each = self.k, min(self.steps, dots.NIBBLE_STEPS)
        sums = by_lane.Sums(k, dot, len(records), self.vectors)
        for run in k.loop(self.steps, step=each):
            sums.add_along([record + run for record in records], each, partial(operand, run))
        return sums.results()

    def _parameters(self, block: Block) -> tuple[list[Val], Sequence[Val | float]]:
        """Each vector's scales, and its zero points as multiples of the usual one."""
        (scales, zeros), bias = block.parameters(), self.dot.bias * (self.panels.bits == 8)
        if self.panels.zero is not None:
            return scales, [(self.panels.zero - bias) / USUAL_ZERO] * self.vectors
        return scales, [(zero.to(I32) - bias).to(F32) * (1 / USUAL_ZERO) for zero in zeros]
