"""Corners that other engines got wrong, with the answers worked out by hand."""

import numpy as np
import pytest

from formats.onnx.models import array, model, run


def result(body, x, **options):
    x = array(x).astype(np.float32)
    return run(model(body, f"float{list(x.shape)} x", **options), x=x)[0]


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
def test_rows(body, x, expected):
    constants = {"both": [0, 0, 1, 0, 0, 1], "left": [0, 0, 4, 0, 0, 0], "ones": [[[1.0, 1.0]]]}
    assert result(body, [[x]], **constants).tolist() == [[expected]]


@pytest.mark.parametrize(
    ("body", "shape", "expected"),
    [
        ("y = MaxPool<kernel_shape=[4, 4], strides=[4, 4], pads=[2, 2, 2, 2], ceil_mode=1>(x)", (1, 1, 9, 9), (3, 3)),
        (
            'y = MaxPool<kernel_shape=[3, 3], strides=[2, 2], dilations=[2, 2], auto_pad="SAME_UPPER">(x)',
            (1, 1, 5, 7),
            (3, 4),
        ),
        ('y = Pad(x, pads, "", axes)', (3, 4), (3, 7)),
    ],
)
def test_sizes(body, shape, expected):
    assert result(body, np.zeros(shape), pads=[1, 2], axes=[1]).shape[-2:] == expected


def test_a_tie_in_nearest_resize_is_exact():
    body = 'y = Resize<nearest_mode="round_prefer_ceil">(x, "", "", sizes)'
    assert result(body, np.arange(20), sizes=[6])[4] == 15


def test_linear_resize_uses_the_given_scale():
    y = result('y = Resize<mode="linear">(x, "", scales)', [[1, 2, 3, 4], [5, 6, 7, 8]], scales=[0.6, 0.6])
    np.testing.assert_allclose(y, [[8 / 3, 13 / 3]], rtol=1e-6)


@pytest.mark.parametrize(("opset", "expected"), [(11, 0.125), (13, 0.5)])
def test_softmax_by_opset(opset, expected):
    assert (result("y = Softmax<axis=1>(x)", np.zeros((1, 2, 2, 2)), opset=opset) == expected).all()


def test_a_convolution_and_its_activation_are_both_outputs():
    proto = model("c = Conv(x, w) y = Relu(c)", "float[1, 1, 2] x", outputs="c, y", w=[[[1.0]]])
    assert [y.ravel().tolist() for y in run(proto, x=[[[-1.0, 2.0]]])] == [[-1, 2], [0, 2]]
