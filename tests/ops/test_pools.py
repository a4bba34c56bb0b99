"""Windows that overhang their image, as ONNX Runtime pools them."""

import numpy as np
import pytest

import lissom
from formats.onnx.models import assert_same, model, noise, onnx_runtime, run
from ops.single_node import Fixed, agrees, integers

POOLS = ["MaxPool<", "LpPool<", "AveragePool<", "AveragePool<count_include_pad=1, "]


@pytest.mark.parametrize("opset", [18, 21])
@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize(
    "window",
    [
        "kernel_shape=[3, 2], strides=[3, 2]",
        'kernel_shape=[3, 2], strides=[3, 2], auto_pad="VALID"',
        "kernel_shape=[4, 7], strides=[3, 4], pads=[1, 0, 0, 1]",
        "kernel_shape=[3, 3], strides=[3, 2], ceil_mode=1",
        "kernel_shape=[3, 2]",
        "kernel_shape=[5, 2], strides=[2, 2], ceil_mode=1",
    ],
)
def test_a_window_larger_than_its_image(pool, window, opset):
    proto, x = model(f"y = {pool}{window}>(x)", "float[1, 2, 2, 4] x", opset=opset), noise(1, 2, 2, 4)
    assert_same(run(proto, x=x), onnx_runtime(proto, x=x))


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("y = AveragePool<kernel_shape=[3, 2], strides=[3, 2]>(x)", "y"),
        ("y = AveragePool<kernel_shape=[4, 2], strides=[2, 2], ceil_mode=1>(x)", "y"),
        ("y, i = MaxPool<kernel_shape=[2, 2], strides=[2, 2], dilations=[2, 1]>(x)", "y, i"),
    ],
)
def test_open_sizes_on_both_sides_of_the_window(body, outputs):
    proto = model(body, "float[1, 2, h, w] x", outputs=outputs)
    loaded = lissom.load(proto, threads=1)
    for x in noise(1, 2, 7, 4), noise(1, 2, 2, 4), noise(1, 2, 1, 5):
        assert_same(list(loaded.run({"x": x}).values()), onnx_runtime(proto, x=x))


def test_a_window_far_larger_than_its_image_is_refused():
    with pytest.raises(lissom.InputError, match="smaller than the window of 9"):
        lissom.load(model("y = MaxPool<kernel_shape=[9]>(x)", "float[1, 1, n] x"))(noise(1, 1, 2))


@pytest.mark.parametrize("count_include_pad", [0, 1])
@pytest.mark.parametrize(
    "window",
    [
        {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1},
        {"kernel_shape": [4, 4], "strides": [4, 4], "auto_pad": "VALID", "ceil_mode": 1},
        {"kernel_shape": [7, 2], "strides": [3, 2]},
    ],
)
def test_a_quantised_pool_at_the_edge(window, count_include_pad):
    # The odd scale keeps the means away from ties in rounding.
    x, grid = integers(0, 256, 1, 2, 6, 6, dtype=np.uint8), (Fixed(1.0), Fixed(np.uint8(128)))
    result = (Fixed(1.0371), grid[1])
    agrees(
        "QLinearAveragePool", x, *grid, *result, domain="com.microsoft", count_include_pad=count_include_pad, **window
    )
