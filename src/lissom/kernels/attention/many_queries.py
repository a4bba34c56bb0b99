"""Attention, a panel of queries at a time, in memory linear in the number of keys.

Everything is computed transposed, with a query in each lane. So keys and values are read where they lie, whatever
their strides, and the softmax needs no work across lanes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from lissom.codegen import Index, Pointer, Span, Val, maths
from lissom.codegen.lanes import transposed
from lissom.codegen.target import CACHE_LINE
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32
from lissom.kernels.attention.ranges import union
from lissom.kernels.core import arithmetic, summation
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink, Writer
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import dense
from lissom.kernels.products import tile
from lissom.kernels.products.panels import MANY_ROWS
from lissom.kernels.products.tile import Depth, TileShape
from lissom.ops.fused import Attention, Formula

# From this many queries and keys on, it pays to copy the keys and values into the order in which they are read.
LONG = 400


def attend(
    ctx: KernelContext,
    op: Attention,
    runs: Dim,
    sink: Sink,
    queries: View,
    keys: View,
    values: View,
    operands: Sequence[View],
) -> None:
    """Keys and values have a row for each position. `runs` is 1, or 0 in a call that is the other kernel's."""
    *batch, count, width = sink.shape
    length, depth = keys.shape[-2:]
    queries, values = queries.expand((*batch, count, depth)), values.move_axis(-1, -2)
    ranges = operands[-1].expand((*batch, count, 2)) if op.has_ranges else None
    if min(ctx.nominal(count), ctx.nominal(length)) >= LONG:
        keys, values = dense(ctx, keys), dense(ctx, values)
    keys, values = keys.expand((*batch, length, depth)), values.expand((*batch, width, length))
    masks = [
        _by_key(ctx, operand).expand((*batch, length, count)) for operand in operands[: len(operands) - op.has_ranges]
    ]
    shape = tile.choose_tile(ctx.target, F32, MANY_ROWS, ctx.nominal(count))
    if shape.vectors * 2 > shape.rows:
        # Narrow panels keep the scores in the first-level cache, and waste less on the last queries.
        vectors = ctx.target.registers // 8
        shape = TileShape((ctx.target.registers - 1 - vectors) // vectors, vectors, shape.lanes)

    detail = f"{dims.show((*batch, count, depth))} on {length} keys {op.describe()} {shape}"
    flops = 2 * dims.product((runs, *batch, count, length, depth + width))
    ctx.launch(
        "attention",
        sink.describe(detail),
        flops,
        _by_panels,
        op,
        shape,
        runs,
        sink,
        queries,
        keys,
        values,
        ranges,
        *masks,
    )


def _by_panels(
    ctx: KernelContext,
    k: Kernel,
    op: Attention,
    shape: TileShape,
    runs: Dim,
    sink: Sink,
    queries: View,
    keys: View,
    values: View,
    ranges: View | None,
    *masks: View,
) -> None:
    (*batch, count, width), (length, depth) = sink.shape, keys.shape[-2:]
    panel, scores, mixed = (k.scratch(F32, (rows + shape.lanes) * shape.columns) for rows in (depth, length, width))
    cycles = ctx.nominal(length * (depth + width + 16)) * shape.vectors / tile.PIPES
    for *indices, number in ctx.nest(k, (*batch, dims.ceildiv(count, shape.columns)), cycles):
        first: Index = 0
        seen = k.size(length)
        if ranges:
            top, queried = k.share(number, shape.columns, count)
            first, stop = union(k, [k.tensor(ranges)[*indices, top]], queried, k.size(ranges.strides[-2]))
            seen = stop - first
        own_keys, *extras = (_from(k.tensor(view)[indices], 0, first) for view in (keys, *masks))
        for _, spans in tile.column_panels(k, shape, count, number, number + 1):
            head = _Head(k, shape, spans, scores, seen)
            head.load_queries(k.tensor(queries)[indices], k.size(depth), panel)
            peaks = head.score(own_keys, k.size(depth), panel, op.before, extras[: op.before_operands])
            scales = head.exponentiate(peaks, _next_head(k, (keys, values.move_axis(-1, -2)), indices, number))
            if op.after.terms:
                scales = head.finish_weights(scales, op.after, extras[op.before_operands :])
            head.mix(_from(k.tensor(values)[indices], 1, first), k.size(width), scales, mixed)
            head.store(mixed, k.size(width), sink.open(k)[indices])
    k.task_count *= runs


def _from(matrix: Strided, axis: int, first: Index) -> Strided:
    return Strided(matrix.base + first * matrix.strides[axis], matrix.strides)


def _next_head(k: Kernel, views: Sequence[View], indices: Sequence[Index], panel: Index) -> list[Strided]:
    """A line of each key's and value's features in the head after this one. Each panel of queries picks another."""
    lines = []
    for view in views:
        if indices and view.strides[-1] == 1 and view.strides[-3] != 0:
            rows, line = k.tensor(view)[*indices[:-1], indices[-1] + 1], CACHE_LINE // F32.itemsize
            lines.append(Strided(rows.base + panel * line % k.size(dims.maximum(view.shape[-1], 1)), rows.strides))
    return lines


def _by_key(ctx: KernelContext, operand: View) -> View:
    """An operand of the scores as [..., keys, queries], with neighbouring queries next to each other."""
    swapped = operand.move_axis(-1, -2)
    return swapped if swapped.strides[-1] in (0, 1) else dense(ctx, swapped)


class _Head:
    """The stages for one panel of queries. Scratch holds a row of `shape.columns` for each key or feature."""

    def __init__(self, k: Kernel, shape: TileShape, spans: Sequence[Span], scores: Pointer, keys: Index) -> None:
        self.k, self.shape, self.scores, self.keys = k, shape, scores, keys
        # Lanes past the last query repeat it, so that every stage can treat the vectors alike.
        last = spans[0].start + k.minimum(spans[0].count, shape.lanes) - 1
        for span in spans[1:]:
            last = k.select(span.count > 0, span.start + span.count - 1, last)
        self.spans, self.last = spans, last

    def load_queries(self, queries: Strided, depth: Index, panel: Pointer) -> None:
        k, lanes = self.k, self.shape.lanes
        for v in k.loop(len(self.spans)):
            rows = [queries[k.minimum(self.spans[0].start + v * lanes + lane, self.last)] for lane in range(lanes)]
            for features in k.spans(depth):
                for lane, vector in enumerate(transposed([row.load(features) for row in rows])):
                    panel.store(self._slot(features.start + lane, v), vector)

    def score(
        self, keys: Strided, depth: Index, panel: Pointer, formula: Formula, masks: Sequence[Strided]
    ) -> list[Val]:
        """Give each query's highest score."""
        k, shape = self.k, self.shape
        for _, rows in tile.row_tiles(k, self.keys, shape.rows):
            addresses = [keys[row].base for row in rows]
            sums = tile.multiply(
                k, addresses, Depth(depth, stride=keys.strides[-1]), panel, shape.columns, len(self.spans)
            )
            for row, totals in zip(rows, sums, strict=True):
                for v, total in enumerate(totals):
                    self.scores.store(self._slot(row, v), self._apply(formula, total, masks, row, v))
        peaks = [k.variable(k.constant(-math.inf, F32, shape.lanes)) for _ in self.spans]
        for key in k.loop(self.keys):
            for v, peak in enumerate(peaks):
                # A NaN that this misses comes back through the sum.
                peak.value = maths.at_least(peak.value, self.scores.load(self._slot(key, v)))
        return [peak.value for peak in peaks]

    def exponentiate(self, peaks: Sequence[Val], needed_next: Sequence[Strided]) -> list[Val]:
        """Give the factors that would make each query's weights add up to one."""
        k = self.k
        totals = [k.variable(k.constant(0, F32, self.shape.lanes)) for _ in peaks]
        for _, start, stop in summation.runs(k, totals, (), self.keys):
            for key in k.loop(stop, start):
                for rows in needed_next:
                    rows[key].base.prefetch()
                for v, (peak, total) in enumerate(zip(peaks, totals, strict=True)):
                    weight = maths.exp_normal(self.scores.load(self._slot(key, v)) - peak)
                    self.scores.store(self._slot(key, v), weight)
                    total.value += weight
        return [1.0 / k.select(total.value.equals(0), 1, total.value) for total in totals]

    def finish_weights(self, scales: Sequence[Val], formula: Formula, masks: Sequence[Strided]) -> list[Val]:
        for key in self.k.loop(self.keys):
            for v, scale in enumerate(scales):
                weight = self.scores.load(self._slot(key, v)) * scale
                self.scores.store(self._slot(key, v), self._apply(formula, weight, masks, key, v))
        return [self.k.constant(1, F32)] * len(scales)

    def mix(self, values: Strided, width: Index, scales: Sequence[Val], mixed: Pointer) -> None:
        k, shape, depth = self.k, self.shape, Depth(self.keys, stride=values.strides[-1])
        for _, rows in tile.row_tiles(k, width, shape.rows):
            sums = tile.multiply(k, [values[row].base for row in rows], depth, self.scores, shape.columns, len(scales))
            for row, totals in zip(rows, sums, strict=True):
                for v, (total, scale) in enumerate(zip(totals, scales, strict=True)):
                    mixed.store(self._slot(row, v), total * scale)

    def store(self, mixed: Pointer, width: Index, out: Writer) -> None:
        k, lanes = self.k, self.shape.lanes
        for first in k.loop(self.last + 1 - self.spans[0].start, step=lanes):
            for features in k.spans(width):
                rows = (k.minimum(features.start + lane, width - 1) for lane in range(lanes))
                square = transposed([mixed.vector(row * self.shape.columns + first, lanes) for row in rows])
                # Backwards, so that the last query's own results are the ones that stay.
                for lane, vector in reversed(list(enumerate(square))):
                    out[k.minimum(self.spans[0].start + first + lane, self.last)].store(features, vector)

    def _apply(self, formula: Formula, value: Val, masks: Sequence[Strided], key: Index, v: int) -> Val:
        return arithmetic.compute(self.k, formula, [value, *(mask[key].load(self.spans[v]) for mask in masks)])

    def _slot(self, row: Index, v: Index) -> Span:
        return Span.whole(row * self.shape.columns + v * self.shape.lanes, self.shape.lanes)
