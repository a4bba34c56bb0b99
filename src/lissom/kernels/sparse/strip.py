"""The micro-kernel of a product with pruned weights: a few vectors of rows times a chunk of columns.

Vectors run across rows (tokens or pixels), so that each non-zero weight multiplies whole vectors. Tensors keep their
layout: a block of inputs is transposed on its way into the first-level cache, and the sums on their way to the sink.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np

from lissom.codegen import Index, Pointer, Span, Variable
from lissom.codegen.lanes import transposed
from lissom.codegen.target import CACHE_LINE
from lissom.ir.dtypes import F32, I32, I64
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.sink import Writer, store_all
from lissom.kernels.core.view import View
from lissom.kernels.products.panels import Rows
from lissom.kernels.sparse.blocking import Blocking, columns_at_once
from lissom.kernels.sparse.stream import COLUMNS, GROUP, HEAD_WORDS, ROUNDS, STEPS, Stream

PREFETCHED_WEIGHTS = 384

# Given a vector and a lane, gives what takes that row's results.
Outputs = Callable[[Index, int], Writer]


class Strip:
    def __init__(self, k: Kernel, plan: Blocking, packed: Stream, rows: Rows) -> None:
        self.k, self.plan, self.rows = k, plan, rows
        self.heads, self.starts, self.weights, self.offsets = (
            k.pointer(View.of(array)) for array in (packed.heads, packed.starts, packed.weights, packed.offsets)
        )
        # For each square: where its line starts among the addresses, and its first channel.
        sources = np.broadcast_arrays(*np.ix_(np.arange(plan.lines) * plan.pitch, plan.starts))
        self.sources = k.pointer(View.of(np.stack(sources, -1).astype(I64)))
        self.addresses = k.scratch(I64, plan.lines * plan.pitch)
        self.inputs = k.scratch(F32, (plan.block * k.lanes + 1) * plan.pitch)
        self.sums = k.scratch(F32, plan.chunk * plan.height)
        self.zeros = self.inputs + plan.block * k.lanes * plan.pitch

    def read(self, line: Index, cell: Index, lane: Index, channels: Pointer) -> None:
        """Record the address of one of the strip's inputs."""
        (self.addresses + line * self.plan.pitch + cell * self.k.lanes + lane).point_to(channels)

    def multiply(self, chunk: Index, outputs: Outputs, vectors: Index, choices: Collection[int]) -> None:
        """Multiply the strip by a chunk of columns, and store the results. `vectors` is one of `choices`."""
        k, plan = self.k, self.plan
        for span in k.spans(plan.pitch):
            self.zeros.store(span, k.constant(0, F32))
        entry = k.variable(self.starts[chunk])
        for block in k.loop(plan.blocks):
            self._load(block, plan.run.cells - plan.run.vectors + vectors)
            heads = self.heads + (chunk * plan.blocks + block) * (plan.chunk // GROUP * HEAD_WORDS)
            for choice in sorted(choices):
                for _ in k.provided(len(choices) == 1 or k.lift(vectors).equals(choice)):
                    for group in k.loop(plan.chunk // GROUP):
                        entry.value = self._multiply_group(heads + group * HEAD_WORDS, entry.value, choice, block)
        self._store(chunk, outputs, vectors)

    def _load(self, block: Index, cells: Index) -> None:
        k, plan, lanes, zero = self.k, self.plan, self.k.lanes, self.rows.zero

        def pointers(line: Index, cell: Index) -> list[Pointer]:
            return [(self.addresses + line + cell * lanes + lane).follow(self.rows.dtype) for lane in range(lanes)]

        first, count = k.share(block, plan.block, plan.squares)
        for cell in k.loop(cells):
            only_line = pointers(0, cell) if plan.lines == 1 else None
            for square in k.loop(count):
                line, channel = (self.sources[(first + square) * 2 + word] for word in range(2))
                vectors = [row.vector(channel, lanes).to(F32) for row in only_line or pointers(line, cell)]
                for lane, vector in enumerate(transposed([x - zero for x in vectors] if zero else vectors)):
                    self.inputs.store(Span.whole((square * lanes + lane) * plan.pitch + cell * lanes, lanes), vector)

    def _multiply_group(self, head: Pointer, entry: Index, vectors: int, block: Index) -> Index:
        """Multiply by one group of columns, and return the next group's first entry."""
        k, plan, at_once = self.k, self.plan, columns_at_once(self.k.target, vectors)
        end, spans = entry + head[STEPS].to(I64) * GROUP, [Span.whole(v * k.lanes, k.lanes) for v in range(vectors)]
        parting = entry + head[ROUNDS].to(I64) * (2 * GROUP) if plan.circle else entry
        for ahead in k.loop(end, entry, CACHE_LINE // F32.itemsize):
            (self.weights + ahead + PREFETCHED_WEIGHTS).prefetch(into_l1=True)
            (self.offsets + ahead + PREFETCHED_WEIGHTS).prefetch(into_l1=True)
        (head + PREFETCHED_WEIGHTS // GROUP).prefetch(into_l1=True)
        for first in k.loop(GROUP, step=at_once):
            columns = [self.sums + head[COLUMNS + first + i].to(I64) * plan.height for i in range(at_once)]
            starts, zero = [column.unless(block < 1, self.zeros) for column in columns], k.constant(0, F32, k.lanes)
            sums = [[k.variable(start.load(span) if plan.blocks > 1 else zero) for span in spans] for start in starts]
            for step in k.loop(parting, entry + first, 2 * GROUP) if plan.circle else ():
                self._step(step, sums, sharing=2)
                self._step(step + GROUP, sums, sharing=1)
            for step in k.loop(end, parting + first, GROUP):
                self._step(step, sums, sharing=1)
            for column, totals in zip(columns, sums, strict=True):
                for total, span in zip(totals, spans, strict=True):
                    column.store(span, total.value)
        return end

    def _step(self, entry: Index, sums: Sequence[Sequence[Variable]], sharing: int) -> None:
        """Add one weight's products to each column. Every `sharing` columns have the same inputs."""
        lanes = self.k.lanes
        loaded = self.weights.vector(entry, len(sums)) if self.k.arch.multiplies_by_lane else None
        for first in range(0, len(sums), sharing):
            inputs = self.inputs + self.offsets[entry + first].to(I64)
            numbers = range(first, first + sharing)
            weights = [self.weights[entry + n] if loaded is None else loaded.lane(n) for n in numbers]
            for v, totals in enumerate(zip(*sums[first : first + sharing], strict=True)):
                vector = inputs.vector(v * self.plan.run.stride * lanes, lanes)
                for total, weight in zip(totals, weights, strict=True):
                    total.add_product(vector, weight)

    def _store(self, chunk: Index, outputs: Outputs, vectors: Index) -> None:
        k, plan, lanes, dtype = self.k, self.plan, self.k.lanes, F32 if self.rows.zero is None else I32
        first, count = k.share(chunk, plan.chunk, plan.columns)
        for turn in k.loop(vectors):
            # Backwards: a run may overhang its row, and the excess is written to the row's last pixel.
            v = vectors - 1 - turn if self.rows.window else turn
            outs = [outputs(v, lane) for lane in range(lanes)]
            for span in k.spans_of_share(count, plan.columns, lanes):
                columns = [self.sums.vector((span.start + i) * plan.height + v * lanes, lanes) for i in range(lanes)]
                rows = zip(outs, transposed(columns), strict=True)
                store_all([(to, span.at(first + span.start), vector.to(dtype)) for to, vector in rows])
