"""Products with a matrix of any size in compressed form.

Vectors run along the rows of the dense operand: each stored weight scales a panel of them, with the sums in registers.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lissom.codegen import Index, Pointer, Span, Val, Variable
from lissom.ir import dims
from lissom.ir.dtypes import I32, I64
from lissom.kernels import pointwise
from lissom.kernels.core import summation
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink, Writer
from lissom.kernels.core.view import View
from lissom.ops import SparseMatMul

# Enough independent sums to hide the latency of a multiply-add, for a panel and for a lone row.
ACCUMULATORS, CHAINS = 8, 4
# Cutting the depth into bands pays once a column has this many entries in each, to make up for parking its sums.
FEWEST_IN_BAND = 4
# The columns of a task that works in bands: enough to repay staging them, and few enough for their sums to stay in L2.
BANDED_COLUMNS = 768


@dataclass(frozen=True, eq=False)
class _Weights:
    """The compressed matrix, inside a kernel."""

    k: Kernel
    pointers: Pointer
    indices: Pointer
    values: Pointer
    # Whether a column may have so many entries that its sum must be blocked.
    is_long: bool = False

    def times_panel(self, column: Index, x: Strided, spans: Sequence[Span], initial: Sequence[Val] = ()) -> list[Val]:
        k = self.k
        sums = list(map(k.variable, initial or [k.constant(0, self.values.dtype, span.lanes) for span in spans]))
        for start, stop in self._runs(column, sums):
            for entry in k.loop(stop, start):
                weight, source = k.splat(self.values[entry], spans[0].lanes), x[self.indices[entry].to(I64)]
                for total, span in zip(sums, spans, strict=True):
                    total.add_product(weight, source.load(span))
        return [total.value for total in sums]

    def times_row(self, column: Index, x: Strided, row: Index) -> Val:
        k, cell = self.k, Span.whole(row, 1)
        sums = [k.variable(k.constant(0, self.values.dtype, 1)) for _ in range(CHAINS)]
        for start, stop in self._runs(column, sums):
            rest = stop - (stop - start) % CHAINS
            for first, last, chains in ((start, rest, CHAINS), (rest, stop, 1)):
                for entry in k.loop(last, first, chains):
                    for chain in range(chains):
                        source = x[self.indices[entry + chain].to(I64)]
                        sums[chain].add_product(source.load(cell), self.values[entry + chain])
        return sum((total.value for total in sums[1:]), sums[0].value)

    def _runs(self, column: Index, sums: Sequence[Variable]) -> Iterator[tuple[Val, Val]]:
        first, end = self.pointers[column].to(I64), self.pointers[column + 1].to(I64)
        if not self.is_long:
            yield first, end
            return
        for _, start, stop in summation.runs(self.k, sums, (), end - first):
            yield first + start, first + stop


@dataclass(frozen=True)
class _Bands:
    """The matrix cut along its depth, so that the part of a panel that one band reads stays in L1."""

    op: SparseMatMul
    depth: int
    # The compressed columns of the first band, then of the second, and so on. Indices count from the band's start.
    matrix: tuple[View, ...]
    # For each band, the order of the columns. Those of a chunk go by length, so that the processor can foretell it.
    turns: View

    @classmethod
    def cut(cls, op: SparseMatMul, matrix: Sequence[View], depth: int, chunk: int) -> _Bands | None:
        pointers, indices, values = (np.asarray(view.constant) for view in matrix)
        count = -(-op.depth // depth)
        if count < 2 or len(values) < FEWEST_IN_BAND * count * op.columns:
            return None
        runs = indices.astype(I64) // depth * op.columns + np.repeat(np.arange(op.columns), np.diff(pointers))
        band, column = np.divmod(np.arange(count * op.columns), op.columns)
        # The last band stores the results, which is best done in order.
        lengths = np.bincount(runs, minlength=len(band)) * (band < count - 1)
        turns = np.lexsort((lengths, column // chunk, band))
        runs = np.argsort(turns)[runs]
        order = np.argsort(runs, kind="stable")
        starts = np.searchsorted(runs[order], np.arange(count * op.columns + 1)).astype(pointers.dtype)
        banded = starts, (indices[order] % depth).astype(I32), values[order]
        return cls(op, depth, tuple(map(View.of, banded)), View.of((column[turns] % chunk).astype(I32)))

    def multiply(self, k: Kernel, x: Strided, out: Writer, top: Index, left: Index, width: Index, lanes: int) -> None:
        """Multiply one whole panel. Each sum is taken in the same order as without bands."""
        pointers, indices, values = map(k.pointer, self.matrix)
        weights, dtype, panel = _Weights(k, pointers, indices, values), x.base.dtype, ACCUMULATORS * lanes
        # Rows of `x` that lie a power of two apart would share a few sets of the cache, so each band is staged.
        staged, parked = (Strided(k.scratch(dtype, n * panel), (panel, 1)) for n in (self.depth, BANDED_COLUMNS))
        spans = [Span.whole(start, lanes) for start in range(0, panel, lanes)]
        count = -(-self.op.depth // self.depth)
        for first, stop in ((0, 1), (1, count - 1), (count - 1, count)):
            for band in k.loop(stop, first):
                for row in k.loop(self.depth if stop < count else self.op.depth - first * self.depth):
                    for span in spans:
                        staged[row].store(span, x[band * self.depth + row].load(span.at(top + span.start)))
                for turn in k.loop(width):
                    column = k.pointer(self.turns)[(run := band * self.op.columns + left + turn)].to(I64)
                    so_far = [parked[column].load(span) for span in spans] if first else []
                    sums = weights.times_panel(run, staged, spans, so_far)
                    for span, total in zip(spans, sums, strict=True):
                        if stop < count:
                            parked[column].store(span, total)
                        else:
                            out[left + column].store(span.at(top + span.start), total)


def sparse_matmul(ctx: KernelContext, op: SparseMatMul, sink: Sink, x: View, *matrix: View) -> None:
    if op.transposed:
        sink, x = sink.map(_turned), _turned(x)
    sink, (x,) = sink.collapse(x, stop=x.rank - 1)
    x, turned = pointwise.dense_rows(ctx, _turned(x)), sink.map(_turned)
    if turned.out.has_dense_rows:
        _multiply(ctx, op, turned, x, matrix)
        return
    # Transposing in squares afterwards is far cheaper than storing lane by lane.
    product = ctx.temporary(x.dtype, turned.shape)
    _multiply(ctx, op, Sink(product), x, matrix)
    if sink.formula.terms:
        operands = (pointwise.dense(ctx, _turned(product)), *sink.operands)
        pointwise.pointwise(ctx, Sink(sink.out, operands, sink.formula))
    else:
        pointwise.copy(ctx, _turned(product), sink.out)


def _turned(view: View) -> View:
    return view.move_axis(-1, -2)


def _multiply(ctx: KernelContext, op: SparseMatMul, sink: Sink, x: View, matrix: Sequence[View]) -> None:
    """Emit the product from [*batch, depth, rows] to [*batch, columns, rows]."""
    *batch, columns, rows = sink.shape
    stored, lanes = dims.static(matrix[-1].size), min(ctx.target.lanes_of(x.dtype), ctx.target.lanes)
    panel = ACCUMULATORS * lanes
    vectors = -(-min(ctx.nominal(rows), panel) // lanes)
    cycles = stored / op.columns * max(vectors, 2) + vectors * sink.cycles
    chunk = ctx.chunk(columns, cycles, ctx.nominal(dims.product(batch) * dims.maximum(rows // panel, 1)))
    band_depth = max(ctx.target.l1_bytes // (panel * x.dtype.itemsize), 1)
    band_chunk = -(-op.columns // (ctx.threads * -(-op.columns // (ctx.threads * BANDED_COLUMNS))))
    is_long = np.diff(np.asarray(matrix[0].constant)).max(initial=0) > summation.LONGEST_PLAIN
    is_narrow = isinstance(rows, int) and rows < panel
    bands = None if is_long or is_narrow else _Bands.cut(op, matrix, band_depth, band_chunk)
    if bands:
        chunk = band_chunk

    detail = f"{dims.show((*batch, rows, op.depth))} x {dims.show((op.depth, columns))} with {stored} entries"
    with ctx.kernel("csr matmul", sink.describe(detail), 2 * stored * rows * dims.product(batch)) as k:
        *position, row_part, column_part = k.tasks(*batch, dims.ceildiv(rows, panel), dims.ceildiv(columns, chunk))
        (top, height), (left, width) = k.share(row_part, panel, rows), k.share(column_part, chunk, columns)
        source, out = k.tensor(x)[position], sink.open(k)[position]
        if bands:
            for _ in k.provided(height >= panel):
                bands.multiply(k, source, out, top, left, width, lanes)
        for _ in k.provided(height < panel if bands else True):
            pointers, indices, values = map(k.pointer, matrix)
            weights = _Weights(k, pointers, indices, values, is_long)
            for _ in k.provided(height < 2):
                for column in k.loop(left + width, left):
                    out[column].store(Span.whole(top, 1), weights.times_row(column, source, top))
            for _ in k.provided(height > 1):
                for spans in _passes(k, top, height, lanes):
                    for column in k.loop(left + width, left):
                        for span, total in zip(spans, weights.times_panel(column, source, spans), strict=True):
                            out[column].store(span, total)


def _passes(k: Kernel, top: Index, height: Index, lanes: int) -> Iterator[list[Span]]:
    """Cover a panel's rows: at once if their number is known, and otherwise by its binary digits."""
    if isinstance(height, int):
        yield [Span(top + start, min(lanes, height - start), lanes) for start in range(0, height, lanes)]
        return
    for digit in reversed(range(ACCUMULATORS.bit_length())):
        size = lanes << digit
        with k.when((height & size) > 0):
            first = top + (height & -2 * size)
            yield [Span.whole(first + start, lanes) for start in range(0, size, lanes)]
    rest = height % lanes
    with k.when(rest > 0):
        yield [Span(top + height - rest, rest, lanes)]
