"""A recurrent layer in plain operators, a step at a time, for formats that cannot express it whole."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lissom import ops
from lissom.graph import build, control
from lissom.graph.value import Node, Value, pointwise
from lissom.ir.dtypes import I64


def _transposed(op: ops.Recurrent, given: Mapping[str, Value]) -> dict[str, Value]:
    """The operands, with the weight matrices transposed for the right side of a product."""
    turned = {name: x.transpose((1, 0)) if name in ("weights", "projection") else x for name, x in given.items()}
    if op.cell == "gru":
        units = given["weights"].shape[1]
        turned["weights"], turned["candidate"] = build.split(turned["weights"], 1, [2 * units, units])
    return turned


def _step(op: ops.Recurrent, given: Mapping[str, Value], step: Value, states: Sequence[Value]) -> list[Value]:
    """The next states, and the step's output. The operands are `ready`."""
    advance = {"rnn": _rnn, "gru": _gru, "lstm": _lstm}[op.cell]
    updated = advance(op, given, build.gather(given["x"], step, 0), states)
    if "lengths" not in given:
        return [*updated, updated[0]]
    running = (step < given["lengths"].cast(I64)).unsqueeze(1)
    kept = [build.where(running, new, old) for new, old in zip(updated, states, strict=True)]
    return [*kept, build.where(running, updated[0], 0)]


def _rnn(op: ops.Recurrent, given: Mapping[str, Value], x: Value, states: Sequence[Value]) -> list[Value]:
    return [op.propose(pointwise, x + states[0] @ given["weights"])]


def _gru(op: ops.Recurrent, given: Mapping[str, Value], x: Value, states: Sequence[Value]) -> list[Value]:
    hidden, units = states[0], x.shape[1] // 3
    gates, share = build.split(x, 1, [2 * units, units])
    update, reset = build.split(op.open_gate(pointwise, gates + hidden @ given["weights"]), 1, [units] * 2)
    if "reset_bias" in given:
        recalled = reset * (hidden @ given["candidate"] + given["reset_bias"])
    else:
        recalled = (reset * hidden) @ given["candidate"]
    return [(1 - update) * op.propose(pointwise, share + recalled) + update * hidden]


def _lstm(op: ops.Recurrent, given: Mapping[str, Value], x: Value, states: Sequence[Value]) -> list[Value]:
    sums = build.split(x + states[0] @ given["weights"], 1, [x.shape[1] // 4] * 4)

    def total(gate: int, seen: Value) -> Value:
        z = sums[gate]
        if "peepholes" in given and gate < 3:
            z = z + given["peepholes"].narrow(0, gate, 1) * seen
        if "norm" in given:
            scale, shift = build.unstack(given["norm"].narrow(1, gate, 1), 0, 2)
            z = z.graph.add(ops.Norm((1,), op.norm_epsilon), z) * scale + shift
        return z

    hidden, cell = op.lstm_update(pointwise, total, states[1])
    if "projection" in given:
        hidden = op.bound_projection(pointwise, hidden @ given["projection"] + given["projection_bias"])
    return [hidden, cell]


def step_by_step(node: Node, most_unrolled: int) -> Sequence[Value]:
    """A recurrent layer as a loop, or unrolled if it has a fixed number of steps up to `most_unrolled`."""
    op = node.op
    assert isinstance(op, ops.Recurrent)
    given = op.named(node.inputs)
    states = [given.pop(name) for name in ("hidden", "cell") if name in given]
    graph, steps = given["x"].graph, given["x"].shape[0]
    if isinstance(steps, int) and 0 < steps <= most_unrolled:
        # Shared by all steps, so that the file holds the weights once.
        given, outputs = _transposed(op, given), []
        for turn in range(steps):
            *states, output = _turn(op, given, graph.constant(turn, I64), states)
            outputs.append(output)
        history = build.stack(outputs, 0)
    else:

        def body(inner: control.Body, parameters: Sequence[Value]) -> list[Value]:
            captured = _transposed(op, {name: inner.capture(x) for name, x in given.items()})
            return [parameters[1], *_turn(op, captured, parameters[0], parameters[2:])]

        *states, history = control.loop(graph.sizes([steps]), graph.constant(True), states, body)
    history = history.reshape(node.outputs[0].shape)
    return [history.narrow(0, steps - 1, steps, -1) if op.reverse else history, *states]


def _turn(op: ops.Recurrent, given: Mapping[str, Value], turn: Value, states: Sequence[Value]) -> list[Value]:
    return _step(op, given, given["x"].shape[0] - 1 - turn if op.reverse else turn, states)
