"""Corners that other engines got wrong, with the answers worked out by hand."""

import numpy as np
import pytest

import lissom
from formats.onnx.models import model, run

CONSTANTS = {"both": [0, 0, 1, 0, 0, 1], "left": [0, 0, 4, 0, 0, 0], "ones": [[[1.0, 1.0]]]}


@pytest.fixture(params=["fixed sizes", "open sizes", "interpreted"])
def result(request):
    def of(body, x, **options):
        x = np.float32(x)
        shape = [str(n) if request.param == "fixed sizes" or n == 1 else f"n{axis}" for axis, n in enumerate(x.shape)]
        proto = model(body, f"float[{','.join(shape)}] x", **options)
        if request.param != "interpreted":
            return lissom.load(proto, fallback=False)(x)
        results = run(proto, x=x)
        return results[0] if len(results) == 1 else results

    return of


@pytest.mark.parametrize(
    ("body", "x", "expected"),
    [
        ("p = Pad(x, both) y = MaxPool<kernel_shape=[2], strides=[2]>(p)", [-1, -2], [0, 0]),
        ("p = Pad(x, both) y = AveragePool<kernel_shape=[2], strides=[2]>(p)", [2, 4], [1, 2]),
        (
            "y = AveragePool<kernel_shape=[2], strides=[2], ceil_mode=1, count_include_pad=1>(x)",
            [1, 2, 3, 4, 5],
            [1.5, 3.5, 5],
        ),
        ('y = Conv<auto_pad="SAME_UPPER">(x, ones)', [1, 2, 3], [3, 5, 3]),
        ('y = Conv<auto_pad="SAME_LOWER">(x, ones)', [1, 2, 3], [1, 3, 5]),
        ('y = Pad<mode="wrap">(x, left)', [1, 2, 3], [3, 1, 2, 3, 1, 2, 3]),
    ],
)
def test_rows(result, body, x, expected):
    assert result(body, [[x]], **CONSTANTS).tolist() == [[expected]]


def test_ceil_mode_opens_no_window_beyond_the_image(result):
    body = "y = MaxPool<kernel_shape=[4, 4], strides=[4, 4], pads=[2, 2, 2, 2], ceil_mode=1>(x)"
    x = np.arange(81).reshape(1, 1, 9, 9)
    assert result(body, x).tolist() == x[:, :, [1, 5, 8]][..., [1, 5, 8]].tolist()


def test_same_padding_allows_for_dilation(result):
    body = 'y = MaxPool<kernel_shape=[3, 3], strides=[2, 2], dilations=[2, 2], auto_pad="SAME_UPPER">(x)'
    x = np.arange(35).reshape(1, 1, 5, 7)
    assert result(body, x).tolist() == x[:, :, [2, 4, 4]][..., [2, 4, 6, 6]].tolist()


def test_pads_for_some_axes(result):
    y = result('y = Pad(x, pads, "", axes)', np.ones((3, 4)), pads=[1, 2], axes=[1])
    assert y.tolist() == [[0, 1, 1, 1, 1, 0, 0]] * 3


def test_a_tie_in_nearest_resize_is_exact(result):
    body = 'y = Resize<nearest_mode="round_prefer_ceil">(x, "", "", sizes)'
    assert result(body, [[np.arange(20)]], sizes=[1, 1, 6])[0, 0, 4] == 15


def test_linear_resize_uses_the_given_scale(result):
    y = result('y = Resize<mode="linear">(x, "", scales)', [[1, 2, 3, 4], [5, 6, 7, 8]], scales=[0.6, 0.6])
    np.testing.assert_allclose(y, [[8 / 3, 13 / 3]], rtol=1e-6)


@pytest.mark.parametrize(("opset", "expected"), [(11, 0.125), (13, 0.5)])
def test_softmax_by_opset(result, opset, expected):
    y = result("y = Softmax<axis=1>(x)", np.zeros((1, 2, 2, 2)), opset=opset)
    assert y.tolist() == np.full((1, 2, 2, 2), expected).tolist()


def test_a_convolution_and_its_activation_are_both_outputs(result):
    outputs = result("c = Conv(x, w) y = Relu(c)", [[[-1, 2]]], outputs="c, y", w=[[[1.0]]])
    assert [y.ravel().tolist() for y in outputs] == [[-1, 2], [0, 2]]
