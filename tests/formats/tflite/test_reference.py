"""The two promises: within one step of LiteRT's reference kernels by default, and equal to them with exact=True."""

import bisect
import contextlib
from dataclasses import replace

import numpy as np
import pytest

import lissom
from formats.tflite.builder import VALID, Model, Tensor, constant, given, op
from formats.tflite.compare import REFERENCE, kind_of, litert
from formats.tflite.drawn import CASES, Draw, hybrid_products, integer_lstm
from lissom.formats.request import Request
from lissom.formats.tflite.read.reader import read
from lissom.graph.interpreter import interpret
from lissom.model import programs

EDGE_SEEDS = (0, 2)
DAMAGES = 12
SCALELESS = ("ADD-shifted", "SUB-shifted", "MUL-to-int8", "QUANTIZE-floats")
TYPED = [(name, dtype) for name, (_, dtypes) in CASES.items() for dtype in dtypes]


def assert_within(steps, outputs, calls=1, **options):
    model = Model(outputs)
    data = model.data
    peer, ours = litert(data, REFERENCE), lissom.load(data, threads=1, **options)
    for _ in range(calls):
        feeds = model.feeds()
        expected, found = peer(feeds), ours.run(feeds)
        for name, wanted in expected.items():
            assert (found[name].dtype, found[name].shape) == (wanted.dtype, wanted.shape)
            assert np.ptp(wanted.astype(float)), "the case shows nothing"
            margin = steps if wanted.dtype.kind in "iu" else 0
            np.testing.assert_allclose(found[name].astype(float), wanted.astype(float), rtol=0, atol=margin)


@pytest.mark.parametrize(("name", "dtype"), [each for each in TYPED if each[0] not in SCALELESS])
def test_scales_are_combined_in_the_same_precision(name, dtype):
    for seed in EDGE_SEEDS:
        model = Model(CASES[name][0](Draw(dtype, seed)))
        feeds = model.feeds()
        for data in around_an_edge(model, feeds):
            graph = read(data, Request(exact=True))
            found = interpret(graph, feeds | graph.state)
            for output, expected in litert(data, REFERENCE)(feeds).items():
                np.testing.assert_array_equal(found[output], expected)


def around_an_edge(model, feeds):
    """The file with two neighbouring float32 for the input's scale, between which LiteRT's result changes."""
    data, scale = model.data, np.float32(next(iter(model.inputs.values())).scale)

    def nudged(ulps):
        return data.replace(scale.tobytes(), (scale.view(np.int32) + np.int32(ulps)).tobytes())

    def result(ulps):
        return [array.tobytes() for array in litert(nudged(ulps), REFERENCE)(feeds).values()]

    first = result(0)
    edge = bisect.bisect(range(1 << 15), False, key=lambda ulps: result(ulps) != first)
    return nudged(edge - 1), nudged(edge)


@pytest.mark.parametrize("exact", [False, True], ids=["default", "exact"])
@pytest.mark.parametrize(("name", "dtype"), TYPED)
def test_operator_keeps_its_promise(name, dtype, exact):
    first = 2 * list(CASES).index(name)
    outputs = [CASES[name][0](Draw(dtype, first + seed)) for seed in range(1 + exact)]
    assert_within(0 if exact else 1, outputs, calls=3, exact=exact, fallback=False)


@pytest.mark.parametrize("outputs", [each for seed in (0, 3) for each in hybrid_products(seed)], ids=kind_of)
def test_hybrid_product_is_exact(outputs):
    assert_within(0, outputs, exact=True, fallback=False)


@pytest.mark.parametrize(("kind", "expected"), [("CONV_2D", 12), ("DEPTHWISE_CONV_2D", 12), ("FULLY_CONNECTED", 11)])
def test_rounding_differs_by_operator(kind, expected):
    """The sum is 7984, and stands for 11.499 steps."""
    shape, scale = (1, 1) if kind == "FULLY_CONNECTED" else (1, 1, 1, 1), 1583594044 / 2**40
    x, kernel = given(np.ones(shape), "int8", scale=scale), constant(np.ones(shape), "int8", scale=1.0)
    options = {} if kind == "FULLY_CONNECTED" else {"padding": VALID, "stride_h": 1, "stride_w": 1}
    model = Model(op(kind, x, kernel, constant([7983], scale=scale), out=Tensor("int8", scale=1.0), **options))
    for engine in (litert(model.data, REFERENCE), lissom.load(model.data, exact=True).run):
        assert [found.item() for found in engine(model.feeds()).values()] == [expected]


OPEN = ["CONV_2D", "AVERAGE_POOL_2D", "MEAN", "SOFTMAX", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"]


@pytest.mark.parametrize("name", OPEN)
def test_sizes_may_be_open(name):
    model = Model(CASES[name][0](Draw("int8", 0)))
    ((key, x),), table = model.inputs.items(), model.tree.subgraphs[0].tensors[0]
    table.shapeSignature = [*[-1] * (len(x.shape) - 1), x.shape[-1]]
    peer, ours = litert(model.data, REFERENCE), lissom.load(model.data, exact=True, fallback=False)
    for extra in (0, 3):
        feeds = {key: replace(x, shape=(*(length + extra for length in x.shape[:-1]), x.shape[-1])).draw(model.rng)}
        np.testing.assert_equal(ours.run(feeds), peer(feeds))


@pytest.mark.parametrize("name", CASES)
def test_damaged_operator_is_read_or_refused(name):
    rng = np.random.default_rng(list(CASES).index(name))
    for _ in range(DAMAGES):
        model = Model(CASES[name][0](Draw(rng.choice(CASES[name][1]).item(), 0)))
        tensor = rng.choice(model.tree.subgraphs[0].tensors)
        match rng.integers(5):
            case 0:
                tensor.quantization = None
            case 1:
                tensor.type = rng.choice([0, 2, 3, 4, 6, 7, 9, 17])
            case 2:
                tensor.shape = rng.integers(0, 3, rng.integers(5)).tolist()
            case 3 if tensor.quantization:
                tensor.quantization.scale = [rng.choice([1e-44, 1e-20, 1e20, 3e38])] * len(tensor.quantization.scale)
            case 4 if tensor.quantization:
                tensor.quantization.scale, tensor.quantization.zeroPoint = [0.1, 0.0, 0.2], [0, 1, 2]
        with contextlib.suppress(lissom.LissomError):
            read(model.data, Request(exact=True))


def test_results_are_right_where_those_of_litert_are_undefined():
    """It shifts by a count outside 0 to 31 for these quotients, and casts NaN to an integer for these exponentials."""

    def exactly(kind, *inputs, scale):
        model = Model(op(kind, *inputs, out=Tensor("int16", scale=scale)))
        return lissom.load(model.data, exact=True)(*model.feeds().values()).tolist()

    divisor, lowest = given([1, 30000], "int16", scale=2**-16), -32768
    assert exactly("DIV", given([-30000, 0], "int16", scale=2**-10), divisor, scale=2**-19) == [lowest, 0]
    assert exactly("DIV", given([0, -2], "int16", scale=2**-16), divisor, scale=2**-7) == [0, 0]
    assert exactly("EXP", given([lowest, 30000], "int16", scale=2**-5), scale=2**-4) == [0, 32767]


def test_long_sequence_runs_in_a_loop():
    layer = integer_lstm(Draw("int8", 0), "UNIDIRECTIONAL_SEQUENCE_LSTM", steps=70)
    assert_within(0, layer, calls=2, exact=True)
    (program,) = programs(lissom.load(Model(layer).data, exact=True))
    assert all(step.native for step in program.steps)


@pytest.mark.parametrize("zero", [-128, 127])
def test_a_projection_takes_any_hidden_zero_point(zero):
    layer = integer_lstm(Draw("int8", 0), "LSTM", projection=True)
    layer.producer.intermediates[4].zero = zero
    assert_within(0, layer, calls=3)


def test_operator_without_an_exact_spelling_is_refused():
    data = Model(op("SIN", Draw("int8", 0).tensor(4))).data
    lissom.load(data)
    with pytest.raises(lissom.UnsupportedError, match="exact=True, a quantised SIN"):
        lissom.load(data, exact=True)


@pytest.mark.parametrize("exact", [False, True])
def test_an_int8_resize_to_a_size_that_is_an_input(exact):
    image = given(np.arange(-60, 60, dtype=np.int8).reshape(1, 5, 6, 4), scale=0.1, zero=3)
    resized = op("RESIZE_BILINEAR", image, given(np.int32([7, 11])), out=Tensor("int8", scale=0.1, zero=3))
    assert_within(0 if exact else 1, resized, exact=exact)
