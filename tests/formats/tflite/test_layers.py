"""Convolutions, pools, resizing and matrix products, against LiteRT."""

import struct
from itertools import product

import numpy as np
import pytest

from formats.tflite.builder import RELU, RELU6, SAME, VALID, Tensor, fed, op, weights
from formats.tflite.compare import REFERENCE, XNNPACK, assert_agrees, kind_of, run

PADDINGS = (SAME, VALID)
WINDOWS = [
    {"padding": padding, "stride_h": sh, "stride_w": sw, "dilation_h_factor": dh, "dilation_w_factor": dw}
    for padding, (sh, sw, dh, dw) in product(PADDINGS, [(1, 1, 1, 1), (2, 3, 1, 1), (1, 2, 2, 3)])
]
STEPS = {"padding": SAME, "stride_h": 1, "stride_w": 1}
STEPS_3D = {"stride_d": 2, "stride_h": 1, "stride_w": 3, "dilation_h_factor": 2}
POOL = {"stride_h": 2, "stride_w": 3, "filter_height": 3, "filter_width": 4}


def transposed(size, padding, bias=None, **options):
    steps = {"padding": padding, "stride_h": 2, "stride_w": 3}
    inputs = [[2, *size, 5], weights(5, 3, 4, 2), fed(2, 4, 3, 2), *([bias] if bias else [])]
    return op("TRANSPOSE_CONV", *inputs, out="float32", **steps, **options)


def transposed_3d(size, padding):
    inputs = [1, *size, 4], weights(3, 2, 3, 4, 2), fed(1, 3, 4, 2, 2), weights(4)
    return op("CONV_3D_TRANSPOSE", *inputs, out="float32", padding=padding, **STEPS_3D)


LAYERS = [
    *(op("CONV_2D", fed(2, 8, 9, 3), weights(4, 3, 2, 3), weights(4), **window) for window in WINDOWS),
    op("CONV_2D", fed(1, 5, 5, 6), weights(4, 3, 3, 3), weights(4), fused_activation_function=RELU6, **STEPS),
    *(op("DEPTHWISE_CONV_2D", fed(2, 8, 9, 3), weights(1, 3, 2, 3), weights(3), **window) for window in WINDOWS),
    op("DEPTHWISE_CONV_2D", fed(1, 5, 5, 3), weights(1, 3, 3, 6), weights(6), depth_multiplier=2, **STEPS),
    op("DEPTHWISE_CONV_2D", fed(1, 5, 5, 1), weights(1, 3, 3, 4), weights(4), depth_multiplier=4, **STEPS),
    *(op("CONV_3D", fed(1, 6, 5, 7, 2), weights(3, 2, 3, 2, 4), weights(4), padding=p, **STEPS_3D) for p in PADDINGS),
    transposed((8, 9), SAME),
    transposed((7, 7), SAME, weights(5), fused_activation_function=RELU),
    transposed((9, 10), VALID),
    transposed((10, 12), VALID, weights(5)),
    transposed_3d((6, 4, 5), SAME),
    transposed_3d((7, 6, 6), VALID),
    *(
        op(kind, fed(2, 8, 10, 3), padding=padding, fused_activation_function=padding, **POOL)
        for kind, padding in product(("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"), PADDINGS)
    ),
    *(
        op(kind, fed(1, 4, 6, 2), size, align_corners=align, half_pixel_centers=half)
        for kind, size, (align, half) in product(
            ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), ([7, 12], [1, 4]), [(0, 0), (1, 0), (0, 1)]
        )
    ),
    op("RESIZE_NEAREST_NEIGHBOR", fed(1, 4, 6, 2), [1, 9], align_corners=True, half_pixel_centers=True),
    op("FULLY_CONNECTED", fed(3, 8), weights(5, 8), weights(5), fused_activation_function=RELU),
    op("FULLY_CONNECTED", fed(2, 3, 4), weights(5, 6), None, keep_num_dims=False),
    op("FULLY_CONNECTED", fed(2, 3, 4), fed(5, 4), weights(5), keep_num_dims=True),
    *(op("BATCH_MATMUL", fed(2, 1, 4, 4), fed(3, 4, 4), adj_x=x, adj_y=y) for x, y in product((0, 1), (0, 1))),
    op("BATCH_MATMUL", fed(2, 3, 4), weights(4, 5), adj_x=False),
]


@pytest.mark.parametrize("outputs", LAYERS, ids=kind_of)
def test_agrees_with_litert(outputs):
    assert_agrees(outputs, kernels=REFERENCE)


@pytest.mark.parametrize(("padding", "kernel", "size"), [(SAME, 2, (8, 6)), (SAME, 3, (8, 6)), (VALID, 3, (9, 7))])
def test_mediapipe_transposed_convolution(padding, kernel, size):
    inputs = fed(1, 4, 3, 2), weights(5, kernel, kernel, 2), weights(5)
    options, out = struct.pack("<3i", padding + 1, 2, 2), Tensor(shape=(1, *size, 5))
    assert_agrees(op("Convolution2DTransposeBias", *inputs, custom=options, out=out), kernels=XNNPACK)


def test_integers_narrower_than_a_byte_are_resized():
    image = weights(1, 1, 2, 1, dtype="int4", array=np.array([-8, 6], "int8"))
    (found,) = run(op("RESIZE_BILINEAR", image, [1, 3], align_corners=True))
    assert found.ravel().tolist() == [-8, -1, 6]
