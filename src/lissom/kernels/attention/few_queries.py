"""Attention for a few queries, as when a decoder makes a token. It is bound by reading the keys and values.

A task takes one chunk of them, for all the heads that share it, and gives a softmax of its own. A second step weighs
the chunks against each other. Their length follows from the cache's, so the threads never change a result.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from lissom.codegen import Index, Pointer, Span, Val, maths
from lissom.codegen.lanes import across, sums_of
from lissom.codegen.target import CACHE_LINE
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32
from lissom.kernels.attention.ranges import union
from lissom.kernels.core import arithmetic
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.products.tile import row_tiles
from lissom.ops.fused import Attention, Formula, clears_nan

# Long chunks stream faster, and short ones share a short cache evenly between threads.
SHORT_CHUNK, LONG_CHUNK, MANY_KEYS = 128, 256, 1024
KEYS_AT_ONCE = 4
# A cache has small pages, so even a processor that prefers one stream needs a second to hide their look-ups.
STREAMS, FEWEST_STREAMS = 8, 2
LINE = CACHE_LINE // F32.itemsize


def fits(op: Attention, keys: View, values: View) -> bool:
    has_plain_rows = all(x.has_dense_rows and isinstance(x.shape[-1], int) and x.shape[-1] != 0 for x in (keys, values))
    return has_plain_rows and (not op.after.terms or clears_nan(op.after))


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
    (*batch, count, width), (length, depth) = sink.shape, keys.shape[-2:]
    shapes = [(count, depth), (length, depth), (length, width), *[(count, length)] * op.before_operands, (count, 2)]
    views = [x.expand((*batch, *shape)) for x, shape in zip((queries, keys, values, *operands), shapes, strict=False)]
    if not batch or not isinstance(batch[-1], int) or any(x.strides[-3] != 0 for x in views[1:3]):
        # Each head is a group of its own.
        sink, views = sink.map(lambda x: x.new_axis(x.rank - 2)), [x.new_axis(x.rank - 2) for x in views]
    rows, chunks = (*sink.shape[:-2], count * runs), dims.ceildiv(length, _chunk_length(length))
    parts, statistics = ctx.temporary(F32, (*rows, chunks, width)), ctx.temporary(F32, (*rows, 2, chunks))
    detail = f"{dims.show((*batch, count, depth))} on {length} keys {op.describe()} in chunks"
    flops = 2 * dims.product((*rows, length, depth + width))
    ctx.launch("attention", detail, flops, _by_chunks, op, runs, parts, statistics, *views)
    ctx.launch("join chunks", sink.describe(dims.show(parts.shape)), 0, _join, op, sink, parts, statistics)


def _chunk_length(keys: Dim) -> Dim:
    return SHORT_CHUNK + (LONG_CHUNK - SHORT_CHUNK) * dims.minimum(keys // MANY_KEYS, 1)


def _by_chunks(
    ctx: KernelContext,
    k: Kernel,
    op: Attention,
    runs: Dim,
    parts: View,
    statistics: View,
    queries: View,
    keys: View,
    values: View,
    *others: View,
) -> None:
    (*batch, group, count, chunks, width), (length, depth) = parts.shape, keys.shape[-2:]
    most_heads = min(dims.static(group), (ctx.target.registers - 1) // (KEYS_AT_ONCE + 1))
    weights, sizes = [k.scratch(F32, LONG_CHUNK) for _ in range(most_heads)], (dims.static(depth), dims.static(width))
    cycles = SHORT_CHUNK * ctx.nominal(group * (depth + width)) / k.lanes
    for *indices, number in ctx.nest(k, (*batch, chunks), cycles):
        start, size = k.share(number, _chunk_length(length), length)
        for query in k.loop(k.size(count)):
            for _, heads in row_tiles(k, dims.static(group), most_heads):
                rows = [(*indices, head, query) for head in heads]
                first, seen = start, size
                if op.has_ranges:
                    lowest, stop = union(k, [k.tensor(others[-1])[row] for row in rows])
                    first = k.maximum(lowest, start)
                    seen = k.maximum(k.minimum(stop, start + size) - first, 0)
                shared = (*indices, 0)
                chunk = _Chunk(
                    k, k.tensor(keys)[shared], k.tensor(values)[shared], sizes, first, seen, weights[: len(rows)]
                )
                chunk.score([k.tensor(queries)[row] for row in rows])
                for row, scores in zip(rows, chunk.weights, strict=True):
                    masks = [k.tensor(mask)[row] for mask in others[: op.before_operands]]
                    for side, statistic in enumerate(chunk.exponentiate(scores, op.before, masks)):
                        k.tensor(statistics)[*row, side, number].base[0] = statistic
                chunk.mix([k.tensor(parts)[*row, number] for row in rows])
    k.task_count *= runs


@dataclass(frozen=True, eq=False)
class _Chunk:
    """`count` keys and values from the `first` on, and a row of weights for each head."""

    k: Kernel
    keys: Strided
    values: Strided
    # The features of a key, and of a value.
    sizes: tuple[int, int]
    first: Index
    count: Index
    weights: Sequence[Pointer]

    def score(self, queries: Sequence[Strided]) -> None:
        k, spans = self.k, _spans(self.sizes[0], self.k.lanes)
        for start in k.loop(self.count, step=KEYS_AT_ONCE):
            positions = [self.first + k.minimum(start + n, self.count - 1) for n in range(KEYS_AT_ONCE)]
            # Requests in a burst would stall the arithmetic, so they are spread over it.
            rows = [self.values[self.first + self._interleaved(start + n)] for n in range(KEYS_AT_ONCE)]
            lines = [row.base + line for row in rows for line in range(0, self.sizes[1], LINE)]
            sums = [[k.variable(k.constant(0, F32, k.lanes)) for _ in positions] for _ in queries]
            for number, span in enumerate(spans):
                for line in lines[len(lines) * number // len(spans) : len(lines) * (number + 1) // len(spans)]:
                    line.prefetch()
                factors = [span.keep(query.load(span), 0) for query in queries]
                for n, position in enumerate(positions):
                    key = span.keep(self.keys[position].load(span), 0)
                    for totals, factor in zip(sums, factors, strict=True):
                        totals[n].add_product(key, factor)
                k.barrier()
            for scores, totals in zip(self.weights, sums, strict=True):
                scores.store(Span.whole(start, KEYS_AT_ONCE), sums_of([total.value for total in totals]))

    def exponentiate(self, scores: Pointer, formula: Formula, masks: Sequence[Strided]) -> tuple[Val, Val]:
        """Turn a head's scores into weights of which the largest is 1. Give the highest score and the weights' sum."""
        k = self.k
        peaks, totals = (k.variable(k.constant(x, F32, k.lanes)) for x in (-math.inf, 0))
        for span in k.spans(self.count):
            whole, extras = Span.whole(span.start, k.lanes), (x.load(span.at(self.first + span.start)) for x in masks)
            score = span.keep(arithmetic.compute(k, formula, [scores.load(span), *extras]), -math.inf)
            scores.store(whole, score)
            # A NaN that this misses comes back through the sum.
            peaks.value = maths.at_least(peaks.value, score)
        peak = across(peaks.value, maths.at_least)
        shift = k.select(peak > -math.inf, peak, 0)
        for start in k.loop(self.count, step=k.lanes):
            weight = maths.exp_normal(scores.vector(start, k.lanes) - shift)
            scores.store(Span.whole(start, k.lanes), weight)
            totals.value += weight
        return peak, across(totals.value, operator.add)

    def mix(self, outs: Sequence[Strided]) -> None:
        k, spans = self.k, _spans(self.sizes[1], self.k.lanes)
        passes = math.ceil(len(spans) / min((k.target.registers - len(outs) - 1) // len(outs), 8))
        each, lines = math.ceil(len(spans) / passes), math.ceil(self.sizes[0] / LINE / passes)
        for number in range(passes):
            own = spans[number * each : (number + 1) * each]
            sums = [[k.variable(k.constant(0, F32, k.lanes)) for _ in own] for _ in outs]
            for key in k.loop(self.count):
                # The next task on this thread most likely takes the next chunk.
                turn = number * self.count + key
                row = self.keys[self.first + self.count + self._interleaved(turn // passes)]
                ahead = row.base + turn % passes * (lines * LINE)
                for line in range(lines):
                    (ahead + line * LINE).prefetch()
                factors = [k.splat(weights[key], k.lanes) for weights in self.weights]
                for n, span in enumerate(own):
                    value = self.values[self.first + key].load(span)
                    for totals, factor in zip(sums, factors, strict=True):
                        totals[n].add_product(value, factor)
            for out, totals in zip(outs, sums, strict=True):
                for span, total in zip(own, totals, strict=True):
                    out.store(span, total.value)

    def _interleaved(self, n: Index) -> Index:
        """The row to prefetch on the nth turn. Main memory serves several streams much faster than one."""
        streams = FEWEST_STREAMS if self.k.arch.prefers_one_stream else STREAMS
        return n % streams * ((self.count + streams - 1) // streams) + n // streams


def _join(ctx: KernelContext, k: Kernel, op: Attention, sink: Sink, parts: View, statistics: View) -> None:
    *rows, chunks, width = parts.shape
    count, factors = k.size(chunks), k.scratch(F32, chunks)
    for row in ctx.nest(k, tuple(rows), ctx.nominal(chunks * width) / k.lanes + 100):
        peaks, sums = (k.tensor(statistics)[*row, side] for side in (0, 1))
        highest, totals = (k.variable(k.constant(x, F32, k.lanes)) for x in (-math.inf, 0))
        for span in k.spans(count):
            highest.value = maths.at_least(highest.value, span.keep(peaks.load(span), -math.inf))
        peak = across(highest.value, maths.at_least)
        for span in k.spans(count):
            factors.store(span, factor := maths.exp_normal(peaks.load(span) - peak))
            totals.value += span.keep(factor * sums.load(span), 0)
        total = across(totals.value, operator.add)
        scale = 1.0 / k.select(total.equals(0), 1, total)
        for span in k.spans(k.size(width)):
            mixed = k.variable(k.constant(0, F32, k.lanes))
            for chunk in k.loop(count):
                mixed.add_product(k.tensor(parts)[*row, chunk].load(span), factors[chunk])
            result = mixed.value * scale
            sink.open(k)[row].store(span, k.select(total.differs(total), 0, result) if op.after.terms else result)


def _spans(length: int, lanes: int) -> list[Span]:
    return [Span(start, min(lanes, length - start), lanes) for start in range(0, length, lanes)]
