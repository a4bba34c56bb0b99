"""Recurrent layers. Their state lives in variable tensors, so it carries over from call to call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from lissom import ops
from lissom.formats.tflite.options import Activation
from lissom.formats.tflite.read import quantized
from lissom.formats.tflite.read.importers.matmul import fully_connected
from lissom.formats.tflite.read.importers.shapes import matrix_diag
from lissom.formats.tflite.read.registry import Context, importer
from lissom.graph import Value, build
from lissom.ir.guards import OpError
from lissom.ops import recurrent

Optionals: TypeAlias = Sequence[Value | None]

_ACTIVATIONS = {
    Activation.NONE: recurrent.Activation("affine"),
    Activation.RELU: recurrent.Activation("relu"),
    Activation.RELU_N1_TO_1: recurrent.Activation("clip", -1, 1),
    Activation.RELU6: recurrent.Activation("clip", 0, 6),
    Activation.TANH: recurrent.Activation("tanh"),
}


@importer("RNN")
def rnn(x: Value, *_: Value | None, node: Context, fused_activation_function: Activation) -> Value:
    return _Layer(node, fused_activation_function).rnn(x.unsqueeze(0), first=1).squeeze(0)


@importer("UNIDIRECTIONAL_SEQUENCE_RNN")
def sequence_rnn(
    x: Value, *_: Value | None, node: Context, fused_activation_function: Activation, time_major: bool
) -> Value:
    return _Layer(node, fused_activation_function, time_major).rnn(x, first=1)


@importer("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(
    x: Value,
    *_: Value | None,
    node: Context,
    fused_activation_function: Activation,
    time_major: bool,
    merge_outputs: bool,
) -> Value | list[Value]:
    layer = _Layer(node, fused_activation_function, time_major)
    both = [layer.rnn(x, first=1), layer.rnn(layer.backward_input(x, 9), first=5, reverse=True)]
    return build.concat(both, -1) if merge_outputs else both


@importer("LSTM")
def lstm(
    x: Value, *_: Value | None, node: Context, fused_activation_function: Activation, cell_clip: float, proj_clip: float
) -> Value:
    layer = _Layer(node, fused_activation_function, True, cell_clip, proj_clip)
    return layer.lstm(x.unsqueeze(0), first=1, state=18, norms=layer.inputs(20, 4)).squeeze(0)


@importer("UNIDIRECTIONAL_SEQUENCE_LSTM")
def sequence_lstm(
    x: Value,
    *_: Value | None,
    node: Context,
    fused_activation_function: Activation,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    diagonal_recurrent_tensors: bool = False,
) -> Value:
    layer = _Layer(node, fused_activation_function, time_major, cell_clip, proj_clip, diagonal_recurrent_tensors)
    return layer.lstm(x, first=1, state=18, norms=layer.inputs(20, 4))


@importer("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(
    x: Value,
    *_: Value | None,
    node: Context,
    fused_activation_function: Activation,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    merge_outputs: bool,
) -> Value | list[Value]:
    layer = _Layer(node, fused_activation_function, time_major, cell_clip, proj_clip)
    both = [layer.lstm(x, first=1, state=35), layer.lstm(layer.backward_input(x, 39), first=18, state=37, reverse=True)]
    return build.concat(both, -1) if merge_outputs else both


@importer("SVDF")
def svdf(
    x: Value, features: Value, filters: Value, bias: Value | None, state: Value, *, node: Context, rank: int
) -> Value:
    """An SVDF layer: each feature is filtered over its last few values, and `rank` of them add up to an output."""
    node.require(x.rank == filters.rank == 2, f"an input {x.type} and filters {filters.type} must be matrices")
    batch, (count, memory) = x.shape[0], filters.shape
    older = state.reshape((batch, count, memory)).narrow(-1, 1, memory - 1)
    history = build.concat([older, fully_connected(x, features, None).unsqueeze(-1)], -1)
    remember(node, 4, history)
    y = build.reduce("sum", (history * filters).reshape((batch, -1, rank * memory)), [-1], keep_axes=False)
    return y if bias is None else y + quantized.real_bias(bias, state, filters)


@dataclass(frozen=True)
class _Layer:
    """An operator's options. Its inputs, up to 48, are addressed by position."""

    node: Context
    activation: Activation
    time_major: bool = True
    cell_clip: float = 0
    projection_clip: float = 0
    diagonal: bool = False

    def rnn(self, x: Value, first: int, reverse: bool = False) -> Value:
        (weights, feedback, bias), hidden = map(_required, self.inputs(first, 3)), self._state(x, first + 3)
        op = ops.Recurrent("rnn", reverse=reverse, candidate=self._function)
        return self._run(op, first + 3, fully_connected(x, weights, bias, keep_num_dims=True), feedback, hidden)

    def lstm(self, x: Value, first: int, state: int, norms: Optionals = (), reverse: bool = False) -> Value:
        weights, feedback, peepholes = self.inputs(first, 4), self.inputs(first + 4, 4), self.inputs(first + 8, 3)
        biases, (projection, projection_bias) = self.inputs(first + 11, 4), self.inputs(first + 15, 2)
        hidden, cell = (self._state(x, position) for position in (state, state + 1))
        if self.diagonal:
            feedback = [gate and matrix_diag(gate) for gate in feedback]

        extras = {"cell": cell}
        bias: Value | None = _stacked(biases)
        if any(peepholes):
            extras["peepholes"] = _stacked([*peepholes[:2], None, peepholes[2]], gates=3).reshape((3, -1))
        if any(norms):
            # Normalising keeps the sign of a negated gate, so its scale must not flip it again.
            scales = _stacked([norms[0] or norms[1], *norms[1:]])
            extras["norm"], bias = build.concat([scales, _stacked(biases)], 0).reshape((2, 4, -1)), None
        if projection:
            zeros = build.full(x.graph, projection.shape[:1], 0, x.dtype)
            extras |= {"projection": projection, "projection_bias": projection_bias or zeros}

        op = ops.Recurrent(
            "lstm",
            tuple(extras),
            reverse,
            candidate=self._function,
            output=self._function,
            cell_clip=self.cell_clip if self.cell_clip > 0 else None,
            projection_clip=self.projection_clip if self.projection_clip > 0 else None,
        )
        shares = fully_connected(x, _stacked(weights), bias, keep_num_dims=True)
        return self._run(op, state, shares, _stacked(feedback), hidden, *extras.values())

    def inputs(self, first: int, count: int) -> Optionals:
        tensors = self.node.operator.inputs[first : first + count]
        found = [self.node.scope.real(tensor, wide=True) if tensor else None for tensor in tensors]
        return found + [None] * (count - len(found))

    def backward_input(self, x: Value, auxiliary: int) -> Value:
        """The input of the backward direction, which in a stack of layers may have its own."""
        own, *weights = self.inputs(auxiliary, 9)
        if any(weights):
            self.node.refuse("an auxiliary input with weights")
        return own or x

    @property
    def _function(self) -> recurrent.Activation:
        return _ACTIVATIONS.get(self.activation) or self.node.refuse(f"the activation {self.activation.name}")

    def _state(self, x: Value, position: int) -> Value:
        """A state as [batch, size]. Files only promise the right number of elements."""
        batch = x.shape[x.axis(1 if self.time_major else 0)]
        return self.node.scope.real(self.node.input(position)).reshape((batch, -1))

    def _run(self, op: ops.Op, state: int, shares: Value, feedback: Value, hidden: Value, *extras: Value) -> Value:
        perm = (0, 1, 2) if self.time_major else (1, 0, 2)
        history, *finals = self.node.graph.add_many(op, shares.transpose(perm), feedback, hidden, *extras)
        for position, final in enumerate(finals, state):
            remember(self.node, position, final)
        return history.transpose(perm)


def _stacked(given: Optionals, gates: int = 4) -> Value:
    """Concatenate the gates' tensors, from the file's order into the core operator's.

    A missing input gate is 1 - the forget gate, and 1 - sigmoid(z) is sigmoid(-z).
    """
    admit, forget, candidate, output = given
    ordered = [admit or -_required(forget), output, forget, candidate]
    return build.concat([_required(gate) for gate in ordered[:gates]], 0)


def _required(operand: Value | None) -> Value:
    if operand is None:
        raise OpError("a weight, bias or state that the layer needs is left out")
    return operand


def remember(node: Context, position: int, value: Value) -> None:
    tensor = node.input(position)
    node.require(tensor.is_variable, f"input {position} holds the state, so it must be a variable tensor")
    node.scope.assign(tensor, value.reshape(tensor.shape))
