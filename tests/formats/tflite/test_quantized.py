"""Quantised tensors: each operator is within one step of LiteRT's reference kernels."""

import numpy as np
import pytest

import lissom
from formats.tflite.builder import RELU6, SAME, Model, Tensor, constant, fed, given, op, weights
from formats.tflite.compare import REFERENCE, assert_agrees, interpreted, kind_of
from lissom import ops
from lissom.formats.request import Request
from lissom.formats.tflite.read.reader import read
from lissom.model import programs

SPANS = {"int4": (-7, 7), "int8": (-127, 127), "uint8": (0, 255), "int16": (-32767, 32767)}
WINDOW = {"padding": SAME, "stride_h": 2, "stride_w": 1}
PER_CHANNEL = np.array([0.002, 0.004, 0.001, 0.003])


def stored(*shape, dtype="int8", scale=0.02, zero=-5, make=fed, axis=0):
    return make(*shape, dtype=dtype, span=SPANS[dtype], scale=scale, zero=zero, axis=axis)


def kernel(*shape, dtype="int8", scale=PER_CHANNEL, zero=0, axis=0):
    return stored(*shape, dtype=dtype, scale=scale, zero=zero, make=weights, axis=axis)


def bias(scale, dtype="int32", axis=0):
    return weights(4, dtype=dtype, span=(-9000, 9000), scale=scale, axis=axis)


def into(scale=0.04, zero=7, dtype="int8"):
    return Tensor(dtype, scale=scale, zero=zero)


def convolution(bias_axis=0, dtype="int8"):
    inputs = stored(1, 6, 5, 3), kernel(4, 3, 3, 3, dtype=dtype), bias(0.02 * PER_CHANNEL, axis=bias_axis)
    return op("CONV_2D", *inputs, out=into(), fused_activation_function=RELU6, **WINDOW)


ARITHMETIC = [
    convolution(),
    convolution(dtype="int4"),
    op(
        "CONV_2D",
        stored(1, 6, 5, 3, dtype="uint8", zero=120),
        kernel(4, 3, 3, 3, dtype="uint8", scale=0.002, zero=131),
        bias(0.02 * 0.002),
        out=into(zero=100, dtype="uint8"),
        **WINDOW,
    ),
    op(
        "CONV_2D",
        stored(1, 6, 5, 3, dtype="int16", scale=1e-4, zero=0),
        kernel(4, 3, 3, 3),
        bias(1e-4 * PER_CHANNEL, "int64"),
        out=into(2e-3, 0, "int16"),
        **WINDOW,
    ),
    op(
        "DEPTHWISE_CONV_2D",
        stored(1, 6, 5, 2),
        kernel(1, 3, 3, 4, axis=3),
        bias(0.02 * PER_CHANNEL),
        out=into(),
        depth_multiplier=2,
        **WINDOW,
    ),
    op("TRANSPOSE_CONV", [1, 6, 5, 4], kernel(4, 3, 3, 2), stored(1, 3, 5, 2), out=into(), **WINDOW),
    op("FULLY_CONNECTED", stored(3, 2, 8), kernel(4, 16), bias(0.02 * PER_CHANNEL), out=into()),
    op("FULLY_CONNECTED", stored(3, 16), kernel(4, 16, scale=0.002), bias(0.02 * 0.002), out=into()),
    op("BATCH_MATMUL", stored(2, 3, 8), stored(2, 4, 8, scale=0.01), out=into(), adj_y=True),
    *(op(kind, stored(4, 9), stored(9, scale=0.01, zero=20), out=into()) for kind in ("ADD", "SUB", "MUL")),
    op("SQUARED_DIFFERENCE", stored(4, 9), stored(4, 9, scale=0.01, zero=20), out=into(0.1, -128)),
    *(op(kind, stored(40), out=into()) for kind in ("RELU", "RELU6", "HARD_SWISH", "ABS", "GELU", "EXP")),
    op("LEAKY_RELU", stored(40), out=into(), alpha=0.2),
    op("PRELU", stored(1, 3, 3, 4), kernel(1, 1, 4, scale=0.005), out=into()),
    op("LOGISTIC", stored(40), out=into(1 / 256, -128)),
    op("TANH", stored(40), out=into(1 / 128, 0)),
    op("SOFTMAX", stored(4, 9), out=into(1 / 256, -128), beta=1.0),
    op("L2_NORMALIZATION", stored(4, 9), out=into(1 / 128, 0)),
    *(op(kind, stored(1, 5, 4, 3), [1, 2], out=into(), keep_dims=True) for kind in ("MEAN", "SUM")),
    op("AVERAGE_POOL_2D", stored(1, 6, 5, 3), filter_height=3, filter_width=2, **WINDOW),
    op("RESIZE_BILINEAR", stored(1, 3, 4, 2), [6, 8], half_pixel_centers=True),
    op("QUANTIZE", stored(40), out=into(0.03, 140, "uint8")),
    op(
        "CONCATENATION",
        stored(2, 3, dtype="uint8", zero=120),
        stored(2, 4, dtype="uint8", scale=0.04, zero=9),
        out=into(0.03, 70, "uint8"),
        axis=1,
    ),
]

EXACT = [
    op("QUANTIZE", given([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 900.0, -900.0]), out=into(1.0, 3)),
    op("QUANTIZE", fed(3, 4, span=(-0.2, 0.2)), out=Tensor("int8", (3, 4), scale=PER_CHANNEL, axis=1)),
    op("DEQUANTIZE", stored(9), out="float32"),
    op("CAST", stored(9), out="float32"),
    op("PAD", stored(2, 3), [[1, 0], [2, 1]]),
    op("SPACE_TO_BATCH_ND", stored(1, 3, 2), [2], [[1, 0]]),
    op("CONCATENATION", stored(2, 3), stored(2, 4), axis=1),
    op("MAX_POOL_2D", stored(1, 6, 5, 3), filter_height=3, filter_width=2, **WINDOW),
    op("MAXIMUM", stored(9), stored(9)),
    op("ARG_MAX", stored(3, 9), 1, out="int32", output_type=2),
    op("LESS", stored(40), stored(40, scale=0.0123, zero=9), out="bool"),
    *(
        op("EMBEDDING_LOOKUP", given([3, 0, 3]), kernel(4, 6, dtype=dtype, scale=scale), out="float32")
        for dtype, scale in [("int8", 0.01), ("int8", PER_CHANNEL), ("int4", PER_CHANNEL)]
    ),
]

HYBRID = [
    op("FULLY_CONNECTED", fed(3, 16), kernel(4, 16, scale=0.01), weights(4), asymmetric_quantize_inputs=True),
    op("CONV_2D", fed(1, 6, 5, 3), kernel(4, 3, 3, 3), weights(4), **WINDOW),
]


@pytest.mark.parametrize("outputs", ARITHMETIC, ids=kind_of)
def test_is_within_one_step(outputs):
    assert_agrees(outputs, steps=1, kernels=REFERENCE)


@pytest.mark.parametrize("outputs", EXACT, ids=kind_of)
def test_is_exact(outputs):
    assert_agrees(outputs, kernels=REFERENCE)


@pytest.mark.parametrize("outputs", HYBRID, ids=kind_of)
def test_hybrid_is_close(outputs):
    """LiteRT rounds the input to 8 bits on the way, and Lissom does not."""
    assert_agrees(outputs, tolerance=0.01, kernels=REFERENCE)


def test_weights_stay_integers_and_ties_go_away_from_zero():
    graph = read(Model(convolution()).data, Request())
    (conv,) = (node for node in graph.nodes if isinstance(node.op, ops.Conv))
    assert [(x.op, x.operands[0].dtype) for x in conv.inputs] == [(ops.Dequantize(), np.int8)] * 2
    assert graph.nodes[-1].op == ops.Quantize("half_away")


def test_rows_are_reshaped_as_integers():
    graph = read(Model(op("FULLY_CONNECTED", stored(3, 2, 8), kernel(4, 16), out=into())).data, Request())
    (product,) = (node for node in graph.nodes if isinstance(node.op, ops.MatMul))
    assert [(x.op, x.operands[0].dtype) for x in product.inputs] == [(ops.Dequantize(), np.int8)] * 2


def test_the_axis_of_a_bias_is_ignored():
    right, wrong = Model(convolution()), Model(convolution(bias_axis=3))
    feeds = right.feeds()
    np.testing.assert_equal(interpreted(wrong.data)(feeds), interpreted(right.data)(feeds))


def in_blocks(rows=20, length=96, size=32, dtype="int4", zeros=None, count=None):
    scales = weights(rows, count or length // size, dtype="float16", span=(0.01, 0.1))
    return weights(rows, length, dtype=dtype, span=(-8, 7), blocks=(scales, zeros, size))


def dense(x, matrix):
    return op("FULLY_CONNECTED", x, matrix, weights(20), out=Tensor(shape=(x.shape[0], 20)), keep_num_dims=False)


@pytest.mark.parametrize("size", [32, 96])
def test_a_product_with_blockwise_weights(size):
    # LiteRT rounds each row of the input to 8 bits, which leaves these numbers as they are.
    x = np.random.default_rng(0).integers(-127, 128, (3, 96)).astype(np.float32)
    x[:, :2] = -128, 127
    model = Model(dense(given(x), in_blocks(size=size)))
    assert_agrees(model)
    (step,) = programs(lissom.load(model.data, threads=1))[0].steps
    assert "4-bit weights" in step.detail


def test_an_embedding_with_blockwise_weights():
    assert_agrees(op("EMBEDDING_LOOKUP", given([3, 0, 19]), in_blocks(), out="float32"), tolerance=0)


@pytest.mark.parametrize(
    ("outputs", "error"),
    [
        (dense(fed(3, 96), in_blocks(count=2)), lissom.ModelError),
        (dense(fed(3, 96), in_blocks(size=0, count=3)), lissom.ModelError),
        (dense(fed(3, 96), in_blocks(size=40)), lissom.ModelError),
        (dense(fed(3, 96), in_blocks(dtype="int8")), lissom.UnsupportedError),
        (dense(fed(3, 96), in_blocks(zeros=constant(np.ones((20, 3), np.int32)))), lissom.UnsupportedError),
        (op("DEQUANTIZE", in_blocks(), out="float32"), lissom.UnsupportedError),
    ],
)
def test_blockwise_weights_that_are_refused(outputs, error):
    with pytest.raises(error, match="block"):
        interpreted(Model(outputs).data)
