"""RNN, GRU and LSTM, the last also with quantised weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from lissom import ops
from lissom.formats.onnx.read.importers.microsoft_fused import MICROSOFT
from lissom.formats.onnx.read.importers.quantization import dynamic_quantize_matmul
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build
from lissom.lowerings.quantization import dequantize
from lissom.ops.recurrent import GATES, Cell

_QUANTIZED_LSTM = "DynamicQuantizeLSTM"
_CELLS: dict[str, Cell] = {"RNN": "rnn", "GRU": "gru", "LSTM": "lstm"}
# What a cell's activations are for, in the order in which a node lists them.
_ROLES = {"rnn": ("candidate",), "gru": ("gate", "candidate"), "lstm": ("gate", "candidate", "output")}
# Each activation's core name, and the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    "relu": ("relu", ()),
    "tanh": ("tanh", ()),
    "sigmoid": ("sigmoid", ()),
    "softsign": ("softsign", ()),
    "softplus": ("softplus", ()),
    "leakyrelu": ("leaky_relu", (0.01,)),
    "thresholdedrelu": ("thresholded_relu", (1.0,)),
    "elu": ("elu", (1.0,)),
    "affine": ("affine", (1.0, 0.0)),
    "scaledtanh": ("scaled_tanh", (1.0, 1.0)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
}


@importer(*_CELLS)
@importer(_QUANTIZED_LSTM, domain=MICROSOFT)
def recurrent(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    lengths: Value | None,
    initial_h: Value | None,
    initial_c: Value | None,
    peepholes: Value | None,
    *quantization: Value,
    node: Context,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] = "forward",
    hidden_size: int | None = None,
    input_forget: bool = False,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
    output_sequence: bool = False,
) -> list[Value]:
    """An RNN, GRU or LSTM. The old `output_sequence` is ignored: the first output's name says if it is wanted."""
    cell = _CELLS.get(node.operator, "lstm")
    wanted = 4 if node.operator == _QUANTIZED_LSTM else 0
    node.require(len(quantization) == wanted, f"expected {wanted} scales and zero points, not {len(quantization)}")
    reversals = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    node.require(x.rank == w.rank == r.rank == 3, f"X {x.type}, W {w.type} and R {r.type} must have rank 3")
    node.require(cell == "lstm" or initial_c is peepholes is None, "only an LSTM has a cell state")
    node.require(clip is None or clip > 0, f"clip must be positive, not {clip}")
    units, gates, roles = r.shape[1 if quantization else 2], len(GATES[cell]), _ROLES[cell]
    node.graph.checks.equal(units, hidden_size or units, "R has {} units, but hidden_size is {}")
    node.require(not activations or len(activations) >= len(roles) * len(reversals), "too few activations are given")
    functions = _activations(node, activations, iter(activation_alpha), iter(activation_beta))
    x = x.move_axis(layout, 0)

    def each_direction(stacked: Value | None, axis: int = 0) -> list[Value]:
        return build.unstack(stacked, axis, len(reversals)) if stacked else []

    zeros = [build.full(node.graph, (x.shape[1], units), 0, x.dtype)] * len(reversals)
    hiddens, cells = (each_direction(state, layout) or zeros for state in (initial_h, initial_c))
    biases = each_direction(b or build.full(node.graph, (len(reversals), 2 * gates * units), 0, x.dtype))
    results = []
    for side, parameters in enumerate(zip(*map(each_direction, (w, r, *quantization)), strict=True)):
        projected, weights = _quantized_sides(x, *parameters) if quantization else _sides(x, *parameters)
        extras = {"cell": cells[side]} if cell == "lstm" else {}
        if lengths:
            extras["lengths"] = lengths
        if peepholes:
            extras["peepholes"] = each_direction(peepholes)[side].reshape((3, units))
        bias, recurrent_bias = build.split(biases[side], 0, [gates * units] * 2)
        if cell == "gru" and linear_before_reset:
            outside, extras["reset_bias"] = build.split(recurrent_bias, 0, [2 * units, units])
            recurrent_bias = build.pad(outside, ((0, units),))
        op = ops.Recurrent(cell, tuple(extras), reversals[side], clip=clip, coupled=input_forget)
        op = replace(op, **dict(zip(roles, functions, strict=False)))  # type: ignore[arg-type]
        projected = projected + (bias + recurrent_bias)
        results.append(node.graph.add_many(op, projected, weights, hiddens[side], *extras.values()))
    history, *states = zip(*results, strict=True)
    if lengths:
        # The last output of an empty sequence is zero, like all of its outputs.
        states = [tuple(build.where(lengths.unsqueeze(1) > 0, side, 0) for side in state) for state in states]
    return [build.stack(history, 1).move_axis(2, 0 if layout else 2), *(build.stack(s, layout) for s in states)]


def _sides(x: Value, w: Value, r: Value) -> tuple[Value, Value]:
    """What the input adds to the gates at every step, and the weights of the hidden state."""
    return x @ w.transpose((1, 0)), r


def _quantized_sides(
    x: Value, w: Value, r: Value, w_scale: Value, w_zero: Value, r_scale: Value, r_zero: Value
) -> tuple[Value, Value]:
    """As `_sides`, for quantised weights, stored transposed. Unlike in ONNX Runtime, the hidden state stays float."""
    return dynamic_quantize_matmul(x, w, w_scale, w_zero, None), dequantize(r.transpose((1, 0)), r_scale, r_zero)


def _activations(
    node: Context, names: Sequence[str], alphas: Iterator[float], betas: Iterator[float]
) -> Iterator[ops.Activation]:
    """The activations with their parameters. Alphas and betas go, in order, to those that take one."""
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            node.refuse(f"the activation {name!r}")
        kind, defaults = _ACTIVATIONS[name.lower()]
        yield ops.Activation(kind, *map(next, (alphas, betas), defaults))
