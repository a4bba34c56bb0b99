"""Recurrent layers. One task takes a few sequences through all their steps, with their state in scratch memory."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence

from lissom.codegen import Index, Span, Val
from lissom.codegen.lanes import across
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import I64
from lissom.kernels.core import arithmetic
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.products.panels import Panels, pack, tile_for
from lissom.kernels.products.tile import Depth
from lissom.ops import Pointwise, Recurrent
from lissom.ops.recurrent import GATES

# A symbolic batch is most often one stream. A tile this low is as fast for that as a tile of one row.
_ROWS_FOR_ANY_BATCH = 2


def recurrent(ctx: KernelContext, op: Recurrent, sinks: Sequence[Sink], *operands: View) -> None:
    given = op.named(operands)
    steps, batch, _ = given["x"].shape
    matrices = _matrices(op, given)
    likely_rows = batch if isinstance(batch, int) else _ROWS_FOR_ANY_BATCH
    panels = {
        name: pack(ctx, matrix.transpose((1, 0)), tile_for(ctx, matrix.dtype, likely_rows, matrix.shape[0]))
        for name, matrix in matrices.items()
    }
    shape, flops = panels["gates"].shape, 2 * steps * batch * sum(matrix.size for matrix in matrices.values())
    with ctx.kernel(op.cell, f"{dims.show(sinks[0].shape)} {shape}", flops) as k:
        (part,) = k.tasks(dims.ceildiv(batch, shape.rows))
        group = _Sequences(ctx, k, op, given, panels, *k.share(part, shape.rows, batch))
        history, *finals = (sink.open(k) for sink in sinks)
        for turn in k.loop(k.size(steps)):
            step = k.size(steps) - 1 - turn if op.reverse else turn
            group.advance(step)
            for row, span in group.cells(group.width):
                hidden = group.state["hidden"][row].load(span)
                history[step, group.first + row].store(
                    span, group.while_running(row, step, hidden, k.lift(0, group.dtype))
                )
        for final, (name, state) in zip(finals, group.state.items(), strict=True):
            for row, span in group.cells(given[name].shape[1]):
                final[group.first + row].store(span, state[row].load(span))


def _matrices(op: Recurrent, given: Mapping[str, View]) -> dict[str, View]:
    """The products of one step, each of which needs the one before."""
    weights = given["weights"]
    if op.cell == "gru" and "reset_bias" not in given:
        units = weights.shape[1]
        return {"gates": weights.narrow(0, 0, 2 * units), "candidate": weights.narrow(0, 2 * units, units)}
    return {"gates": weights} | ({"projection": given["projection"]} if "projection" in given else {})


class _Sequences:
    """The `count` sequences from the `first` on, inside a kernel."""

    def __init__(
        self,
        ctx: KernelContext,
        k: Kernel,
        op: Recurrent,
        given: Mapping[str, View],
        panels: Mapping[str, Panels],
        first: Index,
        count: Index,
    ) -> None:
        self.ctx, self.k, self.op, self.panels, self.first, self.count = ctx, k, op, panels, first, count
        self.dtype = given["x"].dtype
        self.lanes = k.target.lanes_of(self.dtype)
        stacked, self.width = dims.static_shape(given["weights"].shape)
        self.units = stacked // len(GATES[op.cell])
        self.given = {name: k.tensor(view) for name, view in given.items() if name not in ("weights", "projection")}
        self.sums, self.midway = self._scratch(max(stacked, self.width)), self._scratch(self.units)
        self.state = {name: self._scratch(given[name].shape[1]) for name in ("hidden", "cell") if name in given}
        for name, state in self.state.items():
            for row, span in self.cells(given[name].shape[1]):
                state[row].store(span, self.given[name][first + row].load(span))
        for row in k.loop(count) if "lengths" in given else ():
            length, steps = self._length(row), k.size(given["x"].shape[0])
            k.require((length >= 0) & (length <= steps), "a sequence length of {} does not fit {} steps", length, steps)

    def cells(self, length: Dim) -> Iterator[tuple[Index, Span]]:
        return ((row, span) for row in self.k.loop(self.count) for span in self._spans(length))

    def while_running(self, row: Index, step: Index, value: Val, afterwards: Val) -> Val:
        return self.k.select(self._length(row) > step, value, afterwards) if "lengths" in self.given else value

    def advance(self, step: Index) -> None:
        self._multiply("gates", self.state["hidden"])
        {"rnn": self._rnn, "gru": self._gru, "lstm": self._lstm}[self.op.cell](step)

    def _rnn(self, step: Index) -> None:
        for row, span in self.cells(self.units):
            self._update("hidden", step, row, span, self.op.propose(self._maths, self._total(0, step, row, span)))

    def _gru(self, step: Index) -> None:
        op, hidden = self.op, self.state["hidden"]
        if resets_first := "candidate" in self.panels:
            for row, span in self.cells(self.units):
                reset = op.open_gate(self._maths, self._total(1, step, row, span))
                self.midway[row].store(span, reset * hidden[row].load(span))
            self._multiply("candidate", self.midway, 2 * self.units)
        for row, span in self.cells(self.units):
            third = span.at(span.start + 2 * self.units)
            recalled = self.sums[row].load(third)
            if not resets_first:
                reset = op.open_gate(self._maths, self._total(1, step, row, span))
                recalled = reset * (recalled + self.given["reset_bias"].load(span))
            candidate = op.propose(self._maths, self.given["x"][step, self.first + row].load(third) + recalled)
            update = op.open_gate(self._maths, self._total(0, step, row, span))
            self._update("hidden", step, row, span, (1.0 - update) * candidate + update * hidden[row].load(span))

    def _lstm(self, step: Index) -> None:
        k, op, cell = self.k, self.op, self.state["cell"]
        for row in k.loop(self.count):
            gates = [self._lstm_gate(gate, step, row) for gate in (0, 2, 3)]
            for span in self._spans(self.units):
                totals = (gate(span) for gate in gates)
                self._update("cell", step, row, span, op.next_cell(self._maths, cell[row].load(span), *totals))
            # This gate peeps at the new cell state.
            output_gate = self._lstm_gate(1, step, row)
            for span in self._spans(self.units):
                output = op.lstm_output(self._maths, cell[row].load(span), output_gate(span))
                if "projection" in self.panels:
                    self.midway[row].store(span, output)
                else:
                    self._update("hidden", step, row, span, output)
        if "projection" in self.panels:
            self._multiply("projection", self.midway)
            for row, span in self.cells(self.width):
                projected = self.sums[row].load(span) + self.given["projection_bias"].load(span)
                self._update("hidden", step, row, span, self.op.bound_projection(self._maths, projected))

    def _lstm_gate(self, gate: int, step: Index, row: Index) -> Callable[[Span], Val]:
        """A function that gives what enters a gate. A layer norm's moments are worked out here, for the whole row."""
        k, given = self.k, self.given

        def total(span: Span) -> Val:
            plain = self._total(gate, step, row, span)
            if "peepholes" not in given or gate == 3:
                return plain
            return k.fma(given["peepholes"][gate].load(span), self.state["cell"][row].load(span), plain)

        if "norm" not in given:
            return total
        # Measured from the first unit, the mean of a flat row is exact.
        origin = total(Span.whole(0, 1)).lane(0)
        mean = origin + self._mean(lambda span: total(span) - origin)
        variance = self._mean(lambda span: (deviation := total(span) - mean) * deviation)
        factor = 1.0 / k.apply("sqrt", variance + self.op.norm_epsilon)
        scale, shift = given["norm"][0, gate], given["norm"][1, gate]
        return lambda span: k.fma((total(span) - mean) * factor, scale.load(span), shift.load(span))

    def _mean(self, term: Callable[[Span], Val]) -> Val:
        sums = self.k.variable(self.k.constant(0, self.dtype, self.lanes))
        for span in self._spans(self.units):
            sums.value += span.keep(term(span), 0)
        return across(sums.value, operator.add) / self.units

    def _spans(self, length: Dim) -> Iterator[Span]:
        return self.k.spans(self.k.size(length), lanes=self.lanes)

    def _multiply(self, name: str, rows: Strided, column: int = 0) -> None:
        """Leave the product in `sums`, from `column` on."""
        k, panels = self.k, self.panels[name]
        count, depth = k.size(panels.count), Depth(k.size(panels.depth))
        panels.multiply(
            self.ctx,
            k,
            (),
            0,
            count,
            self.count,
            lambda i: (rows[i].base, self.sums[i].base + column),
            depth,
        )

    def _total(self, gate: int, step: Index, row: Index, span: Span) -> Val:
        columns = span.at(span.start + gate * self.units)
        return self.given["x"][step, self.first + row].load(columns) + self.sums[row].load(columns)

    def _update(self, name: str, step: Index, row: Index, span: Span, new: Val) -> None:
        state = self.state[name][row]
        state.store(span, self.while_running(row, step, new, state.load(span)))

    def _length(self, row: Index) -> Val:
        return self.given["lengths"][self.first + row].base[0].to(I64)

    def _scratch(self, length: Dim) -> Strided:
        memory = self.k.scratch(self.dtype, self.panels["gates"].shape.rows * length)
        return Strided(memory, (self.k.size(length), 1))

    def _maths(self, primitive: str, *operands: Val | float) -> Val:
        return arithmetic.apply(Pointwise(primitive, self.dtype), *(self.k.lift(x, self.dtype) for x in operands))
