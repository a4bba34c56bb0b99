"""Pointwise operators, conversions and reductions, against LiteRT."""

import numpy as np
import pytest

import lissom
from formats.tflite.builder import RELU, RELU6, RELU_N1_TO_1, Model, constant, fed, given, op, weights
from formats.tflite.compare import assert_agrees, kind_of, litert, run

WIDE, POSITIVE = (-8, 8), (0.1, 4)
TIES = [-2.5, -1.5, -0.5, -0.0, 0.0, 0.5, 1.5, 2.5, 2.6, -3.2]


def ints(*shape, span=(-20, 20), dtype="int32"):
    return fed(*shape, dtype=dtype, span=span)


def bools(*shape):
    return fed(*shape, dtype="bool")


def complexes(*shape):
    return fed(*shape, dtype="complex64")


def spectrum(x, lengths):
    return op("RFFT2D", x, lengths, out="complex64")


POINTWISE = [
    *(op(kind, fed(3, 7, span=WIDE)) for kind in ("ABS", "COS", "SIN", "EXP", "NEG", "SQUARE", "ELU", "GELU")),
    *(op(kind, fed(3, 7, span=WIDE)) for kind in ("LOGISTIC", "TANH", "HARD_SWISH", "RELU", "RELU6")),
    *(op(kind, fed(3, 7)) for kind in ("RELU_0_TO_1", "RELU_N1_TO_1")),
    *(op(kind, fed(3, 7, span=POSITIVE)) for kind in ("LOG", "SQRT", "RSQRT")),
    *(op(kind, given(TIES)) for kind in ("CEIL", "FLOOR", "ROUND", "SIGN")),
    *(op(kind, ints(9)) for kind in ("ABS", "NEG", "SIGN")),
    op("GELU", fed(3, 7), approximate=True),
    op("LEAKY_RELU", fed(3, 7), alpha=0.3),
    op("PRELU", fed(1, 4, 5, 3), weights(1, 1, 3)),
    *(op(kind, fed(2, 1, 5), fed(3, 1)) for kind in ("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM")),
    *(op(kind, fed(2, 1, 5), fed(3, 1)) for kind in ("SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD")),
    *(op(kind, ints(4, 4), [-3, -2, 2, 7]) for kind in ("ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD")),
    op("ADD", fed(9, span=WIDE), fed(9), fused_activation_function=RELU6, pot_scale_int16=True),
    op("SUB", fed(9), 0.5, fused_activation_function=RELU_N1_TO_1),
    op("MUL", ints(9), ints(9), fused_activation_function=RELU),
    op("DIV", fed(9), fed(9), fused_activation_function=RELU),
    op("ADD_N", fed(2, 3), fed(2, 3), weights(2, 3)),
    op("ATAN2", fed(9), fed(9)),
    op("POW", fed(2, 3, span=POSITIVE), fed(3)),
    op("POW", ints(4, span=(-5, 5)), [0, 1, 2, 3]),
    *(op(kind, ints(4, 5, span=(0, 2)), ints(5, span=(0, 2)), out="bool") for kind in ("EQUAL", "NOT_EQUAL", "LESS")),
    *(op(kind, given(TIES), 0.5, out="bool") for kind in ("LESS_EQUAL", "GREATER", "GREATER_EQUAL")),
    *(op(kind, bools(4, 5), bools(5)) for kind in ("LOGICAL_AND", "LOGICAL_OR")),
    op("LOGICAL_NOT", bools(9)),
    op("BITWISE_XOR", ints(4, 5), ints(5)),
    op("RIGHT_SHIFT", ints(4, 5, span=(-999, 999)), ints(5, span=(0, 6))),
    op("SELECT", bools(4, 4), fed(4, 4), fed(4, 4), out="float32"),
    op("SELECT", given([True, False, False, True]), fed(4, 4), fed(4, 4), out="float32"),
    op("SELECT_V2", given([True, False, False, True]), fed(4, 1), 7.0, out="float32"),
    op("BUCKETIZE", given(TIES), boundaries=[-1.5, 0, 2], out="int32"),
    op("BUCKETIZE", ints(9), boundaries=[-7.5, 0, 2], out="int32"),
    *(op(kind, fed(2, 3), fed(2, 3)) for kind in ("STABLEHLO_ADD", "STABLEHLO_MULTIPLY")),
    *(op(kind, fed(2, 3), fed(2, 3)) for kind in ("STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM")),
    *(op(kind, ints(2, 3), ints(2, 3, span=(0, 7))) for kind in ("STABLEHLO_AND", "STABLEHLO_SHIFT_LEFT")),
]

CONVERSIONS = [
    *(op("CAST", given(TIES), out=dtype) for dtype in ("int32", "int64", "bool", "float16", "complex64")),
    *(op("CAST", fed(9, dtype=dtype, span=(0, 200)), out="float32") for dtype in ("uint8", "int64", "bool")),
    op("CAST", complexes(5), out="float32"),
    op("CAST", ints(9, span=(-999, 999)), out="int8"),
    op("BITCAST", fed(2, 3), out="int32"),
    op("BITCAST", ints(2, 3, span=(-(2**31), 2**31 - 1)), out="int8"),
    op("BITCAST", ints(3, 2, dtype="int16", span=(-30000, 30000)), out="uint32"),
    op("ADD", fed(2, 3), op("DEQUANTIZE", weights(3, dtype="float16"), out="float32")),
    op("FAKE_QUANT", fed(40), min=-0.93, max=1.4, num_bits=6),
    op("FAKE_QUANT", fed(40), min=0.25, max=1.5, num_bits=8),
    *(op(kind, complexes(2, 3), out="float32") for kind in ("REAL", "IMAG", "COMPLEX_ABS")),
    spectrum(fed(2, 4, 8), [4, 8]),
    spectrum(fed(5, 11), [4, 16]),
    spectrum(fed(3, 11), [4, 8]),
    op("COMPLEX_ABS", op("SQUEEZE", spectrum(fed(3, 1, 50), [1, 64]), squeeze_dims=[1]), out="float32"),
]

REDUCTIONS = [
    *(op(kind, fed(2, 3, 4), [0, -1], keep_dims=False) for kind in ("SUM", "MEAN", "REDUCE_PROD")),
    *(op(kind, fed(2, 3, 4), [1, 1], keep_dims=True) for kind in ("REDUCE_MAX", "REDUCE_MIN")),
    *(op(kind, bools(9, 2), 1, keep_dims=False) for kind in ("REDUCE_ANY", "REDUCE_ALL")),
    op("MEAN", fed(2, 5, 4, 3), [1, 2], keep_dims=True),
    op("MEAN", ints(6, 4), [1], keep_dims=False),
    op("SUM", fed(2, 3), constant(np.empty(0, "int32")), keep_dims=False),
    op("ARG_MAX", ints(4, 9, span=(0, 2)), -1, out="int32", output_type=2),
    op("ARG_MIN", fed(4, 5, 2), [1], out="int64", output_type=4),
    *(op("CUMSUM", fed(3, 5), axis, exclusive=axis == 0, reverse=axis < 1) for axis in (-1, 0, 1)),
    op("TOPK_V2", fed(3, 9), 4, out=["float32", "int32"]),
    op("TOPK_V2", ints(3, 9, span=(0, 2)), 5, out=["int32", "int32"]),
    *(op("SOFTMAX", fed(2, 3, 5), beta=beta) for beta in (1, 0.3)),
    op("LOG_SOFTMAX", fed(3, 5)),
    op("L2_NORMALIZATION", given([[3.0, 4.0], [0.0, 0.0], [1e-8, 0.0]]), fused_activation_function=0),
    *(op("LOCAL_RESPONSE_NORMALIZATION", fed(1, 2, 3, 7), radius=r, bias=1.5, alpha=0.3, beta=0.75) for r in (2, 20)),
]


@pytest.mark.parametrize("outputs", POINTWISE + CONVERSIONS + REDUCTIONS, ids=kind_of)
def test_agrees_with_litert(outputs):
    assert_agrees(outputs)


@pytest.mark.parametrize("make", [given, constant])
def test_the_bits_of_a_bool_are_0_or_1(make):
    model = Model(op("BITCAST", op("BITCAST", make([0, 1, 2, 255], "uint8"), out="bool"), out="int8"))
    assert lissom.load(model.data)(*model.feeds().values()).tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("kind", ["RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"])
def test_random_numbers_are_distributed_like_those_of_litert(kind):
    assert_same_distribution(op(kind, [100, 200], out="float32", seed=1, seed2=2))


def test_multinomial_is_distributed_like_that_of_litert():
    assert_same_distribution(op("MULTINOMIAL", given([[0.0, 1.5, -1.0, 1.0]]), 20000, out="int32", seed=1, seed2=2))


def assert_same_distribution(output):
    model = Model(output)
    (expected,), (found,) = litert(model.data)(model.feeds()).values(), run(output)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    for level in np.quantile(expected, [0.05, 0.25, 0.5, 0.75, 0.95]):
        assert (found <= level).mean() == pytest.approx((expected <= level).mean(), abs=0.02)
