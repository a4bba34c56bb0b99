"""Operators that sample, unfold or normalise images, against ONNX Runtime."""

import numpy as np
import pytest

from formats.onnx.models import noise, onnx_runtime
from ops.single_node import Fixed, agrees, compiled, integers, single_node

IMAGE = noise(2, 4, 9, 7)
BOXES = np.array([[0, 0, 6, 8], [1.3, 2.2, 3.1, 7.9], [-4, -3, 12, 15], [2, 2, 2.1, 2.2], [20, 20, 24, 25]], np.float32)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("aligned", [0, 1])
def test_grid_sample(mode, padding, aligned):
    agrees("GridSample", IMAGE, noise(2, 5, 6, 2) * 2, mode=mode, padding_mode=padding, align_corners=aligned)


def test_grid_sample_of_a_volume():
    agrees("GridSample", noise(2, 3, 4, 1, 5), noise(2, 3, 2, 4, 3), padding_mode="reflection", by=compiled)


@pytest.mark.parametrize("size", [[2, 1, 4, 5], [2, 1, 3, 4, 5]])
@pytest.mark.parametrize("aligned", [0, 1])
def test_affine_grid(size, aligned):
    agrees("AffineGrid", noise(2, len(size) - 2, len(size) - 1), Fixed(size), align_corners=aligned)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(mode, ratio, opset):
    geometry = {"output_height": 3, "output_width": 2, "sampling_ratio": ratio, "spatial_scale": 0.9}
    agrees("RoiAlign", IMAGE, BOXES, np.array([0, 1, 1, 0, 1]), mode=mode, opset=opset, **geometry)


@pytest.mark.parametrize(("mode", "ratio"), [("avg", 0), ("avg", 3), ("max", 0)])
def test_roi_align_of_boxes_of_every_size(mode, ratio):
    centres, halves = noise(200, 2) * 4 + 4, np.exp(noise(200, 3)[:, 1:] * 2)
    boxes, geometry = np.hstack([centres - halves, centres + halves]), {"output_width": 3, "sampling_ratio": ratio}
    agrees("RoiAlign", IMAGE, boxes, integers(0, 2, 200), mode=mode, opset=16, by=compiled, **geometry)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize(
    ("operator", "operands"),
    [
        ("GridSample", [noise(2, 5, 6, 2)]),
        ("RoiAlign", [BOXES, np.array([0, 1, 1, 0, 1])]),
        ("DeformConv", [noise(3, 4, 2, 2), noise(2, 8, 8, 6)]),
    ],
)
def test_sampling_in_other_floats(operator, operands, dtype):
    def cast(arrays, kind):
        return [x.astype(kind) if x.dtype.kind == "f" else x for x in arrays]

    given = cast([IMAGE, *operands], dtype)
    proto, feeds = single_node(operator, *cast(given, "float32"), opset=20)
    (result,), (expected,) = compiled(operator, *given), onnx_runtime(proto, **feeds)
    assert result.dtype == dtype
    np.testing.assert_allclose(result, expected, 1e-3 if dtype == "float16" else 1e-5, 1e-5)


def test_roi_align_of_no_boxes():
    assert compiled("RoiAlign", IMAGE, BOXES[:0], np.zeros(0, np.int64))[0].shape == (0, 4, 1, 1)


def test_max_roi_pool():
    boxes = np.insert(BOXES, 0, [0, 1, 1, 0, 1], axis=1)
    agrees("MaxRoiPool", IMAGE, boxes, pooled_shape=[3, 2], spatial_scale=0.5, opset=21, by=compiled)


def test_col2im():
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 0]}
    agrees("Col2Im", noise(2, 12, 20), Fixed([6, 7]), Fixed([3, 2]), by=compiled, **window)


def test_deform_conv():
    operands = IMAGE, Fixed(noise(6, 2, 3, 2)), noise(2, 24, 4, 6), Fixed(noise(6)), noise(2, 12, 4, 6)
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 0, 1]}
    agrees("DeformConv", *operands, group=2, offset_group=2, by=compiled, **window)


def test_max_unpool():
    agrees(
        "MaxUnpool", noise(1, 2, 2, 2), integers(0, 32, 1, 2, 2, 2), kernel_shape=[2, 2], strides=[2, 2], by=compiled
    )


def test_local_response_norm():
    agrees("LRN", IMAGE, size=3, alpha=0.5, beta=0.6, bias=2.0, by=compiled)
