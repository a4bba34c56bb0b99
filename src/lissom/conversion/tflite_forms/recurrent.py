"""Recurrent layers, a step at a time. TFLite's own keep their state between calls, and cannot be handed one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lissom import ops
from lissom.graph import Node, Value, build, control
from lissom.ir.dtypes import I64
from lissom.lowerings.recurrence import one_step, ready

# A longer sequence, or one whose length varies, becomes a loop.
MOST_UNROLLED = 8


def step_by_step(node: Node) -> Sequence[Value] | None:
    op = node.op
    if not isinstance(op, ops.Recurrent):
        return None
    given = op.named(node.inputs)
    states = [given.pop(name) for name in ("hidden", "cell") if name in given]
    graph, steps = given["x"].graph, given["x"].shape[0]
    if isinstance(steps, int) and 0 < steps <= MOST_UNROLLED:
        # Shared by all steps, so that the file holds the weights once.
        given, outputs = ready(op, given), []
        for turn in range(steps):
            *states, output = _turn(op, given, graph.constant(turn, I64), states)
            outputs.append(output)
        history = build.stack(outputs, 0)
    else:

        def body(inner: control.Body, parameters: Sequence[Value]) -> list[Value]:
            captured = ready(op, {name: inner.capture(x) for name, x in given.items()})
            return [parameters[1], *_turn(op, captured, parameters[0], parameters[2:])]

        *states, history = control.loop(graph.sizes([steps]), graph.constant(True), states, body)
    history = history.reshape(node.outputs[0].shape)
    return [history.narrow(0, steps - 1, steps, -1) if op.reverse else history, *states]


def _turn(op: ops.Recurrent, given: Mapping[str, Value], turn: Value, states: Sequence[Value]) -> list[Value]:
    return one_step(op, given, given["x"].shape[0] - 1 - turn if op.reverse else turn, states)
