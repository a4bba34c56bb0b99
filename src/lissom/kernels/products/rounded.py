"""Rows rounded to 8 bits times weights of four or eight, each with a scale for every block of depth.

A block's sums are exact integers, which are scaled and added up in order of depth. So a row's result does not depend
on which tile it is in. The totals wait in the first-level cache, which leaves the registers to the integer sums, and
lets any number of rows pass by a block of weights that is unpacked once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lissom.codegen import Index, Pointer, Span, Val
from lissom.codegen.arch import dots
from lissom.codegen.target import CACHE_LINE
from lissom.graph.weights import narrowest_float
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, I16, I32, U8, U32, Array, DType
from lissom.kernels.core import arithmetic, halves
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import dense_rows
from lissom.ops.integer import USUAL_ZERO, RoundedMatMul, record_words
from lissom.ops.quantize import integer_range

# The rows that share the unpacking of a block.
TASK_ROWS = 64
# Of tiles. Their sums take up to half of the registers.
HEIGHTS = (8, 4, 2, 1)
# Main memory serves several streams faster than one.
STREAMS, FEWEST_STREAMS = 6, 4
PREFETCHED_BYTES = 1024
# Weights are packed this many at a time, which stay in the cache.
PACKED_AT_ONCE = 1 << 18

# Gives a block's weights as vectors of bytes, from where a run of steps starts, the place in it, and the vector.
Operands = Callable[[Index, int, int], Val]


def matmul(ctx: KernelContext, op: RoundedMatMul, sink: Sink, x: View, weights: View, scale: View, zero: View) -> None:
    x = dense_rows(ctx, x).expand((*sink.shape[:-1], x.shape[-1]))
    sink, (x,) = sink.collapse(x, stop=x.rank - 1)
    arrays = [view.constant for view in (weights, scale, zero) if view.constant is not None]
    panels, depth = BlockPanels.pack(ctx, op.block, *arrays), weights.shape[0]
    detail = f"{dims.show((*x.shape[:-1], depth))} x {dims.show(weights.shape)} {panels}"
    ctx.launch("matmul", sink.describe(detail), 2 * sink.out.size * depth, _multiply, sink, x, panels)


@dataclass(frozen=True)
class BlockPanels:
    """Weights as one stream of bytes, [panel, block, byte]. A block holds its words, its scales and its zero points.

    A word has four bytes of one column. With four bits, their low halves are neighbours in depth, and their high halves
    the next four.
    """

    view: View
    width: int
    bits: int
    block: int
    scales: DType
    # The zero point, if all blocks have the same. Then it is not stored.
    zero: int | None

    @classmethod
    def pack(cls, ctx: KernelContext, block: int, weights: Array, scale: Array, zero: Array) -> BlockPanels:
        (depth, columns), (low, high) = weights.shape, integer_range(weights.dtype)
        bits, blocks, width = (high - low).bit_length(), -(-depth // block), min(4 * ctx.target.lanes, 32)
        narrow = narrowest_float(scale)
        narrow = narrow if arithmetic.converts(narrow, ctx.target) else F32
        zero = (zero.astype(I16) - low).astype(U8)
        shared = int(zero.flat[0]) if zero.min() == zero.max() else None
        parameters = [scale.astype(narrow)] + [zero] * (shared is None)
        flipped = -low ^ (dots.block_dot(ctx.target).bias if bits == 8 else 0)

        def panels(matrix: Array, length: int) -> Array:
            """[depth, columns] as [panel, column, depth], padded with zeros."""
            padded = np.zeros((-(-matrix.shape[1] // width) * width, length), matrix.dtype)
            padded[: matrix.shape[1], : len(matrix)] = matrix.T
            return padded.reshape(-1, width, length)

        def pieces() -> Iterator[Array]:
            each = max(PACKED_AT_ONCE // depth // width, 1) * width
            for part in (slice(start, start + each) for start in range(0, columns, each)):
                stored = (panels(weights[:, part].view(U8), blocks * block) & high - low ^ flipped).view(U32)
                words = stored[..., 0::2] | stored[..., 1::2] << 4 if bits == 4 else stored
                fields = [words, *(panels(np.broadcast_to(x, (blocks, columns))[:, part], blocks) for x in parameters)]
                by_block = (np.ascontiguousarray(x.swapaxes(1, 2)).reshape(len(x), blocks, -1) for x in fields)
                yield np.concatenate([x.view(U8) for x in by_block], -1)

        size = width * (block * bits // 8 + sum(x.itemsize for x in parameters))
        view = View.stored(ctx.weights.add(pieces()), U8, (-(-columns // width), blocks, size))
        return cls(view, width, bits, block, narrow, shared)

    def __str__(self) -> str:
        return f"8-bit inputs, {self.bits}-bit weights in blocks of {self.block}"


def _multiply(ctx: KernelContext, k: Kernel, sink: Sink, x: View, panels: BlockPanels) -> None:
    (*batch, rows, columns), count = sink.shape, dims.static(panels.view.shape[0])
    parts = _parts(ctx, panels, rows)
    *indices, row_part, part = k.tasks(*batch, dims.ceildiv(rows, TASK_ROWS), parts)
    (top, height), start, stop = k.share(row_part, TASK_ROWS, rows), part * count // parts, (part + 1) * count // parts
    inputs, out = k.tensor(x)[indices], sink.open(k)[indices]
    product = _Product(k, panels, inputs[top].base, inputs.strides[0], height)
    # The totals of a group of panels take no more room than those of one panel with all the rows.
    most = k.minimum(TASK_ROWS // height, STREAMS)
    groups = (stop - start + most - 1) // most
    each = (stop - start + groups - 1) // groups
    for first in k.loop(stop, start, each):
        abreast = k.minimum(each, stop - first)
        totals = product.totals(k.tensor(panels.view)[first].base, abreast)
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
    return min(ways, each_thread * ctx.threads, count)


def _columns_of(k: Kernel, panel: Index, width: int, columns: int) -> Iterator[Span]:
    whole, left = divmod(columns, width)
    for _ in k.provided(not left or (whole > 0 and panel < whole)):
        yield Span.whole(panel * width, width)
    for _ in k.provided(left > 0 and panel >= whole):
        yield Span(whole * width, left, max(1 << (left - 1).bit_length(), k.lanes))


class _Product:
    """Writes the loops that take `count` rows of records, `stride` apart, through a few panels."""

    def __init__(self, k: Kernel, panels: BlockPanels, rows: Pointer, stride: Index, count: Index) -> None:
        self.k, self.panels, self.rows, self.stride, self.count = k, panels, rows, stride, count
        self.dot, self.vectors, self.steps = dots.block_dot(k.target), panels.width // k.lanes, panels.block // 4
        # Where sums are 16-bit, weights of eight bits go as two planes of four.
        self.planes = panels.bits // 4 if self.dot.sums == I16 else 1
        self.has_nibbles = panels.bits == 4 or self.planes > 1

    def totals(self, weights: Pointer, panels: Index) -> Pointer:
        """The results for so many panels, as [panel, row, column] in scratch."""
        k, width = self.k, self.panels.width
        totals = k.scratch(F32, TASK_ROWS * width)
        for at in k.loop(panels * self.count * width, step=width):
            totals.store(Span.whole(at, width), k.constant(0, F32))
        for _ in k.provided(self.count < 2):
            for block, row, into in self._blocks(weights, panels, totals):
                self._add_tile([row], self._operands(block), *self._parameters(block), into)
        for _ in k.provided(self.count > 1):
            for block, row, into in self._blocks(weights, panels, totals):
                self._add_tiles(block, row, into)
        return totals

    def _blocks(self, weights: Pointer, panels: Index, totals: Pointer) -> Iterator[tuple[Pointer, Pointer, Pointer]]:
        """Visit the panels' blocks in turns. Give each one's address, the first row's record, and the totals."""
        k, (_, blocks, size) = self.k, dims.static_shape(self.panels.view.shape)
        pitch, record = blocks * size, record_words(self.panels.block)
        ahead = min(-(-PREFETCHED_BYTES // size), blocks) * size
        for down, along in k.strided_loop(blocks, 0, 1, (size, record)):
            # From its end, a stream runs on into the next group of panels, or into the next layer.
            distance = k.select(down + ahead < pitch, ahead, (panels - 1) * pitch + ahead)
            for across, at in k.strided_loop(panels, 0, 1, (pitch, self.count * self.panels.width)):
                block = weights + down + across
                for line in range(0, size, CACHE_LINE):
                    (block + distance + line).prefetch(into_l1=True)
                yield block, self.rows + along, totals + at

    def _add_tiles(self, block: Pointer, record: Pointer, totals: Pointer) -> None:
        operands = self._unpacked(block) if self.has_nibbles else self._operands(block)
        parameters = self._parameters(block)
        done: Index = 0
        for height in (height for height in HEIGHTS if 2 * height * self.vectors <= self.k.target.registers):
            stop = self.count - self.count % height
            for down, at in self.k.strided_loop(stop, done, height, (self.stride, self.panels.width)):
                records = [record + down + row * self.stride for row in range(height)]
                self._add_tile(records, operands, *parameters, totals + at)
            done = stop

    def _add_tile(
        self,
        records: Sequence[Pointer],
        operands: Operands,
        scales: Sequence[Val],
        zeros: Sequence[Val | float],
        totals: Pointer,
    ) -> None:
        k = self.k
        for row, (record, sums) in enumerate(zip(records, self._sums(records, operands), strict=True)):
            step, offset = (k.splat(record.of(F32)[self.steps + i], k.lanes) for i in range(2))
            for v, (each, scale, zero) in enumerate(zip(sums, scales, zeros, strict=True)):
                span = Span.whole(row * self.panels.width + v * k.lanes, k.lanes)
                totals.store(span, k.fma(k.fma(each.to(F32), step, offset * zero), scale, totals.load(span)))

    def _operands(self, block: Pointer) -> Operands:
        k, words = self.k, block.of(I32)

        def operand(run: Index, number: int, v: int) -> Val:
            each = 1 + self.has_nibbles
            word = words.vector((run // each + number // each) * self.panels.width + v * k.lanes, k.lanes)
            if not self.has_nibbles:
                return word
            return (word.bits_as(U32) >> 4 if number % 2 else word).bits_as(I32) & 0x0F0F0F0F

        return operand

    def _unpacked(self, block: Pointer) -> Operands:
        k, width, packed = self.k, self.panels.width, self._operands(block)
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
                    total.value = total.value + dots.widened(sums[cell], 16**plane) if dot.sums == I16 else sums[cell]
        return [[totals[row, v].value for v in range(self.vectors)] for row in range(len(records))]

    def _parameters(self, block: Pointer) -> tuple[list[Val], Sequence[Val | float]]:
        """Each vector's scales, and its zero points as multiples of the usual one."""
        k, panels, starts = self.k, self.panels, range(0, self.panels.width, self.k.lanes)
        stored = (block + panels.width * panels.block * panels.bits // 8).of(panels.scales)
        scales, bias = [halves.widened(stored.vector(at, k.lanes)) for at in starts], self.dot.bias * (panels.bits == 8)
        if panels.zero is not None:
            return scales, [(panels.zero - bias) / USUAL_ZERO] * self.vectors
        zeros = ((stored + panels.width).of(U8).vector(at, k.lanes).to(I32) - bias for at in starts)
        return scales, [zero.to(F32) * (1 / USUAL_ZERO) for zero in zeros]
