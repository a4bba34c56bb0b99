"""Attention of one panel of one head's queries, in memory linear in the number of keys.

Scores have a query in each lane, so keys are read where they lie, and the softmax needs no work across lanes. Results
have a feature in each lane, so values are read where they lie too. Only the queries are transposed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from lissom.codegen import Index, Span, Val, maths
from lissom.codegen.lanes import in_any_lane, joined, parted, transposed
from lissom.codegen.target import CACHE_LINE
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32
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
        rows = min(registers * 3 // 4 // vectors, tile.MOST_ROWS)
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
    for _ in k.provided(count >= panels.queries):
        panel.score([Span.whole(first, lanes) for first in range(0, panels.queries, lanes)], panels.scores.rows)
    for _ in k.provided(count < panels.queries):
        for first in k.loop(count, step=lanes):
            panel.score([panel.span(first)], tile.PIPES * tile.LATENCY)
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
                # A NaN that this misses comes back through the sum.
                peak = self._slot(0, span.start)
                self.peaks.store(peak, maths.at_least(self.peaks.load(peak), _pairwise(maths.at_least, scores)))

    def exponentiate(self, first: Index) -> Val:
        """Turn a vector of queries' scores into weights, and give their sum."""
        k, length = self.k, self.head.length
        peak, total = self.peaks.load(self._slot(0, first)), k.variable(k.constant(0, F32, k.lanes))
        for beyond in range(-length % ABREAST if isinstance(length, int) else ABREAST - 1):
            self.scores.store(self._slot(length + beyond, first), k.constant(-math.inf, F32))
        for _, start, stop in summation.runs(k, [total], (), length):
            for key in k.loop(stop, start, ABREAST):
                self._prefetch(first, key // ABREAST)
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
        for _, spans in tile.column_panels(k, shape, head.width, 0, (k.size(head.width) + (columns - 1)) // columns):
            values, pitch = head.values.base + spans[0].start, head.values.strides[0]
            for rows in _row_tiles(k, self.count, shape.rows, len(spans)):
                weights = [self.scores + row for row in rows]
                sums = tile.multiply(k, weights, depth, values, pitch, len(spans), spans=spans)
                results = [[x * self.factors[row] for x in totals] for row, totals in zip(rows, sums, strict=True)]
                tile.store_tile(k, results, spans, [head.out[self.top + row] for row in rows])

    def _prefetch(self, first: Index, turn: Index) -> None:
        """Ask for one more line of the next head's rows at the positions of a vector of queries."""
        k = self.k
        row, start = self.top + first + turn % k.lanes, turn // k.lanes * (CACHE_LINE // F32.itemsize)
        for matrix, features in self.head.needed_next:
            (matrix[row].base + k.minimum(start, features - 1)).prefetch()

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
    """Cut rows into tiles. An open count ends in the lowest tiles that keep the pipes busy, which may repeat a row."""
    if isinstance(count, int):
        yield from (rows for _, rows in (tile.row_tiles(k, count, height) if count else ()))
        return
    low = min(math.ceil(tile.PIPES * tile.LATENCY / vectors), height)
    tall = count - count % height if low < height else 0
    for first in k.loop(tall, step=height):
        yield [first + row for row in range(height)]
    for first in k.loop(count, tall, low):
        yield [k.minimum(first + row, count - 1) for row in range(low)]


def _pairwise(combine: Callable[[Val, Val], Val], values: Sequence[Val]) -> Val:
    half = len(values) // 2
    return combine(_pairwise(combine, values[:half]), _pairwise(combine, values[half:])) if half else values[0]
