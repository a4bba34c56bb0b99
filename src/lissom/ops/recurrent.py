"""Recurrent layers: the part of an RNN, GRU or LSTM that must go step by step."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from lissom.ir import dtypes
from lissom.ir.dims import Shape
from lissom.ir.dtypes import Array, widened
from lissom.ir.guards import Checks, OpError
from lissom.ir.types import TensorType
from lissom.ops.base import Op, check_same_dtype
from lissom.ops.primitives import PRIMITIVES

T = TypeVar("T")

Cell: TypeAlias = Literal["rnn", "gru", "lstm"]
# Applies a primitive by name. Through it the formulas below serve arrays and generated code alike.
Maths: TypeAlias = Callable[..., Any]

# The gates of each cell, in the order in which they are stacked.
GATES: dict[Cell, tuple[str, ...]] = {
    "rnn": ("hidden",),
    "gru": ("update", "reset", "candidate"),
    "lstm": ("input", "output", "forget", "candidate"),
}

ACTIVATIONS: dict[str, Callable[[Maths, Any, float, float], Any]] = {
    "sigmoid": lambda f, x, a, b: f("sigmoid", x),
    "tanh": lambda f, x, a, b: f("tanh", x),
    "relu": lambda f, x, a, b: f("relu", x),
    "softplus": lambda f, x, a, b: f("softplus", x),
    "softsign": lambda f, x, a, b: x / (f("abs", x) + 1.0),
    "affine": lambda f, x, a, b: x * a + b,
    "clip": lambda f, x, a, b: f("clip", x, a, b),
    "leaky_relu": lambda f, x, a, b: f("prelu", x, a),
    "thresholded_relu": lambda f, x, a, b: f("where", f("less", x, a), 0.0, x),
    "scaled_tanh": lambda f, x, a, b: f("tanh", x * b) * a,
    "hard_sigmoid": lambda f, x, a, b: f("clip", x * a + b, 0.0, 1.0),
    "elu": lambda f, x, a, b: f("where", f("less", x, 0.0), (f("exp", x) - 1.0) * a, x),
}


@dataclass(frozen=True)
class Activation:
    kind: str
    alpha: float = 1.0
    beta: float = 0.0

    def __call__(self, maths: Maths, x: Any) -> Any:
        return ACTIVATIONS[self.kind](maths, x, self.alpha, self.beta)

    def __repr__(self) -> str:
        return self.kind if (self.alpha, self.beta) == (1, 0) else f"{self.kind}({self.alpha}, {self.beta})"


@dataclass(frozen=True)
class Recurrent(Op):
    """One direction of a recurrent layer. Gives every step's hidden state, the last one, and an LSTM's last cell.

    The operands are `x` [steps, batch, gates * units], which holds the input's share of each gate, biases included;
    `weights` [gates * units, width]; `hidden` [batch, width]; and those that `extras` names:

        cell [batch, units]         an LSTM's first cell state
        lengths [batch]             later steps give zeros and leave the state alone
        reset_bias [units]          a GRU resets after the product, to which this is added; else before it
        peepholes [3, units]        the cell's share of the input, output and forget gates
        norm [2, 4, units]          each LSTM gate is normalised, then scaled and shifted by these
        projection [width, units]   with projection_bias [width], maps an LSTM's output to its hidden state
    """

    cell: Cell
    extras: tuple[str, ...] = ()
    reverse: bool = False
    gate: Activation = Activation("sigmoid")
    candidate: Activation = Activation("tanh")
    output: Activation = Activation("tanh")
    # Bounds on the magnitude of what enters a gate, of the cell state and of the projection.
    clip: float | None = None
    cell_clip: float | None = None
    projection_clip: float | None = None
    norm_epsilon: float = 1e-8
    # Whether an LSTM forgets what its input gate lets in, and ignores its forget gate.
    coupled: bool = False

    def named(self, operands: Sequence[T]) -> dict[str, T]:
        return dict(zip(("x", "weights", "hidden", *self.extras), operands, strict=True))

    def infer(self, checks: Checks, *operands: TensorType) -> tuple[TensorType, ...]:
        given = self.named(operands)
        x, weights = given["x"], given["weights"]
        checks.require(dtypes.is_float(x.dtype), f"a recurrent layer needs floats, not {x.dtype}")
        checks.require((x.rank, weights.rank) == (3, 2), f"a sequence {x} and weights {weights} do not fit")
        check_same_dtype(checks, *(operand for name, operand in given.items() if name != "lengths"))
        checks.require(("cell" in given) == (self.cell == "lstm"), "an LSTM, and no other layer, has a cell state")
        checks.require(("projection" in given) == ("projection_bias" in given), "a projection needs its bias")
        checks.require("lengths" not in given or dtypes.is_integer(given["lengths"].dtype), "lengths must be integers")
        gates, (steps, batch, _) = len(GATES[self.cell]), x.shape
        units = weights.shape[0] // gates
        width = weights.shape[1] if "projection" in given else units
        shapes: dict[str, Shape] = {
            "x": (steps, batch, gates * units),
            "weights": (gates * units, width),
            "hidden": (batch, width),
            "lengths": (batch,),
        }
        if self.cell == "gru":
            shapes["reset_bias"] = (units,)
        if self.cell == "lstm":
            shapes |= {"cell": (batch, units), "peepholes": (3, units), "norm": (2, 4, units)}
            shapes |= {"projection": (width, units), "projection_bias": (width,)}
        for name, operand in given.items():
            checks.require(name in shapes and operand.rank == len(shapes[name]), f"{name} {operand} does not fit")
            for length, needed in zip(operand.shape, shapes[name], strict=True):
                checks.equal(length, needed, f"{name} has an axis of length {{}} where {{}} is needed")
        states = [shapes[name] for name in ("hidden", "cell") if name in given]
        return tuple(x.with_shape(shape) for shape in [(steps, batch, width), *states])

    def evaluate(self, *operands: Array) -> tuple[Array, ...]:
        given = self.named([widened(operand) for operand in operands])
        steps, batch, _ = given["x"].shape
        lengths = given.get("lengths", np.full(batch, steps))
        if ((lengths < 0) | (lengths > steps)).any():
            raise OpError(f"sequence lengths {lengths.tolist()} do not fit {steps} steps")
        state = [given[name] for name in ("hidden", "cell") if name in given]
        advance: Callable[..., Sequence[Array]] = getattr(self, f"_{self.cell}_step")
        history = np.zeros((steps, *state[0].shape), state[0].dtype)
        for step in range(steps)[:: -1 if self.reverse else 1]:
            running = (step < lengths)[:, None]
            updated = advance(given, given["x"][step], *state)
            state = [np.where(running, new, old) for new, old in zip(updated, state, strict=True)]
            history[step] = np.where(running, state[0], 0)
        return tuple(result.astype(operands[0].dtype, copy=False) for result in (history, *state))

    def open_gate(self, maths: Maths, total: Any) -> Any:
        return self.gate(maths, _bounded(maths, total, self.clip))

    def propose(self, maths: Maths, total: Any) -> Any:
        """The candidate for the next state. A plain RNN takes it as it is."""
        return self.candidate(maths, _bounded(maths, total, self.clip))

    def bound_projection(self, maths: Maths, total: Any) -> Any:
        return _bounded(maths, total, self.projection_clip)

    def lstm_update(self, maths: Maths, total: Callable[[int, Any], Any], cell: Any) -> tuple[Any, Any]:
        """The output and the next cell state. `total(gate, cell)` gives what enters a gate that peeps at `cell`."""
        cell = self.next_cell(maths, cell, *(total(gate, cell) for gate in (0, 2, 3)))
        return self.lstm_output(maths, cell, total(1, cell)), cell

    def next_cell(self, maths: Maths, cell: Any, admitting: Any, forgetting: Any, candidate: Any) -> Any:
        """An LSTM's next cell state, from what enters its input gate, its forget gate and its candidate."""
        admit = self.open_gate(maths, admitting)
        keep = 1.0 - admit if self.coupled else self.open_gate(maths, forgetting)
        return _bounded(maths, keep * cell + admit * self.propose(maths, candidate), self.cell_clip)

    def lstm_output(self, maths: Maths, cell: Any, total: Any) -> Any:
        return self.open_gate(maths, total) * self.output(maths, cell)

    def _rnn_step(self, given: Mapping[str, Array], x: Array, hidden: Array) -> Sequence[Array]:
        return [self.propose(_numpy, x + hidden @ given["weights"].T)]

    def _gru_step(self, given: Mapping[str, Array], x: Array, hidden: Array) -> Sequence[Array]:
        inputs, weights = np.split(x, 3, 1), np.split(given["weights"].T, 3, 1)
        update, reset = (self.open_gate(_numpy, inputs[gate] + hidden @ weights[gate]) for gate in range(2))
        if "reset_bias" in given:
            recalled = reset * (hidden @ weights[2] + given["reset_bias"])
        else:
            recalled = (reset * hidden) @ weights[2]
        return [(1 - update) * self.propose(_numpy, inputs[2] + recalled) + update * hidden]

    def _lstm_step(self, given: Mapping[str, Array], x: Array, hidden: Array, cell: Array) -> Sequence[Array]:
        sums = np.split(x + hidden @ given["weights"].T, 4, 1)

        def total(gate: int, seen: Array) -> Array:
            z = sums[gate] + given["peepholes"][gate] * seen if "peepholes" in given and gate < 3 else sums[gate]
            if "norm" in given:
                scale, shift = given["norm"][:, gate]
                deviation = np.sqrt(z.var(1, keepdims=True) + self.norm_epsilon)
                z = (z - z.mean(1, keepdims=True)) / deviation * scale + shift
            return z

        hidden, cell = self.lstm_update(_numpy, total, cell)
        if "projection" in given:
            hidden = self.bound_projection(_numpy, hidden @ given["projection"].T + given["projection_bias"])
        return hidden, cell


def _bounded(maths: Maths, x: Any, bound: float | None) -> Any:
    return x if bound is None else maths("clip", x, -bound, bound)


def _numpy(primitive: str, *operands: Any) -> Any:
    return PRIMITIVES[primitive].meaning(*operands)
