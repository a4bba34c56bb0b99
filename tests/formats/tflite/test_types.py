"""Types that LiteRT's kernels take in a way of their own, against LiteRT as it comes."""

import ml_dtypes
import numpy as np
import pytest

import lissom
from formats.tflite import test_recurrent as layers
from formats.tflite.builder import SAME, TANH, Model, Tensor, constant, fed, given, op, variable, weights
from formats.tflite.compare import REFERENCE, XNNPACK, assert_agrees, assert_close, interpreted, kind_of, litert
from lissom.formats.request import Request
from lissom.formats.tflite.read.reader import read

INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")
WINDOW = {"padding": SAME, "stride_h": 1, "stride_w": 2}
INTO = Tensor("int8", scale=0.1, zero=3)


def assert_exact(outputs):
    model = Model(outputs)
    feeds = model.feeds()
    assert_close(lissom.load(model.data, exact=True).run(feeds), litert(model.data, REFERENCE)(feeds), tolerance=0)


def extremes(dtype):
    """Floats at and around the ends of every integer type."""
    with np.errstate(over="ignore"):
        ends = (2.0 ** np.array([7, 8, 15, 16, 31, 32, 63, 64])).astype(dtype)
        near = [ends, np.nextafter(ends, 0), np.nextafter(ends, np.inf), ends - 1, [0, 0.9, 1.5, 300.7, np.inf, np.nan]]
    return np.concatenate([*near, *map(np.negative, near)]).astype(dtype)


@pytest.mark.parametrize("make", [given, constant])
@pytest.mark.parametrize("source", ["float16", "float32", "float64", "complex64"])
def test_a_cast_of_floats_saturates(source, make):
    x = make(extremes(source.replace("complex64", "float32")), source)
    assert_agrees([op("CAST", x, out=target) for target in (*INTEGERS, "bool")], kernels=XNNPACK)


def test_a_cast_of_bfloat16_saturates():
    narrow = op("CAST", given(extremes("float32").astype(ml_dtypes.bfloat16), "float32"), out="bfloat16")
    assert_agrees([op("CAST", narrow, out=target) for target in INTEGERS], kernels=XNNPACK)


def test_a_cast_of_integers_wraps():
    x = given([300, -1, 1 << 31, -(1 << 40) - 5], "int64")
    assert_agrees([op("CAST", x, out=target) for target in INTEGERS], kernels=XNNPACK)


def test_sizes_that_pass_through_floats_stay_symbolic():
    x = fed(2, 3, signature=(-1, 3))
    doubled = op("MUL", op("CAST", op("SHAPE", x, out="int32", out_type=2), out="float32"), [2.0, 1.0])
    graph = read(Model(op("FILL", op("CAST", doubled, out="int32"), 1.0, out="float32")).data, Request())
    ((rows, _),) = (x.shape for x in graph.inputs.values())
    assert [y.shape for y in graph.outputs.values()] == [(2 * rows, 3)]


def test_floor_div_takes_the_floor_of_the_exact_quotient():
    a, b = np.meshgrid([1, -1, 0.5, 6, 0, -7.5], [0.1, -0.1, 1e-4, 3, -2.5, 0.7])
    assert_agrees(op("FLOOR_DIV", given(a, "float32"), given(b, "float32")), tolerance=0, kernels=XNNPACK)


@pytest.mark.parametrize("size", [1e30, 1e-30])
def test_complex_abs_of_any_size(size):
    assert_agrees(op("COMPLEX_ABS", given(np.complex64([3 + 4j, 1 - 1j, -2j, 0]) * size), out="float32"))


def disguised(*shape, zero=0):
    """int8 weights as early converters stored them."""
    array = np.random.default_rng(shape).integers(-127, 128, shape, np.int8).view(np.uint8)
    return constant(array, scale=0.004, zero=zero)


def rnn_inputs(make=disguised):
    return make(5, 3), make(5, 5), constant(np.linspace(-1, 1, 5), "float32"), variable(2, 5)


def lstm_inputs():
    return [*layers.lstm_weights(make=disguised) * 2, *layers.lstm_state(), *layers.lstm_state(), *[None] * 9]


HYBRID_PRODUCTS = [
    op("FULLY_CONNECTED", fed(3, 16), disguised(4, 16), weights(4)),
    *(op("CONV_2D", fed(1, 4, 4, 4), disguised(4, 2, 2, 4, zero=zero), weights(4), **WINDOW) for zero in (0, 128)),
    *(op("EMBEDDING_LOOKUP", given([2, 0]), disguised(3, 8), out=dtype) for dtype in ("float32", "float16")),
    op(
        "BATCH_MATMUL",
        fed(2, 3, 8),
        weights(4, 8, dtype="int8", span=(-127, 127), scale=[0.01, 0.02, 0.005, 0.03]),
        adj_y=True,
    ),
]
HYBRID_LAYERS = [
    op("SVDF", fed(2, 3), disguised(8, 3), disguised(8, 3), weights(4), variable(2, 24), rank=2),
    op("RNN", fed(2, 3), *rnn_inputs(), fused_activation_function=TANH),
    op("UNIDIRECTIONAL_SEQUENCE_RNN", fed(4, 2, 3), *rnn_inputs(), time_major=True, fused_activation_function=TANH),
    layers.lstm("LSTM", fed(2, 3), make=disguised),
    layers.sequence_lstm(make=disguised),
    layers.both_ways("BIDIRECTIONAL_SEQUENCE_LSTM", lstm_inputs(), True, True),
]


@pytest.mark.parametrize("outputs", HYBRID_PRODUCTS + HYBRID_LAYERS, ids=kind_of)
def test_hybrid_weights_are_signed(outputs):
    """LiteRT rounds activations to 8 bits, and Lissom does not."""
    assert_agrees(outputs, tolerance=0.02, kernels=XNNPACK)


@pytest.mark.parametrize("outputs", HYBRID_PRODUCTS, ids=kind_of)
def test_hybrid_weights_are_signed_in_exact_mode(outputs):
    assert_exact(outputs)


def test_hybrid_weights_are_signed_in_a_bidirectional_rnn():
    """LiteRT crashes on this one, so it gets the weights as floats."""

    def floats(*shape):
        return constant(disguised(*shape).array.view(np.int8) * 0.004, "float32")

    hybrid, plain = (
        Model(layers.both_ways("BIDIRECTIONAL_SEQUENCE_RNN", [*rnn_inputs(make), *rnn_inputs(make), *[None] * 3], 1, 1))
        for make in (disguised, floats)
    )
    feeds = plain.feeds()
    assert_close(interpreted(hybrid.data)(feeds), litert(plain.data)(feeds))


def test_other_readers_of_hybrid_weights_take_them_as_declared():
    shared = disguised(4, 16)
    outputs = [op("FULLY_CONNECTED", fed(3, 16), shared, weights(4)), op("DEQUANTIZE", shared, out="float32")]
    assert_agrees(outputs, tolerance=0.02, kernels=XNNPACK)


def stored(*shape, dtype="int8", scale=0.02, zero=-5, make=fed, span=(-127, 127)):
    return make(*shape, dtype=dtype, span=span, scale=scale, zero=zero)


def wide(*shape, scale=1e-4, make=fed):
    return stored(*shape, dtype="int16", scale=scale, zero=0, make=make, span=(-9000, 9000))


def bias(scale):
    return weights(4, dtype="int32", span=(-900, 900), scale=scale)


SCALE_FREE = [
    *(
        op("BATCH_MATMUL", stored(2, 5, 5, scale=scale), stored(5, 5, scale=scale, make=make), out=out, adj_y=adjoint)
        for scale, make, out, adjoint in [
            (0.1, fed, Tensor("int32", scale=0.5), False),
            (0.1, weights, "int32", True),
            (None, weights, "int32", False),
        ]
    ),
    op("NEG", stored(30)),
    *(op(kind, stored(30), stored(30, span=(1, 7))) for kind in ("FLOOR_DIV", "FLOOR_MOD", "BITWISE_XOR")),
    op("RIGHT_SHIFT", stored(30), stored(30, span=(0, 7))),
    op("CONCATENATION", wide(4), wide(3, scale=3e-4), axis=0),
    *(
        op("AVERAGE_POOL_2D", fed(1, 5, 6, 2, dtype=dtype, span=span), filter_height=2, filter_width=3, **WINDOW)
        for dtype, span in [("uint8", (0, 255)), ("int8", (-128, 127))]
    ),
    op("RESIZE_BILINEAR", fed(1, 4, 5, 2, dtype="int16", span=(-30000, 30000)), [7, 9], half_pixel_centers=True),
]
ROUNDED = [
    op("RESIZE_BILINEAR", fed(1, 4, 5, 2, dtype="uint8", span=(0, 255)), [7, 9], half_pixel_centers=True),
    op("DEPTHWISE_CONV_2D", stored(1, 4, 4, 4), stored(1, 2, 2, 4, scale=0.004, make=weights), bias(8e-5), **WINDOW),
    op("TRANSPOSE_CONV", [1, 4, 8, 4], stored(4, 2, 2, 4, make=weights), stored(1, 4, 4, 4), out=INTO, **WINDOW),
    op("FULLY_CONNECTED", wide(40, 8), wide(4, 8, make=weights), bias(1e-8), quantized_bias_type=2),
    op("CONV_2D", wide(1, 9, 9, 4), stored(4, 2, 2, 4, scale=0.004, zero=0, make=weights), bias(4e-7), **WINDOW),
]


@pytest.mark.parametrize("outputs", SCALE_FREE, ids=kind_of)
def test_kernel_that_heeds_no_scale(outputs):
    assert_agrees(outputs, kernels=XNNPACK)
    assert_exact(outputs)


@pytest.mark.parametrize("outputs", ROUNDED, ids=kind_of)
def test_unusual_integers_are_within_one_step(outputs):
    assert_agrees(outputs, steps=1, kernels=XNNPACK)
    assert_exact(outputs)


@pytest.mark.parametrize("dtype", ["float32", "int16", "uint8"])
@pytest.mark.parametrize("mode", ["align_corners", "half_pixel_centers", None])
def test_nearest_resizing_picks_the_same_cells(dtype, mode):
    x = fed(1, 14, 26, 1, dtype=dtype, span=(0, 255), signature=(1, -1, -1, 1), name="x")
    model = Model(op("RESIZE_NEAREST_NEIGHBOR", x, [46, 22], **{"align_corners": False} | ({mode: 1} if mode else {})))
    feeds = model.feeds()
    expected = litert(model.data, XNNPACK)(feeds)
    assert_close(interpreted(model.data)(feeds), expected)
    assert_close(lissom.load(model.data, shapes={"x": x.shape}).run(feeds), expected)
