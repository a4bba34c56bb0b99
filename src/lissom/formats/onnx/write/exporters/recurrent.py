"""Recurrent layers: ONNX's own where they can say it, and else a Loop."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lissom import ops
from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor, exporter
from lissom.formats.onnx.write.exporters.patterns import either_way, ints, operands_of, varies_along, vector
from lissom.graph import Value, build
from lissom.ir import dims
from lissom.ir.dtypes import F16, F32, I32
from lissom.lowerings.recurrence import step_by_step
from lissom.ops.recurrent import GATES

_PLAIN_ACTIVATIONS = ("sigmoid", "tanh", "relu")


@exporter(ops.Recurrent)
def recurrent(out: OnnxEmitter, op: ops.Recurrent, *operands: Value) -> Sequence[Tensor]:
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
        return step_by_step(out.node, most_unrolled=0)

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
