"""Integer recurrent layers. Their rounding feeds back, so no float arithmetic stays close to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lissom.formats.tflite.read import operands, quantized
from lissom.formats.tflite.read.importers.recurrent import remember
from lissom.formats.tflite.read.reference import functions
from lissom.formats.tflite.read.reference.arithmetic import exponent_of
from lissom.formats.tflite.read.reference.call import Call, holds_steps, spelling
from lissom.formats.tflite.read.reference.fixed_point import Multiplier, right_away, saturated
from lissom.formats.tflite.read.reference.tables import every
from lissom.graph import Graph, Value, build, control, pointwise
from lissom.ir.dtypes import I8, I16, I32, I64
from lissom.lowerings import quantization

# Longer sequences run in a loop.
_MOST_UNROLLED = 64

# Where an LSTM's inputs lie. Those of the gates follow each other: input, forget, cell, output.
_WEIGHTS, _FEEDBACK, _BIASES, _NORMS = 1, 5, 12, 20
_PEEPHOLES = {0: 9, 1: 10, 3: 11}
_PROJECTION, _PROJECTION_BIAS, _HIDDEN, _CELL = 16, 17, 18, 19


def _is_integer(call: Call) -> bool:
    return holds_steps(call.input(0))


@spelling("SVDF", by_default=_is_integer)
def svdf(call: Call) -> Value:
    _require_integers(call)
    x, filters, state, rank = call.centred(0), call.stored(2), call.stored(4), call.options["rank"]
    call.require(x.rank == filters.rank == 2, f"an input {x.type} and filters {filters.type} must be matrices")
    batch, (count, memory) = x.shape[0], filters.shape
    features = (x @ quantized.transposed(call.centred(1), (1, 0))).cast(I64)
    newest = call.multiplier(call.scale(0) * call.scale(1) / call.scale(4))(features) + call.zero(4)
    older = state.reshape((batch, count, memory)).narrow(-1, 1, memory - 1)
    history = build.concat([older, saturated(newest, 8 * state.dtype.itemsize).cast(state.dtype).unsqueeze(-1)], -1)
    remember(call, 4, history)
    filtered = ((history.cast(I32) - call.zero(4)) * filters.cast(I32)).reshape((batch, -1, rank * memory))
    sums = build.reduce("sum", filtered, [-1], keep_axes=False).cast(I64)
    sums = sums + call.stored(3).cast(I64) if call.has(3) else sums
    # The kernel leaves any activation to saturation.
    return call.finish(call.multiplier(call.scale(4) * call.scale(2) / call.output_scale)(sums), (-np.inf, np.inf))


@spelling("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", by_default=_is_integer)
def lstm(call: Call) -> Value:
    _require_integers(call)
    if len(call.operator.intermediates) != 5 or call.options.get("diagonal_recurrent_tensors"):
        call.refuse("an integer LSTM without 16-bit gates, five intermediate tensors and full matrices")
    types = [call.input(position).dtype for position in (0, _HIDDEN, _CELL)]
    if types != [I8, I8, I16]:
        call.refuse(f"an LSTM whose input, output and cell are {', '.join(map(str, types))}")
    is_single, perm = call.operator.kind == "LSTM", (0, 1, 2) if call.options.get("time_major", True) else (1, 0, 2)
    x = (call.stored().unsqueeze(0) if is_single else call.stored()).transpose(perm)
    layer = _Lstm(call, call.graph, lambda value: value)
    shares = layer.shares(x)
    states: Sequence[Value] = [call.stored(position).reshape((x.shape[1], -1)) for position in (_HIDDEN, _CELL)]

    def turn(body: control.Body, given: Sequence[Value]) -> list[Value]:
        number, go_on, *before = given
        now = {gate: build.gather(body.capture(share), number, 0) for gate, share in shares.items()}
        hidden, cell = _Lstm(call, body.graph, body.capture).step(now, *before)
        return [go_on, hidden, cell, hidden]

    if isinstance(length := x.shape[0], int) and 0 < length <= _MOST_UNROLLED:
        outputs = []
        for time in range(length):
            states = layer.step({gate: share.narrow(0, time, 1).squeeze(0) for gate, share in shares.items()}, *states)
            outputs.append(states[0])
        history = build.stack(outputs, 0)
    else:
        *states, history = control.loop(call.graph.sizes([length]), call.graph.constant(True), states, turn)
        history = history.reshape((length, *states[0].shape))
    for position, state in zip((_HIDDEN, _CELL), states, strict=True):
        remember(call, position, state)
    return history.squeeze(0) if is_single else history.transpose(perm)


@dataclass(frozen=True)
class _Lstm:
    """An integer LSTM. Its gates have 16 bits: three whole ones before their activation, and none after it."""

    call: Call
    graph: Graph
    # Brings an operand into that graph.
    capture: Callable[[Value], Value]

    def shares(self, x: Value) -> dict[int, Value]:
        """What the input adds to each gate, at all time steps. A missing input gate is 1 - the forget gate."""
        call, shares = self.call, {}
        for gate in range(0 if call.has(_WEIGHTS) else 1, 4):
            sums = self._product(x, call.zero(0), _WEIGHTS + gate, None if self._has_norms else _BIASES + gate)
            shares[gate] = saturated(self._to_gate(gate, call.scale(_WEIGHTS + gate) * call.scale(0))(sums), 16)
        return {gate: share.cast(I16) for gate, share in shares.items()}

    def step(self, shares: dict[int, Value], hidden: Value, cell: Value) -> tuple[Value, Value]:
        call, cell = self.call, cell.cast(I64)
        forget, candidate = (self._gate(gate, shares[gate], hidden, cell) for gate in (1, 2))
        admit = self._gate(0, shares[0], hidden, cell) if 0 in shares else 32767 - forget
        admitted = right_away(admit * candidate, 30 + self._cell_exponent)
        cell = _clipped(saturated(right_away(forget * cell, 15) + admitted, 16), self._clip("cell_clip", _CELL), 16)
        shown = self._gate(3, shares[3], hidden, cell) * _applied(self._cell_tanh, cell)
        inner = call.operator.intermediates[4]
        scale, zero = call.scale_of(inner), int(quantized.checked_quantization(inner).zero_point[0])
        steps = Multiplier.of(self.graph, _ratio(2**-30, scale))(shown)
        if not call.has(_PROJECTION):
            return saturated(steps + zero, 8).cast(I8), cell.cast(I16)
        bias = _PROJECTION_BIAS if call.has(_PROJECTION_BIAS) else None
        # This product's zero point is negated, and so may be 128, which int8 cannot hold. It goes into the bias.
        sums = self._product(saturated(steps - zero, 8).cast(I8), 0, _PROJECTION, bias)
        sums += zero * build.reduce("sum", self._operand(_PROJECTION).cast(I64), [-1], keep_axes=False)
        steps = Multiplier.of(self.graph, _ratio(call.scale(_PROJECTION) * scale, call.scale(_HIDDEN)))(sums)
        hidden = _clipped(saturated(steps + call.zero(_HIDDEN), 8), self._clip("proj_clip", _HIDDEN), 8)
        return hidden.cast(I8), cell.cast(I16)

    def _gate(self, gate: int, share: Value, hidden: Value, cell: Value) -> Value:
        call = self.call
        sums = self._product(hidden, call.zero(_HIDDEN), _FEEDBACK + gate, None)
        multiplier = self._to_gate(gate, call.scale(_FEEDBACK + gate) * call.scale(_HIDDEN))
        x = saturated(share.cast(I64) + multiplier(sums), 16)
        if gate in _PEEPHOLES and call.has(peephole := _PEEPHOLES[gate]):
            multiplier = self._to_gate(gate, call.scale(peephole) * 2.0**self._cell_exponent)
            x = saturated(x + multiplier(cell * self._operand(peephole).cast(I64)), 16)
        return _applied(self._tanh if gate == 2 else self._logistic, self._normed(gate, x) if self._has_norms else x)

    def _normed(self, gate: int, x: Value) -> Value:
        count, scale = operands.static(x, x.shape[-1]), self.call.scale(_NORMS + gate)
        mean = build.reduce("sum", x, [-1]) * 1024 / count
        variance = (build.reduce("sum", x * x, [-1]) * ((1 << 20) // max(count, 1)) - mean * mean) / (1 << 20)
        variance = build.where(variance < 1, int(np.clip(10000 * scale, 1, 2**30)), variance)
        weights, bias = (self._operand(first + gate).cast(I64) for first in (_NORMS, _BIASES))
        y = right_away(functions.inverse_sqrt(variance)(x * 1024 - mean) * weights + bias, 10)
        return saturated(Multiplier.of(self.graph, scale).shifted(12)(y), 16)

    def _product(self, x: Value, zero: int, weights: int, bias: int | None) -> Value:
        columns = quantization.centred(self._operand(weights).transpose((1, 0)))
        sums = quantization.centred(x, self.graph.constant(zero, I8)) @ columns
        return (sums if bias is None else sums + self._operand(bias)).cast(I64)

    def _to_gate(self, gate: int, step: float) -> Multiplier:
        scale = self.call.scale_of(self.call.operator.intermediates[gate]) if self._has_norms else 2**-12
        return Multiplier.of(self.graph, _ratio(step, scale))

    def _clip(self, option: str, position: int) -> float:
        tensor = self.call.output() if position == _HIDDEN else self.call.input(position)
        return _ratio(self.call.options[option], self.call.scale_of(tensor))

    def _operand(self, position: int) -> Value:
        return self.capture(self.call.stored(position))

    @property
    def _has_norms(self) -> bool:
        return self.call.has(_NORMS + 1)

    @cached_property
    def _cell_exponent(self) -> int:
        exponent = exponent_of(self.call.scale(_CELL))
        if exponent is None or not -15 <= exponent <= -9:
            self.call.refuse("a cell whose scale is no power of two from 2^-15 to 2^-9")
        return exponent

    @cached_property
    def _logistic(self) -> Value:
        return functions.logistic(every(self.graph, I16), 3, 16).cast(I16)

    @cached_property
    def _tanh(self) -> Value:
        return functions.tanh(every(self.graph, I16), 3, 16).cast(I16)

    @cached_property
    def _cell_tanh(self) -> Value:
        return functions.tanh(every(self.graph, I16), 15 + self._cell_exponent, 16).cast(I16)


def _ratio(a: float, b: float) -> float:
    """a / b in float32, in which an LSTM combines its scales."""
    return float(np.float32(a) / np.float32(b))


def _applied(table: Value, x: Value) -> Value:
    return build.gather(table, x.cast(I32), 0).cast(I64)


def _clipped(x: Value, bound: float, width: int) -> Value:
    whole = int(min(bound, (1 << width - 1) - 1)) if bound >= 1 else 0
    return pointwise("clip", x, -whole, whole) if whole else x


def _require_integers(call: Call) -> None:
    if not _is_integer(call):
        call.refuse(f"with exact=True, a hybrid {call.operator.kind}")
