"""Graphs written by hand."""

import subprocess
import sys

import numpy as np
import pytest

import lissom
from lissom import Graph, InputError, ModelError, Padding2D, PaddingMode
from lissom.model import programs


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)


def results(build, x):
    """Run the tensors that `build(graph, tensor)` lists, with the first axis left open."""
    g = Graph()
    for tensor in build(g, g.input("x", ["n", *x.shape[1:]], x.dtype)):
        g.output(tensor)
    return list(lissom.load(g).run({"x": x}).values())


def assert_as_numpy(build, x):
    for actual, expected in zip(results(build, x), build(np, x), strict=True):
        assert_close(actual, expected)


def windows(padded, kernel, stride=1, dilation=1):
    """[batch, channel, row, column, kernel row, kernel column]."""
    spans = [(taps - 1) * dilation + 1 for taps in kernel]
    return np.lib.stride_tricks.sliding_window_view(padded, spans, (2, 3))[
        ..., ::stride, ::stride, ::dilation, ::dilation
    ]


def line_here():
    return sys._getframe(1).f_lineno


def test_importing_lissom_loads_no_compiler():
    script = (
        "import sys, lissom; print(*sorted(m for m in sys.modules if m.startswith(('lissom', 'llvmlite', 'onnx'))))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["lissom", "lissom.errors"]


def test_operators():
    row, matrix = noise(4), noise(4, 4)

    def build(g, x):
        arithmetic = [x + 1, 2 - x, row * x, x / 3, 1 / (x * x + 1), -x, abs(x), x**2, 2**x, np.float32(2) * x]
        products = [x @ matrix, matrix @ x.T, x @ row, row @ x.T, g.matmul(x.T, x)]
        tests = [x < 0, x <= row, 0 > x, row >= x, x == x, x != row, (x > 0) & ~(x > 1) | (x < -1)]  # noqa: SIM300
        return arithmetic + products + tests

    assert_as_numpy(build, noise(3, 4))


def test_a_choice_between_plain_numbers_is_a_float_if_either_is():
    (chosen,) = results(lambda g, x: [g.where(x > 0, 1, 0.5)], np.float32([-1, 1]))
    assert_close(chosen, np.float32([0.5, 1]))


def test_integers():
    assert_as_numpy(lambda g, x: [x // 3, x % 3, x * 2, x ^ 5, (x > 0).sum(1)], np.int32([[-7, 8], [0, 3]]))


def test_slicing():
    keys = np.s_[0, -1, 1:, :-1, ::-1, :2, 5:, (..., 1), (None, 0, ..., None), (0, 1, 2)]
    assert_as_numpy(lambda g, x: [x[key] for key in (*keys, np.s_[:, -2:0:-1, ::2])], noise(3, 4, 5))


def test_movement_and_reductions():
    def build(g, x):
        return [
            x.reshape(x.shape[0], -1),
            x[1:].reshape((x[1:].shape[0], 2, 10)),
            g.reshape(x, -1),
            x.transpose(2, 0, 1),
            g.transpose(x, [0, 2, 1]),
            g.concat([x, x * 2, noise(2, 4, 5)]),
            x.sum(),
            x.mean((0, -1), keepdims=True),
            g.max(x, axis=1),
            g.min(x, 0),
            g.prod(x, -1),
            (x * 5).astype("int32"),
        ]

    assert_as_numpy(build, noise(3, 4, 5))


def test_functions():
    def build(g, x):
        smooth = [g.tanh(x), g.exp(x), g.log(g.abs(x)), g.sqrt(x * x), g.sin(x), g.cos(x)]
        return [*smooth, g.where(x > 0, x, 0.5), g.clip(x, -1, 1), g.maximum(0, x), g.minimum(x, x[0])]

    assert_as_numpy(build, noise(3, 4))


def test_activations():
    x = noise(3, 4)
    sigmoid, softmax = 1 / (1 + np.exp(-x)), np.exp(x) / np.exp(x).sum(0)
    expected = [np.maximum(x, 0), sigmoid, x * sigmoid, np.maximum(x, x / 10), softmax, np.log(softmax)]

    def build(g, x):
        return [g.relu(x), g.sigmoid(x), g.silu(x), g.leaky_relu(x, 0.1), g.softmax(x, 0), g.log_softmax(x, 0)]

    assert_close(results(build, x), np.array(expected))


@pytest.mark.parametrize("mode", PaddingMode)
@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
def test_windows_in_every_mode(mode, data_format):
    x, weights, filters, bias = noise(2, 3, 6, 7), noise(4, 3, 3, 2), noise(3, 3, 2), noise(4)
    padding, order = Padding2D(2, 1, 0, 3), (0, 2, 3, 1) if data_format == "NHWC" else (0, 1, 2, 3)
    options = {"stride": 2, "padding": padding, "mode": mode, "value": 1.5, "data_format": data_format}

    def build(g, x):
        return [
            g.conv2d(x, weights.transpose(order), bias, **options),
            g.depthwise_conv2d(x, filters, **options),
            g.max_pool2d(x, (3, 2), **options),
            g.avg_pool2d(x, (3, 2), **options),
            g.pad(x, padding, mode, 1.5, data_format=data_format),
        ]

    padded = lissom.pad(x, padding, mode, 1.5)
    cells = windows(padded, (3, 2), stride=2)
    expected = [
        np.einsum("ncyxij,ocij->noyx", cells, weights) + bias[:, None, None],
        np.einsum("ncyxij,cij->ncyx", cells, filters),
        cells.max((4, 5)),
        cells.mean((4, 5)),
        padded,
    ]
    for actual, wanted in zip(results(build, x.transpose(order)), expected, strict=True):
        assert_close(actual, wanted.transpose(order))


def test_without_a_mode_a_pool_ignores_its_padding():
    x = np.float32([[[[-2, -4]]]])
    pooled = results(lambda g, x: [pool(x, (1, 2), padding=(0, 1)) for pool in (g.max_pool2d, g.avg_pool2d)], x)
    assert [y.ravel().tolist() for y in pooled] == [[-2, -4]] * 2


def test_same_padding_follows_the_size_of_each_call():
    g, weights = Graph(), noise(2, 1, 3, 2)
    x = g.input("x", [1, 1, "h", "w"])
    g.output("y", g.conv2d(x, weights, stride=2, dilation=2, padding="same", mode="reflect"))
    model = lissom.load(g)
    for size in [(5, 8), (6, 7)]:
        image = noise(1, 1, *size)
        cells = windows(lissom.pad(image, Padding2D.same(size, (3, 2), 2, 2), "reflect"), (3, 2), 2, 2)
        assert_close(model(image), np.einsum("ncyxij,ocij->noyx", cells, weights))
    assert len(programs(model)) == 1


@pytest.mark.parametrize("mode", PaddingMode)
def test_a_pad_before_a_window_is_no_step(mode):
    g = Graph()
    padded = g.pad(g.input("x", [1, 8, 8, 4]), Padding2D(1, 1, 1, 1), mode, data_format="NHWC")
    g.output("conv", g.conv2d(padded, noise(4, 3, 3, 4), data_format="NHWC"))
    g.output("pool", g.max_pool2d(padded, 3, data_format="NHWC"))
    kernels = [step.kernel for step in lissom.load(g).profile({"x": noise(1, 8, 8, 4)})]
    assert len(kernels) == 2, kernels


def test_printing():
    g = Graph()
    x = g.input("image", ["batch", 3, 8, 8])
    y, line = g.conv2d(x, noise(4, 3, 2, 3), padding="same"), line_here()
    g.output(y, "features")
    assert repr(y) == "<tensor float32[batch, 4, 8, 8]>"
    assert (g.outputs["features"].shape, list(g.inputs)) == (("batch", 4, 8, 8), ["image"])
    assert "Padding2D(top=0, bottom=1, left=1, right=1)" in str(g)
    assert f"test_builder.py:{line}" in str(g)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x: x + noise(5), "do not broadcast"),
        (lambda g, x: x @ noise(5, 2), "rows of length 4 by columns of length 5"),
        (lambda g, x: x @ 2, "scalar"),
        (lambda g, x: x.reshape(5, -1), "cannot reshape 48 elements"),
        (lambda g, x: x.reshape("n", 2), "no size is named 'n'"),
        (lambda g, x: x.transpose(0, 1), "does not permute"),
        (lambda g, x: x.sum(4), "axis 4 is out of range"),
        (lambda g, x: x[1], "index 1 is outside an axis of length 1"),
        (lambda g, x: x[[0]], "must be an integer"),
        (lambda g, x: x + "a", "real numbers"),
        (lambda g, x: x + x.astype("int32"), "share a dtype"),
        (lambda g, x: x.astype("int32") * 0.5, "int32 cannot hold 0.5"),
        (lambda g, x: x.astype("int32") / 2, "needs floats"),
        (lambda g, x: x + Graph().constant(1.0), "another graph"),
        (lambda g, x: g.concat([x, x[:, 1:]], 0), "sizes 3 and 2"),
        (lambda g, x: g.where(x, 1, 2), "must be bool"),
        (lambda g, x: g.conv2d(x, noise(2, 4, 3, 3)), "3 channels, the weights need 4"),
        (lambda g, x: g.conv2d(x, noise(2, 3, 3, 3), noise(3)), "3 values do not fit 2 channels"),
        (lambda g, x: g.conv2d(x[0], noise(2, 3, 3, 3)), "four axes"),
        (lambda g, x: g.max_pool2d(x, 5), "smaller than the window"),
        (lambda g, x: g.max_pool2d(x, 2, stride=0), "stride must be"),
        (lambda g, x: g.max_pool2d(x, 2, padding="full"), "'same' or 'valid'"),
        (lambda g, x: g.max_pool2d(x, 2, data_format="CHWN"), "'NCHW' or 'NHWC'"),
        (lambda g, x: g.pad(x, 1, "periodic"), "too short for PERIODIC"),
        (lambda g, x: g.pad(x > 0, {2: 1}, "anti_periodic"), "bool cannot hold"),
        (lambda g, x: g.input("x", [1]), "already an input"),
        (lambda g, x: g.input("y", [-1]), "at least 0"),
        (lambda g, x: g.output("y"), "a name and a tensor"),
    ],
)
def test_a_mistake_is_reported_at_its_line(mistake, message):
    g = Graph()
    with pytest.raises(ModelError, match=f"test_builder.py:{mistake.__code__.co_firstlineno}: .*{message}"):
        mistake(g, g.input("x", [1, 3, 4, 4]))


def test_a_tensor_is_neither_a_condition_nor_a_list():
    x = Graph().input("x", ["n"])
    with pytest.raises(ModelError, match="where"):
        bool(x > 0)
    with pytest.raises(TypeError, match="not iterable"):
        list(x)


def test_a_failed_step_leaves_no_condition_on_sizes():
    g = Graph()
    x = g.input("x", ["n", 2])
    with pytest.raises(ModelError):
        x + noise(5, 3)
    g.output(-x)
    assert_close(lissom.load(g)(noise(4, 2)), -noise(4, 2))


def test_a_size_that_fails_at_run_time_names_the_line():
    g = Graph()
    pooled, line = g.max_pool2d(g.input("x", [1, 1, "h", "w"]), 3), line_here()
    g.output(pooled)
    with pytest.raises(InputError, match=f"test_builder.py:{line}: an axis of 2 cells"):
        lissom.load(g)(noise(1, 1, 2, 5))
    with pytest.raises(InputError, match=f"test_builder.py:{line}: an axis of 2 cells"):
        lissom.load(g, shapes={"x": [1, 1, 2, None]})


@pytest.fixture
def pair():
    g = Graph()
    a, b = g.input("a", ["rows", 2]), g.input("b", ["rows", 2])
    g.output("sum", a + b)
    g.output("product", (a * b).reshape(2, "rows"))
    return g


def test_one_name_is_one_size(pair):
    model = lissom.load(pair)
    assert [x.shape for x in model.inputs] == [("rows", 2)] * 2
    for rows in (1, 5):
        with pytest.raises(InputError, match=rf"input 'b' at test_builder.py:\d+: .* {rows}, but 'rows' is 3"):
            model(noise(3, 2), noise(rows, 2))


def test_shapes_values_and_outputs(pair):
    a, b, before = noise(3, 2), noise(3, 2) + 1, str(pair)
    for name in "ab":
        assert [y.shape for y in lissom.load(pair, shapes={name: [3, None]}).outputs] == [(3, 2), (2, 3)]
    for fixed, free in [({"a": a}, b), ({"b": b}, a)]:
        model = lissom.load(pair, values=fixed, outputs=["product"])
        assert_close(model(free), (a * b).reshape(2, 3))
        with pytest.raises(InputError, match="'rows' is"):
            model(free[:1])
    assert str(pair) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"a": [3, 3]}}, r"\[rows, 2\]"),
        ({"shapes": {"a": [3, 2], "b": [4, 2]}}, "'rows' is 3"),
        ({"values": {"c": 1}}, "no input 'c'"),
        ({"outputs": ["c"]}, "no tensor 'c'"),
    ],
)
def test_requests_that_do_not_fit(pair, options, message):
    with pytest.raises(InputError, match=message):
        lissom.load(pair, **options)


def test_a_graph_needs_an_output():
    with pytest.raises(ModelError, match="no output"):
        lissom.load(Graph())


def test_only_a_declared_1_stretches():
    g = Graph()
    g.output((g.input("a", ["n"]) + g.input("b", ["m"]))[::-1])
    model = lissom.load(g)
    assert_close(model(noise(3), noise(3)), 2 * noise(3)[::-1])
    for lengths in [(1, 3), (3, 1)]:
        with pytest.raises(InputError, match="declared as 1"):
            model(*map(noise, lengths))


def test_a_graph_and_its_models_are_independent():
    g, weights, x = Graph(), noise(40, 40), noise(2, 40)
    y = g.input("x", ["n", 40]) @ weights
    g.output("y", y)
    expected, weights[:] = x @ weights, 0
    first = lissom.load(g)
    g.output("z", y + g.input("shift", []))
    second = lissom.load(g)
    assert_close(first(x), expected)
    assert_close(second(x, 1.0), np.array([expected, expected + 1]))
