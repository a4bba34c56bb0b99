"""Products with pruned weights.

Vectors run across rows (tokens or pixels), so that each non-zero weight multiplies whole vectors. Tensors keep their
layout: a block of inputs is transposed on its way into the first-level cache, and the sums on their way to the sink.
That costs a few percent, and spares every other kernel a second layout.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lissom.codegen import Index, Pointer, Span, Target
from lissom.codegen.lanes import transposed
from lissom.codegen.target import CACHE_LINE
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, I32, I64, Array, DType
from lissom.kernels.kernel import Kernel
from lissom.kernels.panels import Row, Rows
from lissom.kernels.sink import store_all
from lissom.kernels.site import Site
from lissom.kernels.sparse_format import GROUP, HEAD_WORDS, Stream, stream
from lissom.kernels.tile import LATENCY, LOADS, PIPES, Depth
from lissom.kernels.view import View
from lissom.ops.integer import WHOLE_FLOATS, largest_sum

# The sums of one column: enough to keep the multiply-add pipes full.
MOST_VECTORS = PIPES * LATENCY
# A block of depth outgrows the first-level cache rather than give a column fewer weights than this.
FEWEST_WEIGHTS = 4
TRANSPOSE_CYCLES = 3
PREFETCHED_WEIGHTS = 384
MOST_DENSITY = 0.75
# The estimates are rough, so a narrow lead is not trusted.
WORTH_IT = 0.9


@dataclass(frozen=True)
class Blocking:
    """How a product of [rows, taps * channels] and [taps * channels, columns] is cut up."""

    lanes: int
    taps: int
    channels: int
    columns: int
    density: float
    # The vectors of rows that are multiplied at once.
    vectors: int
    # The places in a block of depth, and the columns in a chunk.
    block: int
    chunk: int

    @classmethod
    def plan(cls, target: Target, matrix: Array, channels: int, rows: int, ways: int = 1) -> Blocking:
        """With at least `ways` pairs of a strip of rows and a chunk, if the matrix is large enough."""
        (depth, columns), lanes = matrix.shape, target.lanes
        density = np.count_nonzero(matrix) / matrix.size
        strips = math.ceil(rows / (MOST_VECTORS * lanes))
        vectors = math.ceil(rows / strips / lanes)
        pitch_bytes = vectors * lanes * F32.itemsize
        longest = max(target.l1_bytes * 3 // 4 // pitch_bytes, FEWEST_WEIGHTS / max(density, 1e-6))
        longest = min(longest, (1 << 16) // (vectors * lanes) - 1)
        places = depth // channels * math.ceil(channels / lanes)
        block = lanes * math.ceil(places / math.ceil(places / max(longest // lanes, 1)))
        chunks = max(math.ceil(columns * pitch_bytes / (target.l2_bytes * 3 // 8)), math.ceil(ways / strips))
        # A column's number within its chunk is stored in 16 bits.
        chunks = max(chunks, math.ceil(columns / (1 << 16)))
        chunk = lanes * math.ceil(columns / chunks / lanes)
        return cls(lanes, depth // channels, channels, columns, density, vectors, block, chunk)

    @property
    def height(self) -> int:
        return self.vectors * self.lanes

    @property
    def sources(self) -> Array:
        """The first step of depth in each vector of inputs. A tap's last vector overlaps the one before, if need be."""
        starts = np.minimum(np.arange(0, self.channels, self.lanes), self.channels - self.lanes)
        return np.add.outer(np.arange(self.taps) * self.channels, starts).ravel()

    @property
    def places(self) -> Array:
        """Where each step of depth stands among the vectors' lanes."""
        places = np.empty(self.taps * self.channels, I64)
        places[np.add.outer(self.sources, np.arange(self.lanes)).ravel()] = np.arange(len(self.sources) * self.lanes)
        return places

    def cycles(self, rows: int) -> float:
        strips, depth = math.ceil(rows / self.height), len(self.sources) * self.lanes
        vectors = math.ceil(rows / self.lanes) / strips
        at_once = _columns_at_once(math.ceil(vectors))
        each_weight = max((vectors + 1) / LOADS * 1.1, LATENCY / at_once, 2)
        each_visit = 2 * vectors + 8 / at_once
        weights, visits = self.density * self.taps * self.channels, math.ceil(depth / self.block)
        moved = depth * math.ceil(self.columns / self.chunk) + self.columns
        return strips * (
            self.columns * (weights * each_weight + visits * each_visit) + moved * vectors * TRANSPOSE_CYCLES
        )


def sparse_cycles(site: Site, matrix: View, rows: Rows) -> float | None:
    """The time for a sparse product, if that is a candidate."""
    if not site.sparse or matrix.size == 0 or dims.product(matrix.shape[:-2]) != 1:
        return None
    if (matrix.dtype != F32 and rows.zero is None) or (weights := matrix.constant) is None:
        return None
    weights, channels = weights.reshape(weights.shape[-2:]), dims.static(rows.channels)
    if channels < site.target.lanes or np.count_nonzero(weights) > MOST_DENSITY * weights.size:
        return None
    if rows.zero is not None and largest_sum(rows.dtype, rows.zero, weights, 0) > WHOLE_FLOATS:
        return None
    return Blocking.plan(site.target, weights, channels, _most_rows(rows.count)).cycles(site.nominal(rows.count))


def _most_rows(rows: Dim) -> int:
    return max(rows, 1) if isinstance(rows, int) else 1 << 10


def _columns_at_once(vectors: int) -> int:
    return max(count for count in (1, 2, GROUP) if count == 1 or count * vectors <= MOST_VECTORS + 4 * (count < GROUP))


@dataclass(frozen=True)
class SparsePanels:
    """A packed matrix with a chunk of columns for each panel."""

    blocking: Blocking
    stream: Stream
    rows: Rows
    # Its estimated time over that of the dense product.
    cost: float

    @classmethod
    def pack(cls, site: Site, matrix: Array, operand: Rows, cost: float) -> SparsePanels:
        channels, rows = dims.static(operand.channels), operand.count
        plan = Blocking.plan(site.target, matrix, channels, _most_rows(rows))
        strips, wanted = (
            math.ceil(site.nominal(rows) / plan.height),
            min(site.ways(plan.cycles(site.nominal(rows))), site.threads),
        )
        # Each chunk transposes the inputs anew, so there are only more when threads would otherwise wait.
        if strips < 4 * wanted and strips % wanted:
            plan = Blocking.plan(
                site.target, matrix, channels, _most_rows(rows), wanted * math.ceil(_most_rows(rows) / plan.height)
            )
        return cls(plan, stream(matrix, plan.places, plan.block, plan.chunk, plan.height), operand, cost)

    @property
    def count(self) -> int:
        return len(self.stream.starts)

    @property
    def height(self) -> int:
        return self.blocking.height

    @property
    def inputs(self) -> DType:
        return self.rows.dtype

    def __str__(self) -> str:
        return f"strip {self.height} (sparse; {1 - self.blocking.density:.0%} zeros cost {self.cost:.2f}x)"

    def cycles(self, site: Site, rows: int) -> float:
        return self.blocking.cycles(rows)

    def is_large(self, site: Site) -> bool:
        return False

    def split(self, site: Site, rows: Dim, batch: int) -> tuple[Dim, Dim]:
        return self.height, 1

    def multiply(
        self,
        site: Site,
        k: Kernel,
        which: Sequence[Index],
        first: Index,
        count: Index,
        rows: Index,
        row: Row,
        depth: Depth,
    ) -> None:
        plan = self.blocking
        strip = _Strip(k, plan, self.stream, self.rows, depth)
        strips = (rows + plan.height - 1) // plan.height
        vectors = (rows + plan.lanes - 1) // plan.lanes
        each = (vectors + strips - 1) // strips
        for top in k.loop(vectors, step=each):
            present = each if isinstance(vectors, int) and vectors % each == 0 else k.minimum(each, vectors - top)
            is_known = isinstance(vectors, int) and isinstance(each, int)
            choices = {each, vectors % each or each} if is_known else range(1, plan.vectors + 1)
            for chunk in k.loop(first + count, first):
                strip.run(chunk, lambda i: row(k.minimum(top * plan.lanes + i, rows - 1)), present, choices)


class _Strip:
    """A few vectors of rows on their way through one chunk."""

    def __init__(self, k: Kernel, plan: Blocking, packed: Stream, rows: Rows, depth: Depth) -> None:
        self.k, self.plan, self.rows, self.blocks = k, plan, rows, packed.heads.shape[1]
        self.heads, self.starts, self.weights, self.offsets = (
            k.pointer(View.of(array)) for array in (packed.heads, packed.starts, packed.weights, packed.offsets)
        )
        counts, strides = ([loop[i] for loop in depth.loops] for i in range(2))
        *taps, within = np.unravel_index(plan.sources, (*counts, dims.static(depth.length)))  # type: ignore[arg-type]
        self.sources = k.pointer(View.of(sum(map(np.multiply, taps, strides), within).astype(I64)))
        self.addresses = k.scratch(I64, plan.height)
        self.inputs, self.sums = (k.scratch(F32, count * plan.height) for count in (plan.block + 1, plan.chunk))
        self.zeros = self.inputs + plan.block * plan.height

    def run(self, chunk: Index, row: Row, vectors: Index, choices: Collection[Index]) -> None:
        """`vectors` is one of `choices`."""
        k, plan = self.k, self.plan
        for i in k.loop(vectors * plan.lanes):
            (self.addresses + i).point_to(row(i)[0])
        for span in k.spans(plan.height):
            self.zeros.store(span, k.constant(0, F32))
        entry = k.variable(self.starts[chunk])
        for block in k.loop(self.blocks):
            self._load_block(block, vectors)
            heads = self.heads + (chunk * self.blocks + block) * (plan.chunk // GROUP * HEAD_WORDS)
            for choice in (count for count in range(1, plan.vectors + 1) if count in choices):
                for _ in k.provided(len(choices) == 1 or k.lift(vectors).equals(choice)):
                    for group in k.loop(plan.chunk // GROUP):
                        entry.value = self._multiply_group(heads + group * HEAD_WORDS, entry.value, choice, block)
        self._store(chunk, row, vectors)

    def _load_block(self, block: Index, vectors: Index) -> None:
        k, plan, lanes, zero = self.k, self.plan, self.plan.lanes, self.rows.zero
        first, count = k.share(block, plan.block // lanes, len(plan.sources))
        for v in k.loop(vectors):
            rows = [(self.addresses + v * lanes + lane).follow(self.rows.dtype) for lane in range(lanes)]
            for square in k.loop(count):
                source = self.sources[first + square]
                vectors_in = [row.vector(source, lanes).to(F32) for row in rows]
                for lane, vector in enumerate(transposed([x - zero for x in vectors_in] if zero else vectors_in)):
                    self.inputs.store(Span.whole((square * lanes + lane) * plan.height + v * lanes, lanes), vector)

    def _multiply_group(self, head: Pointer, entry: Index, vectors: int, block: Index) -> Index:
        """Give the next group's first entry."""
        k, lanes, at_once = self.k, self.plan.lanes, _columns_at_once(vectors)
        end, spans = entry + head[0].to(I64) * GROUP, [Span.whole(v * lanes, lanes) for v in range(vectors)]
        for ahead in k.loop(end, entry, CACHE_LINE // F32.itemsize):
            (self.weights + ahead + PREFETCHED_WEIGHTS).prefetch(into_l1=True)
            (self.offsets + ahead + PREFETCHED_WEIGHTS).prefetch(into_l1=True)
        (head + PREFETCHED_WEIGHTS // GROUP).prefetch(into_l1=True)
        for first in k.loop(GROUP, step=at_once):
            columns = [self.sums + head[1 + first + i].to(I64) * self.plan.height for i in range(at_once)]
            starts = [column.unless(block < 1, self.zeros) for column in columns]
            zero = k.constant(0, F32, lanes)
            sums = [[k.variable(start.load(span) if self.blocks > 1 else zero) for span in spans] for start in starts]
            for step in k.loop(end, entry + first, GROUP):
                for i, totals in enumerate(sums):
                    weight, inputs = self.weights[step + i], self.inputs + self.offsets[step + i].to(I64)
                    for total, span in zip(totals, spans, strict=True):
                        total.add_product(inputs.load(span), weight)
            for column, totals in zip(columns, sums, strict=True):
                for total, span in zip(totals, spans, strict=True):
                    column.store(span, total.value)
        return end

    def _store(self, chunk: Index, row: Row, vectors: Index) -> None:
        k, plan, lanes = self.k, self.plan, self.plan.lanes
        first, count = k.share(chunk, plan.chunk, plan.columns)
        for v in k.loop(vectors):
            outs = [row(v * lanes + lane)[1] for lane in range(lanes)]
            for span in _spans(k, count, plan.columns):
                columns = [
                    self.sums.vector((span.start + lane) * plan.height + v * lanes, lanes) for lane in range(lanes)
                ]
                place, dtype = span.at(first + span.start), F32 if self.rows.zero is None else I32
                store_all([(to, place, vector.to(dtype)) for to, vector in zip(outs, transposed(columns), strict=True)])


def _spans(k: Kernel, count: Index, total: int) -> Iterator[Span]:
    """Cover part of `total` columns. Only the last part can leave a remainder, and then it is the total's."""
    left = total % k.lanes
    for start in k.loop(count - k.lanes + 1, step=k.lanes):
        yield Span.whole(start, k.lanes)
    for _ in k.provided(left > 0 and count % k.lanes > 0):
        yield Span(count - left, left, k.lanes)
