"""Attention of one panel of one head's queries, in memory linear in the number of keys.

Scores have a query in each lane, so keys are read where they lie, and the softmax needs no work across lanes. Results
have a feature in each lane, so values and results keep their rows. Only the queries are transposed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from lissom.codegen import Index, Span, Val, maths
from lissom.codegen.lanes import in_any_lane, joined, parted, transposed
from lissom.codegen.target import CACHE_LINE
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, I64
from lissom.kernels.core import arithmetic, summation
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import ABREAST, Writer
from lissom.kernels.products import tile
from lissom.kernels.products.tile import Depth, TileShape
from lissom.ops.fused import Attention, Formula, Literal, Term, clears_nan


@dataclass(frozen=True)
class Panels:
    """How panels attend: by `op`, on queries times `scale`, in tiles of keys by queries and of queries by features."""

    op: Attention
    scale: float
    scores: TileShape
    results: TileShape

    @classmethod
    def choose(cls, ctx: KernelContext, op: Attention, width: Dim) -> Panels:
        lanes, registers = ctx.target.lanes, ctx.target.registers
        # Narrow panels keep the scores in the first-level cache, and waste less on the last queries.
        vectors = 4 if registers >= 8 * lanes else 2
        rows = min(registers * 3 // 4 // vectors, tile.MOST_ROWS) - ctx.target.arch.is_compiled_again
        results = TileShape(rows, min(vectors, math.ceil(ctx.nominal(width) / lanes)), lanes)
        scale, op = (1.0, op) if ctx.exact else _split_scale(op)
        return cls(op, scale, TileShape(rows, vectors, lanes), results)

    @property
    def queries(self) -> int:
        """The most in a panel."""
        return self.scores.columns


@dataclass(frozen=True, eq=False)
class Head:
    """One head's matrices, with a row for each position. A mask has a row for each key, and a column for each query."""

    queries: Strided
    keys: Strided
    # With dense rows.
    values: Strided
    masks: Sequence[Strided]
    out: Writer
    # The number of keys, and the most that it can be.
    length: Index
    longest: Dim
    # The features of a key, and of a value.
    depth: Dim
    width: Dim
    # Matrices that the next head will use, each with the length of its rows. They are only prefetched.
    needed_next: Sequence[tuple[Strided, Index]] = ()


def attend_panel(k: Kernel, panels: Panels, head: Head, top: Index, count: Index) -> None:
    """Attend with `count` queries from row `top` on: at least one, and at most `panels.queries`."""
    panel, lanes = _Panel(k, panels, head, top, count), k.lanes
    for first in k.loop(count, step=lanes):
        panel.load_queries(first)
    last = panels.queries - lanes
    for _ in k.provided(count > last):
        whole = [Span.whole(first, lanes) for first in range(0, last, lanes)]
        panel.score([*whole, panel.span(last)], panels.scores.rows)
    for _ in k.provided(count <= last):
        for first in k.loop(count, step=lanes):
            panel.score([panel.span(first)], tile.MOST_ROWS)
    for first in k.loop(count, step=lanes):
        panel.finish_weights(first, panel.exponentiate(first))
    panel.mix()


class _Panel:
    """The stages. Rows of scratch have a column for each query, and `first` is the column at which a vector starts."""

    def __init__(self, k: Kernel, panels: Panels, head: Head, top: Index, count: Index) -> None:
        self.k, self.panels, self.head, self.top, self.count, self.pitch = k, panels, head, top, count, panels.queries
        self.queries, self.scores, self.peaks, self.factors = (
            k.scratch(F32, rows * self.pitch) for rows in (head.depth + k.lanes, head.longest + ABREAST, 1, 1)
        )

    def span(self, first: Index) -> Span:
        k, is_whole = self.k, isinstance(self.count, int) and self.count % self.k.lanes == 0
        return Span(first, k.lanes if is_whole else k.minimum(self.count - first, k.lanes), k.lanes)

    def load_queries(self, first: Index) -> None:
        """Lanes past the last query repeat it, so that every stage can treat the vectors alike."""
        k, last, scale = self.k, self.span(first).count - 1, self.panels.scale
        rows = [self.head.queries[self.top + first + k.minimum(lane, last)] for lane in range(k.lanes)]
        for features in k.spans(k.size(self.head.depth)):
            for lane, vector in enumerate(transposed([row.load(features) for row in rows])):
                self.queries.store(self._slot(features.start + lane, first), vector if scale == 1 else vector * scale)
        self.peaks.store(self._slot(0, first), k.constant(-math.inf, F32))

    def score(self, spans: Sequence[Span], height: int) -> None:
        """Store the scores of some neighbouring vectors of queries, and each query's highest."""
        k, op, keys, queries = self.k, self.panels.op, self.head.keys, self.queries + spans[0].start
        depth, masks = Depth(k.size(self.head.depth), stride=keys.strides[-1]), self.head.masks[: op.before_operands]
        for rows in _row_tiles(k, self.head.length, height, len(spans)):
            sums = tile.multiply(k, [keys[row].base for row in rows], depth, queries, self.pitch, len(spans))
            for span, column in zip(spans, zip(*sums, strict=True), strict=True):
                scores = [self._apply(op.before, x, masks, row, span) for row, x in zip(rows, column, strict=True)]
                for row, score in zip(rows, scores, strict=True):
                    self.scores.store(self._slot(row, span.start), score)
                # A NaN that this misses comes back through the sum. The old peak joins in early, because LLVM
                # would make a last choice between it and a new one into a masked store, which is slow on AMD.
                peak = self._slot(0, span.start)
                self.peaks.store(peak, _pairwise(maths.at_least, [self.peaks.load(peak), *scores]))

    def exponentiate(self, first: Index) -> Val:
        """Turn a vector of queries' scores into weights, and give their sum."""
        k, length = self.k, self.head.length
        peak, total = self.peaks.load(self._slot(0, first)), k.variable(k.constant(0, F32, k.lanes))
        for beyond in range(-length % ABREAST if isinstance(length, int) else ABREAST - 1):
            self.scores.store(self._slot(length + beyond, first), k.constant(-math.inf, F32))
        for _, start, stop in summation.runs(k, [total], (), length):
            for key in k.loop(stop, start, ABREAST):
                slots = [self._slot(key + row, first) for row in range(ABREAST)]
                weights = parted(maths.exp_weight(joined([self.scores.load(slot) - peak for slot in slots])), ABREAST)
                for slot, weight in zip(slots, weights, strict=True):
                    self.scores.store(slot, weight)
                total.value += _pairwise(Val.__add__, weights)
        return total.value

    def finish_weights(self, first: Index, total: Val) -> None:
        """Store a factor for each query's results. Only a formula needs the weights themselves to add up to one."""
        k, op, factor = self.k, self.panels.op, 1.0 / self.k.select(total.equals(0), 1, total)
        if clears_nan(op.after):
            # One NaN among a query's weights would make them all NaN.
            is_nan = total.differs(total)
            with k.when(in_any_lane(is_nan)):
                for key in k.loop(self.head.length):
                    slot = self._slot(key, first)
                    self.scores.store(slot, k.select(is_nan, 0, self.scores.load(slot)))
            factor = k.select(is_nan, 1, factor)
        elif op.after.terms:
            span, masks = self.span(first), self.head.masks[op.before_operands :]
            for key in k.loop(self.head.length):
                slot = self._slot(key, first)
                self.scores.store(slot, self._apply(op.after, self.scores.load(slot) * factor, masks, key, span))
            factor = k.constant(1, F32)
        self.factors.store(self._slot(0, first), factor)

    def mix(self) -> None:
        k, head, shape = self.k, self.head, self.panels.results
        depth, columns = Depth(head.length, stride=self.pitch), shape.columns
        packed = self._packed_values() if head.values.strides[0] != k.size(head.width) else None
        for number, spans in self._column_panels():
            for rows in _row_tiles(k, self.count, shape.rows, len(spans)):
                self._prefetch(rows, spans)
                weights = [self.scores + row for row in rows]
                if packed:
                    sums = tile.multiply(k, weights, depth, packed[number].base, columns, len(spans))
                else:
                    values, pitch = head.values.base + spans[0].start, head.values.strides[0]
                    sums = tile.multiply(k, weights, depth, values, pitch, len(spans), spans=spans)
                results = [[x * self.factors[row] for x in totals] for row, totals in zip(rows, sums, strict=True)]
                tile.store_tile(k, results, spans, [head.out[self.top + row] for row in rows])

    def _packed_values(self) -> Strided:
        """The values in scratch, as [panel, key, column]. Rows that the task's last panel left there are kept.

        Where heads are interleaved, their rows lie so far apart that they crowd each other out of the cache.
        """
        k, head, columns = self.k, self.head, self.panels.results.columns
        scratch = k.scratch(F32, dims.ceildiv(head.width, columns) * head.longest * columns)
        packed = Strided(scratch, (k.size(head.longest * columns), columns, 1))
        source, held = k.local(I64, 1), k.local(I64, 1)
        with k.prologue():
            source[0] = held[0] = 0
        kept = k.select(source[0].equals(head.values.base.address), held[0], 0)
        for key in k.loop(head.length, kept):
            for number, spans in self._column_panels():
                for v, span in enumerate(spans):
                    packed[number, key].store(Span.whole(v * k.lanes, k.lanes), head.values[key].load(span))
        source[0], held[0] = head.values.base.address, k.maximum(kept, head.length)
        return packed

    def _column_panels(self) -> Iterator[tuple[Index, list[Span]]]:
        k, shape, width = self.k, self.panels.results, self.head.width
        return tile.column_panels(k, shape, width, 0, k.size(dims.ceildiv(width, shape.columns)))

    def _prefetch(self, rows: Sequence[Index], spans: Sequence[Span]) -> None:
        """Ask for the part of the next head's matrices that lies where this tile of results does."""
        line = CACHE_LINE // F32.itemsize
        for (matrix, features), offset in product(self.head.needed_next, range(0, len(spans) * self.k.lanes, line)):
            start = self.k.minimum(spans[0].start + offset, features - 1)
            for row in rows:
                (matrix[self.top + row].base + start).prefetch()

    def _apply(self, formula: Formula, value: Val, masks: Sequence[Strided], key: Index, span: Span) -> Val:
        queries = span.at(self.top + span.start)
        return arithmetic.compute(self.k, formula, [value, *(mask[key].load(queries) for mask in masks)])

    def _slot(self, row: Index, first: Index) -> Span:
        return Span.whole(row * self.pitch + first, self.k.lanes)


def _split_scale(op: Attention) -> tuple[float, Attention]:
    """The factor by which the scores are first scaled down, which costs less on the queries, and `op` without it."""
    match [(term.op.primitive, *term.operands) for term in op.before.terms[:1]]:
        case [("mul", 0, Literal(value=value))] | [("mul", Literal(value=value), 0)]:
            scale = float(value)
        case [("div", 0, Literal(value=value))] if value:
            scale = 1 / float(value)
        case _:
            return 1.0, op
    rest, scaled = op.before.terms[1:], 1 + op.before_operands
    if not 2**-16 < scale <= 1 or any(0 in term.operands for term in rest):
        return 1.0, op

    def renumbered(x: int | Literal) -> int | Literal:
        return x if isinstance(x, Literal) or x < scaled else 0 if x == scaled else x - 1

    return scale, replace(op, before=Formula(tuple(Term(x.op, tuple(map(renumbered, x.operands))) for x in rest)))


def _row_tiles(k: Kernel, count: Index, height: int, vectors: int) -> Iterator[list[Index]]:
    """Cut rows into tiles of nearly equal height. If the count is open, the last tile may repeat a row."""
    if isinstance(count, int):
        yield from (rows for _, rows in (tile.row_tiles(k, count, height) if count else ()))
        return
    # A tile with no more sums than the pipes hold would gain nothing by being lower.
    low = height - (height * vectors > k.target.pipes * tile.LATENCY)
    tall = k.maximum(count - (count + (height - 1)) // height * low, 0) * height if low < height else 0
    for first in k.loop(tall, step=height):
        yield [first + row for row in range(height)]
    for first in k.loop(count, tall, low):
        yield [k.minimum(first + row, count - 1) for row in range(low)]


def _pairwise(combine: Callable[[Val, Val], Val], values: Sequence[Val]) -> Val:
    half = len(values) // 2
    return combine(_pairwise(combine, values[:half]), _pairwise(combine, values[half:])) if half else values[0]
