"""Dense products of 8-bit and 16-bit integers, summed exactly in 32 bits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lissom.codegen import Index, Pointer, Val, Variable
from lissom.codegen.arch.dots import Dot
from lissom.ir import dims
from lissom.ir.dtypes import I32, I64, Array, DType
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.view import View
from lissom.kernels.products import integer_format, tile
from lissom.kernels.products.integer_format import Excess
from lissom.kernels.products.panels import Panels, Rows, dense_cycles, may_be_one_row, tile_for
from lissom.kernels.products.tile import Depth, Prefetch, TileShape

# A step of excess has more to load than an ordinary one, and its loop's end is hard to foretell.
EXCESS_COST = 1.2
# Where rows share an instruction, it also takes them one by one.
MATRIX_EXCESS_COST = 7


@dataclass(frozen=True)
class Choice:
    dot: Dot
    shape: TileShape
    cycles: float


def choose_dot(ctx: KernelContext, matrices: Array, rows: Rows) -> Choice:
    """The fastest instruction for these weights [batch, depth, columns]."""
    (depth, columns), run, count = matrices.shape[1:], dims.static(rows.run), ctx.nominal(rows.count)

    def costed(dot: Dot) -> Choice:
        shape = tile_for(ctx, I32, rows.count, columns, dot)
        excess = integer_format.excess_share(matrices, run, dot, shape.vectors, shape.lanes)
        excess_cost = MATRIX_EXCESS_COST if dot.matrix else EXCESS_COST
        words = depth // run * -(-run // dot.group) * dot.words * (1 + excess_cost * excess)
        widening = count * depth / (2 * shape.lanes) if dot.inputs != rows.dtype else 0
        return Choice(dot, shape, dense_cycles(ctx, I32, count, words, columns, dot) + widening)

    *narrow, wide = ctx.target.arch.dots
    return min(map(costed, [*(dot for dot in narrow if dot.inputs == rows.dtype), wide]), key=lambda x: x.cycles)


@dataclass(frozen=True, kw_only=True)
class IntegerPanels(Panels):
    """Panels whose depth counts words."""

    dot: Dot
    run: int
    excess: Excess
    # What the sums start from, which makes up for the zero point.
    initial: View | None
    # The excess as a kernel reads it, by the loops over depth.
    _tables: dict[object, tuple[View, ...]] = field(default_factory=dict)

    @classmethod
    def pack(cls, ctx: KernelContext, matrices: Array, rows: Rows, choice: Choice) -> IntegerPanels:
        dot, shape, run, columns = choice.dot, choice.shape, dims.static(rows.run), matrices.shape[-1]
        words, excess = integer_format.packed(matrices, run, dot, shape.vectors, shape.lanes)
        initial = np.zeros((len(matrices), words.shape[1] * shape.columns), I32)
        initial[:, :columns] = matrices.sum(1, dtype=I64) * -rows.zero if rows.zero else 0
        share = len(excess.steps) * dot.words / words[..., 0].size
        return cls(
            View.of(words if len(words) > 1 else words[0]),
            shape,
            columns,
            f"of {dot.name}" + (f" +{share:.0%}" if share else ""),
            may_be_one_row(ctx, rows.count),
            dot=dot,
            run=run,
            excess=excess,
            initial=View.of(initial) if rows.zero else None,
        )

    @property
    def inputs(self) -> DType:
        return self.dot.inputs

    def _readable(self, k: Kernel, rows: Sequence[Pointer], depth: Depth) -> Sequence[Pointer]:
        """Copy rows that are too narrow for the instruction, or that end in the middle of a step."""
        dot, length = self.dot, self.run
        if rows[0].dtype == dot.inputs and (depth.has_slack or length % dot.group == 0):
            return rows
        pitch = -(-length // dot.group) * dot.group
        copies = k.scratch(dot.inputs, len(rows) * pitch)
        for span in k.spans(length, lanes=k.target.lanes_of(dot.inputs)):
            for number, row in enumerate(rows):
                (copies + number * pitch).store(span, row.load(span).to(dot.inputs))
        return [copies + number * pitch for number in range(len(rows))]

    def sums(
        self,
        k: Kernel,
        rows: Sequence[Pointer],
        depth: Depth,
        which: Sequence[Index],
        panels: Sequence[Index],
        vectors: int,
        prefetch: Prefetch | None = None,
    ) -> list[list[Val]]:
        dot, shape, depth = self.dot, self.shape, self._in_words(depth)
        numbers = [(which[-1] * k.size(self.count) if self.view.rank > 3 else 0) + panel for panel in panels]
        initial = None
        if self.initial:
            starts = (number * shape.columns + v * shape.lanes for number in numbers for v in range(vectors))
            initial = [k.pointer(self.initial).vector(start, shape.lanes) for start in starts]
        first, *beside = (self.start(k, which, panel) for panel in panels)
        sums = tile.multiply(k, rows, depth, first, shape.columns, vectors, prefetch, beside, dot, initial)
        if not len(self.excess.steps):
            return sums
        totals = [[k.variable(total) for total in row] for row in sums]
        for at, number in enumerate(numbers):
            self._add_excess(k, rows, depth, number, [row[at * vectors : (at + 1) * vectors] for row in totals])
        return [[total.value for total in row] for row in totals]

    def _in_words(self, depth: Depth) -> Depth:
        dot, loops, length = self.dot, depth.loops, depth.length
        assert isinstance(length, int)
        if self.run % dot.group and length > self.run:
            loops, length = (*loops, (length // self.run, self.run)), self.run
        return Depth(-(-length // dot.group) * dot.words, loops, dot.per_word)

    def _add_excess(
        self, k: Kernel, rows: Sequence[Pointer], depth: Depth, panel: Index, totals: Sequence[Sequence[Variable]]
    ) -> None:
        dot, lanes = self.dot, self.shape.lanes
        starts, offsets, weights = map(k.pointer, self._excess_tables(depth))
        for entry in k.loop(starts[panel + 1], starts[panel]):
            for v, column in enumerate(zip(*totals, strict=True)):
                at = entry * self.shape.vectors + v
                offset = offsets[at].to(I64)
                weight = [weights.vector((at * dot.words + i) * lanes, lanes) for i in range(dot.words)]
                for row, total in zip(rows, column, strict=True):
                    words = (row + offset + i * dot.per_word for i in range(dot.words))
                    total.value = dot.add(total.value, [k.splat(x.word(dot.word), lanes) for x in words], weight)
                    k.barrier()

    def _excess_tables(self, depth: Depth) -> tuple[View, ...]:
        if depth.loops not in self._tables:
            assert isinstance(depth.length, int)
            counts, strides = zip(*depth.loops, (depth.length // self.dot.words, self.dot.group), strict=True)
            offsets = np.stack(np.unravel_index(self.excess.steps, counts), -1) @ np.array(strides)
            arrays = (self.excess.starts.astype(I64), offsets.astype(I32), self.excess.weights)
            self._tables[depth.loops] = tuple(map(View.of, arrays))
        return self._tables[depth.loops]
