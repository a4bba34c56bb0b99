"""ONNX's recurrent layers against ONNX Runtime."""

import numpy as np
import pytest

from formats.onnx.models import noise
from ops.single_node import Fixed, agrees, compiled, interpreted

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def check(operator, direction="forward", lengths=None, **attributes):
    sides, stacked = 1 + (direction == "bidirectional"), GATES[operator] * 5
    weights = [Fixed(noise(sides, *shape) / 2) for shape in [(stacked, 6), (stacked, 5), (2 * stacked,)]]
    states = [noise(sides, 3, 5), *([-noise(sides, 3, 5), Fixed(noise(sides, 15))] * (operator == "LSTM"))]
    operands = noise(4, 3, 6), *weights, lengths, *states
    agrees(operator, *operands, outputs=2 + (operator == "LSTM"), hidden_size=5, direction=direction, **attributes)


@pytest.mark.parametrize("operator", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_sequences_of_different_lengths(operator, direction):
    check(
        operator, direction, np.array([2, 0, 4], np.int32), by=compiled if direction == "bidirectional" else interpreted
    )


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("RNN", {"clip": 0.5}),
        ("GRU", {"clip": 0.5}),
        ("LSTM", {"clip": 0.5}),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"input_forget": 1}),
    ],
)
def test_options(operator, attributes):
    check(operator, **attributes)


def test_each_activation_takes_its_own_parameters():
    names = ["HardSigmoid", "Tanh", "LeakyRelu", "Sigmoid", "ScaledTanh", "Softsign"]
    check("LSTM", "bidirectional", activations=names, activation_alpha=[0.3, 0.1, 0.9], activation_beta=[0.4, 0.7])
