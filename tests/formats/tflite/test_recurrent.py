"""Recurrent layers, against LiteRT over several calls."""

import pytest

from formats.tflite.builder import NONE, RELU, RELU6, TANH, Tensor, fed, op, variable, weights
from formats.tflite.compare import assert_agrees, kind_of

BATCH, STEPS, INPUTS, UNITS = 2, 4, 3, 5


def sequence(time_major):
    return fed(STEPS, BATCH, INPUTS) if time_major else fed(BATCH, STEPS, INPUTS)


def rnn_inputs():
    return weights(UNITS, INPUTS), weights(UNITS, UNITS), weights(UNITS), variable(BATCH, UNITS)


def gates(*shape, count=4, coupled=False, make=weights):
    return [None if coupled and gate == 0 else make(*shape) for gate in range(count)]


def lstm_weights(coupled=False, peepholes=False, width=None, diagonal=False, make=weights):
    return [
        *gates(UNITS, INPUTS, coupled=coupled, make=make),
        *gates(*([UNITS] if diagonal else [UNITS, width or UNITS]), coupled=coupled, make=make),
        *(gates(UNITS, count=3, coupled=coupled) if peepholes else [None] * 3),
        *gates(UNITS, coupled=coupled),
        *([weights(width, UNITS), weights(width)] if width else [None] * 2),
    ]


def lstm_state(width=None):
    return variable(BATCH, width or UNITS), variable(BATCH, UNITS)


def lstm(kind, x, norms=False, coupled=False, width=None, options=(), **features):
    inputs = [x, *lstm_weights(coupled, width=width, **features), *lstm_state(width)]
    inputs += gates(UNITS, coupled=coupled) if norms else [None] * 4
    return op(kind, *inputs, **{"fused_activation_function": TANH} | dict(options))


def sequence_lstm(time_major=True, options=(), **features):
    options = {"time_major": time_major} | dict(options)
    return lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", sequence(time_major), options=options, **features)


def both_ways(kind, inputs, time_major, merge_outputs):
    options = {"time_major": time_major, "merge_outputs": merge_outputs, "fused_activation_function": TANH}
    return op(kind, sequence(time_major), *inputs, out=["float32"] * (2 - merge_outputs), **options)


def bidirectional_lstm(time_major, merge_outputs, backward=None):
    inputs = [*lstm_weights(), *lstm_weights(peepholes=True), *lstm_state(), *lstm_state(), backward, *[None] * 8]
    return both_ways("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, time_major, merge_outputs)


def bidirectional_rnn(time_major, merge_outputs, backward=None):
    inputs = [*rnn_inputs(), *rnn_inputs(), backward, None, None]
    return both_ways("BIDIRECTIONAL_SEQUENCE_RNN", inputs, time_major, merge_outputs)


LAYERS = [
    *(op("RNN", fed(BATCH, INPUTS), *rnn_inputs(), fused_activation_function=f) for f in (NONE, RELU6)),
    *(
        op(
            "UNIDIRECTIONAL_SEQUENCE_RNN",
            sequence(major),
            *rnn_inputs(),
            time_major=major,
            fused_activation_function=TANH,
        )
        for major in (True, False)
    ),
    bidirectional_rnn(False, False),
    bidirectional_rnn(True, True, backward=sequence(True)),
    lstm("LSTM", fed(BATCH, INPUTS)),
    lstm("LSTM", fed(BATCH, INPUTS), norms=True, peepholes=True, width=2),
    sequence_lstm(),
    sequence_lstm(time_major=False, options={"fused_activation_function": RELU, "cell_clip": 0.4}),
    sequence_lstm(peepholes=True, width=3, options={"proj_clip": 0.5}),
    sequence_lstm(coupled=True, peepholes=True),
    sequence_lstm(coupled=True, norms=True),
    sequence_lstm(diagonal=True, options={"diagonal_recurrent_tensors": True}),
    bidirectional_lstm(False, False),
    bidirectional_lstm(True, True, backward=sequence(True)),
    op("SVDF", fed(BATCH, 3), weights(8, 3), weights(8, 3), weights(4), variable(BATCH, 24), rank=2),
]


@pytest.mark.parametrize("outputs", LAYERS, ids=kind_of)
def test_layer_agrees_with_litert(outputs):
    assert_agrees(outputs, calls=4)


def test_hybrid_lstm_is_close():
    """LiteRT rounds the input and the hidden state to 8 bits, and Lissom does not."""
    layer = sequence_lstm(make=int8)
    assert_agrees(layer, calls=3, tolerance=0.02)


def int8(*shape, scale=0.004, zero=0, make=weights):
    return make(*shape, dtype="int8", span=(-127, 127), scale=scale, zero=zero)


def test_integer_lstm_is_within_one_step():
    biases = [weights(UNITS, dtype="int32", span=(-5000, 5000), scale=0.02 * 0.004) for _ in range(4)]
    parameters = [*gates(UNITS, INPUTS, make=int8), *gates(UNITS, UNITS, make=int8), *[None] * 3, *biases, None, None]
    hidden = Tensor("int8", scale=1 / 128, zero=-3)
    state = (
        int8(BATCH, UNITS, scale=1 / 128, zero=-3, make=variable),
        variable(BATCH, UNITS, dtype="int16", scale=2**-11),
    )
    layer = op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        *(int8(STEPS, BATCH, INPUTS, scale=0.02, zero=5, make=fed), *parameters, *state, *[None] * 4),
        out=hidden,
        intermediates=(*(Tensor() for _ in range(4)), hidden),
        time_major=True,
        fused_activation_function=TANH,
    )
    assert_agrees(layer, calls=4, steps=1)


def test_integer_svdf_is_within_one_step():
    filters = weights(8, 3, dtype="int16", span=(-9000, 9000), scale=1e-4)
    bias, state = (
        weights(4, dtype="int32", span=(-9e6, 9e6), scale=1e-7),
        variable(BATCH, 24, dtype="int16", scale=1e-3),
    )
    inputs = int8(BATCH, 3, scale=0.02, zero=5, make=fed), int8(8, 3), filters, bias, state
    # LiteRT leaves the ReLU to saturation, so the range must start at 0, as it does in converted models.
    layer = op("SVDF", *inputs, out=Tensor("int8", scale=0.02, zero=-128), rank=2, fused_activation_function=RELU)
    assert_agrees(layer, calls=4, steps=1)
