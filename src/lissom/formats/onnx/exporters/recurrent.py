"""Recurrent layers: ONNX's own where they can say it, and else a Loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from lissom import ops
from lissom.formats.onnx.emitter import Emitter, Tensor, exporter
from lissom.formats.onnx.exporters.patterns import either_way, ints, operands_of, varies_along, vector
from lissom.graph import Value, build, control, pointwise
from lissom.ir import dims
from lissom.ir.dtypes import F16, F32, I32, I64
from lissom.ops.recurrent import GATES

_PLAIN_ACTIVATIONS = ("sigmoid", "tanh", "relu")


@exporter(ops.Recurrent)
def recurrent(out: Emitter, op: ops.Recurrent, *operands: Value) -> Sequence[Tensor]:
    given = op.named(operands)
    functions = {"rnn": [op.candidate], "gru": [op.gate, op.candidate]}.get(op.cell, [op.gate, op.candidate, op.output])
    units = given["weights"].shape[0] // len(GATES[op.cell])
    if (
        given.keys() & {"norm", "projection"}
        or op.cell_clip is not None
        or any(function.kind not in _PLAIN_ACTIVATIONS for function in functions)
        or given["x"].dtype not in (F16, F32)
        or not isinstance(units, int)
    ):
        return _as_loop(op, given)

    x, inward, bias = _unprojected(given["x"])
    width = dims.static(bias.shape[0])
    recurrent_bias = build.full(out.graph, [width], 0, x.dtype)
    if "reset_bias" in given:
        recurrent_bias = build.pad(given["reset_bias"], ((width - units, 0),))
    stacked = [y.unsqueeze(0) for y in (inward, given["weights"], build.concat([bias, recurrent_bias], 0))]
    lengths, firsts = given.get("lengths"), [given[name] for name in ("hidden", "cell") if name in given]
    history, *lasts = out.emit_many(
        op.cell.upper(),
        1 + len(firsts),
        x,
        *stacked,
        lengths.cast(I32) if lengths else "",
        *(state.unsqueeze(0) for state in firsts),
        *([given["peepholes"].reshape([1, 3 * units])] if "peepholes" in given else []),
        hidden_size=units,
        direction="reverse" if op.reverse else None,
        activations=[function.kind.title() for function in functions],
        clip=None if op.clip is None else float(op.clip),
        input_forget=1 if op.coupled and op.cell == "lstm" else None,
        linear_before_reset=1 if "reset_bias" in given else None,
    )
    lasts = [out.emit("Squeeze", state, ints(0)) for state in lasts]
    if lengths:
        # ONNX gives zeros for an empty sequence, in place of its first state.
        lasts = [out.emit("Where", lengths.unsqueeze(1) > 0, *pair) for pair in zip(lasts, firsts, strict=True)]
    return [out.emit("Squeeze", history, ints(1)), *lasts]


def _unprojected(x: Value) -> tuple[Value, Value, Value]:
    """The sequence, weights [gates, inputs] and bias that make up each gate's input."""
    width = dims.static(x.shape[2])
    nothing = x.graph.constant(np.zeros((1, 1, 1), x.dtype))
    for product, bias in (*either_way(*operands_of(x, "add")), (x, nothing)):
        if isinstance(product.op, ops.MatMul) and product.operands[1].rank == 2 and varies_along(bias, product, [2]):
            return product.operands[0], product.operands[1].transpose((1, 0)), vector(bias).expand([width])
    return x, x.graph.constant(np.eye(width, dtype=x.dtype)), build.full(x.graph, [width], 0, x.dtype)


def _as_loop(op: ops.Recurrent, outer: Mapping[str, Value]) -> Sequence[Value]:
    graph, steps = outer["x"].graph, outer["x"].shape[0]
    limit = graph.sizes(np.array(steps, object))

    def step(body: control.Body, parameters: Sequence[Value]) -> Sequence[Value]:
        turn, go_on, *states = parameters
        given = {name: body.capture(value) for name, value in outer.items() if name not in ("hidden", "cell")}
        time = body.capture(limit) - 1 - turn if op.reverse else turn
        updated = _advance(op, given, build.gather(given["x"], time, 0), *states)
        if "lengths" not in given:
            return [go_on, *updated, updated[0]]
        running = time < given["lengths"].cast(I64).unsqueeze(1)
        kept = [build.where(running, new, old) for new, old in zip(updated, states, strict=True)]
        return [go_on, *kept, build.where(running, updated[0], 0)]

    firsts = [outer[name] for name in ("hidden", "cell") if name in outer]
    *lasts, history = control.loop(limit, graph.constant(True), firsts, step)
    turns = history.shape[0]
    return [history.narrow(0, turns - 1, turns, -1) if op.reverse else history, *lasts]


def _advance(op: ops.Recurrent, given: Mapping[str, Value], x: Value, hidden: Value, *cell: Value) -> list[Value]:
    weights, gates = given["weights"].transpose((1, 0)), len(GATES[op.cell])
    sizes = [x.shape[1] // gates] * gates
    if op.cell == "rnn":
        return [op.propose(pointwise, x + hidden @ weights)]
    if op.cell == "gru":
        inputs, parts = build.split(x, 1, sizes), build.split(weights, 1, sizes)
        update, reset = (op.open_gate(pointwise, inputs[gate] + hidden @ parts[gate]) for gate in range(2))
        is_late = "reset_bias" in given
        recalled = reset * (hidden @ parts[2] + given["reset_bias"]) if is_late else (reset * hidden) @ parts[2]
        return [(1 - update) * op.propose(pointwise, inputs[2] + recalled) + update * hidden]
    sums = build.split(x + hidden @ weights, 1, sizes)

    def total(gate: int, seen: Value) -> Value:
        z = sums[gate]
        if "peepholes" in given and gate < 3:
            z = z + given["peepholes"].narrow(0, gate, 1) * seen
        if "norm" in given:
            scale, shift = build.unstack(given["norm"].narrow(1, gate, 1), 0, 2)
            z = z.graph.add(ops.Norm((1,), op.norm_epsilon), z) * scale + shift
        return z

    hidden, following = op.lstm_update(pointwise, total, *cell)
    if "projection" in given:
        projected = hidden @ given["projection"].transpose((1, 0)) + given["projection_bias"]
        hidden = op.bound_projection(pointwise, projected)
    return [hidden, following]
