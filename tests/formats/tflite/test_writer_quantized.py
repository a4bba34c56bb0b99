"""Dequantize, operator, Quantize must become integer operators that LiteRT's reference kernels take."""

import ml_dtypes
import numpy as np
import pytest

from formats.tflite.compare import PLAIN, REFERENCE, XNNPACK
from formats.tflite.written import assert_writes, kinds, normal, tree
from lissom import PaddingMode, ops
from lissom.graph import build, pointwise
from lissom.ir.dtypes import F32, I8, I32, U8
from lissom.lowerings.quantization import centred, dequantize, quantize

ALL_KERNELS = (REFERENCE, PLAIN, XNNPACK)
WINDOW = ops.Window((3, 3), (2, 2), (1, 1), ((1, 1), (1, 1)))


def stored(*shape, dtype=I8, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min + 1, limits.max, shape).astype(dtype)


def grid(graph, dtype, scale, zero):
    """The zero point is given as for int8."""
    return graph.constant(scale, F32), graph.constant(zero + 128 * (dtype == U8), dtype)


def real(x, scale=0.02, zero=-3):
    return dequantize(x, *grid(x.graph, x.dtype, scale, zero))


def rounded(y, dtype, scale=0.05, zero=7):
    return quantize(y, *grid(y.graph, dtype, scale, zero), "half_even")


def weights(graph, *shape, axis=0):
    scales = graph.constant(np.linspace(0.001, 0.002, shape[axis]), F32)
    return dequantize(graph.constant(stored(*shape)), scales, axis=axis)


def biased(y, axis=1):
    """With a scale that is not the product's, which TFLite demands."""
    bias = dequantize(y.graph.constant(stored(y.shape[axis]), I32), y.graph.constant(0.003, F32))
    return y + build.per_channel(bias, y, axis != 1)


def convolved(kind, x, groups=1):
    w = weights(x.graph, 4, 4 // groups, *[3] * (x.rank - 2))
    window = WINDOW if x.rank == 4 else WINDOW.without(0)
    return pointwise("relu", biased(x.graph.add(kind(window, groups, channels_last=False), x, w)))


def doubled(kind, x):
    return x.graph.add(ops.Resize(kind, tuple(ops.Sampling(axis, 12, 2, -1, 4) for axis in (2, 3))), x)


OPERATORS = {
    "conv": lambda a, b: convolved(ops.Conv, a),
    "conv 1-D": lambda a, b: convolved(ops.Conv, a.reshape((1, 4, 36))),
    "grouped": lambda a, b: convolved(ops.Conv, a, 2),
    "depthwise": lambda a, b: convolved(ops.Conv, a, 4),
    "transposed": lambda a, b: convolved(ops.ConvTranspose, a),
    "dense": lambda a, b: biased(a @ weights(a.graph, 6, 5, axis=1), -1),
    "gemm": lambda a, b: a @ weights(a.graph, 5, 6).transpose((1, 0)),
    "product": lambda a, b: a @ b,
    "add": lambda a, b: pointwise("clip", a + b, 0, 6),
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "max": lambda a, b: pointwise("max", a, b),
    "clip": lambda a, b: pointwise("clip", a, -0.7, 1.3),
    "unit clip": lambda a, b: pointwise("clip", a, 0, 1),
    "leaky": lambda a, b: pointwise("prelu", a, 0.1),
    "prelu": lambda a, b: pointwise("prelu", a, b),
    "rsqrt": lambda a, b: 1 / pointwise("sqrt", real(a.operands[0], 0.02, -128)),
    "concat": lambda a, b: build.concat([a, b], 1),
    "pad": lambda a, b: build.pad(a, ((0, 0), (0, 1), (1, 1), (2, 0)), value=0.33),
    "mirror": lambda a, b: build.pad(a, ((0, 0), (0, 0), (1, 1), (2, 0)), PaddingMode.REFLECT),
    "wrap": lambda a, b: build.pad(a, ((0, 0), (0, 0), (1, 1), (2, 0)), PaddingMode.WRAP),
    "max pool": lambda a, b: a.graph.add(ops.Pool(WINDOW, "max", channels_last=False), a),
    "mean pool": lambda a, b: a.graph.add(ops.Pool(WINDOW, "mean", WINDOW.pads, channels_last=False), a),
    "global pool": lambda a, b: build.global_pool("mean", a, False),
    "sum": lambda a, b: build.reduce("sum", a, [3]),
    "softmax": lambda a, b: a.graph.add(ops.Softmax(1), a),
    "log softmax": lambda a, b: a.graph.add(ops.Softmax(3, log=True), a),
    "nearest": lambda a, b: doubled("nearest", a),
    "linear": lambda a, b: doubled("linear", a),
    **{
        name: lambda a, b, name=name: pointwise(name, a)
        for name in ("relu", "sigmoid", "tanh", "hard_swish", "gelu", "abs", "exp")
    },
}


@pytest.mark.parametrize("dtype", [I8, U8])
@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_stays_in_integers(name, dtype):
    def model(a, b):
        return rounded(OPERATORS[name](real(a), real(b, 0.01, 20)), dtype)

    a, b = (stored(1, 4, 6, 6, dtype=dtype, seed=seed) for seed in range(2))
    data = assert_writes(model, steps=1, kernels=ALL_KERNELS, a=a, b=b)
    assert all(x.type != 0 for x in tree(data).subgraphs[0].tensors), kinds(data)


def test_a_global_average_keeps_the_precision_of_its_own_grid():
    def model(x):
        return rounded(build.global_pool("mean", real(x), True), I8, 0.004, 0)

    assert_writes(model, steps=1, kernels=ALL_KERNELS, x=stored(1, 6, 6, 16))


def test_uint8_between_layers_becomes_int8():
    def model(x):
        for _ in range(2):
            x = convolved(ops.Conv, real(rounded(x, U8), 0.05, 7))
        return real(rounded(x, U8), 0.05, 7)

    data = assert_writes(model, 0.05, x=normal(1, 4, 9, 9))
    assert [kind for kind in kinds(data) if kind != "TRANSPOSE"] == ["QUANTIZE", "CONV_2D", "CONV_2D", "DEQUANTIZE"]


def test_an_operator_without_an_integer_kernel_is_computed_in_floats():
    data = assert_writes(lambda x: rounded(pointwise("sin", real(x)), I8), steps=1, x=stored(9))
    assert kinds(data) == ["DEQUANTIZE", "SIN", "QUANTIZE"]


def test_a_result_that_is_also_needed_unrounded_is_not_rounded():
    def model(x):
        total = real(x) + real(x)
        return [total, real(rounded(total, I8, 0.33))]

    assert_writes(model, x=stored(9))


def test_one_tensor_on_two_grids():
    assert_writes(lambda x: [real(x), real(x, 0.3, 11), real(rounded(real(x), I8, 0.01), 0.5, 0)], x=stored(9))


def test_parameters_that_no_tensor_can_hold():
    def model(x, scale):
        graph = x.graph
        zero, by_column = graph.constant(3, U8), graph.constant([0.1, 0.2, 0.3, 0.4], F32)
        nibbles = graph.constant(np.arange(-8, 8).reshape(4, 4).astype(ml_dtypes.int4))
        return [
            dequantize(quantize(x, scale, zero, "half_even"), scale, zero),
            quantize(x, by_column, zero, "half_even", 1),
            x @ dequantize(nibbles, by_column, axis=1),
            x @ dequantize(nibbles, graph.constant(normal(2, 4)), block=2),
            centred(quantize(x, scale, zero, "half_even"), zero) @ centred(graph.constant(stored(4, 5))),
        ]

    assert_writes(model, x=normal(3, 4), scale=np.array(0.03, F32))
