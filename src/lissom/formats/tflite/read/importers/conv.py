"""Convolutions and pools. Images are channels-last."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from lissom import ops
from lissom.formats.tflite.options import Padding
from lissom.formats.tflite.read import operands, quantized
from lissom.formats.tflite.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.ir.dims import Dim
from lissom.ir.guards import OpError
from lissom.ir.limits import MOST_WINDOW_CELLS
from lissom.ir.padding import no_widths, same_widths


@importer("CONV_2D")
def conv_2d(
    x: Value,
    weights: Value,
    bias: Value | None,
    *,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
) -> Value:
    window = padding.window(x, weights.shape[1:-1], (stride_h, stride_w), (dilation_h_factor, dilation_w_factor))
    return _convolved(x, weights, bias, window)


@importer("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(
    x: Value,
    weights: Value,
    bias: Value | None,
    *,
    padding: Padding,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
) -> Value:
    weights = quantized.transposed(weights, (3, 1, 2, 0))
    x.graph.checks.equal(weights.shape[-1], 1, "depthwise weights have a first axis of {}, not {}")
    window = padding.window(x, weights.shape[1:-1], (stride_h, stride_w), (dilation_h_factor, dilation_w_factor))
    return _convolved(x, weights, bias, window)


@importer("CONV_3D")
def conv_3d(
    x: Value,
    weights: Value,
    bias: Value | None,
    *,
    padding: Padding,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
) -> Value:
    weights = quantized.transposed(weights, (4, 0, 1, 2, 3))
    strides, dilations = (stride_d, stride_h, stride_w), (dilation_d_factor, dilation_h_factor, dilation_w_factor)
    return _convolved(x, weights, bias, padding.window(x, weights.shape[1:-1], strides, dilations))


@importer("TRANSPOSE_CONV")
def transpose_conv(
    shape: Value, weights: Value, x: Value, bias: Value | None, *, padding: Padding, stride_h: int, stride_w: int
) -> Value:
    window = Padding.VALID.window(x, weights.shape[1:-1], (stride_h, stride_w))
    return _spread(x, weights, bias, window, padding, operands.sizes(shape, 4)[1:-1])


@importer("CONV_3D_TRANSPOSE")
def conv_3d_transpose(
    shape: Value,
    weights: Value,
    x: Value,
    bias: Value | None,
    *,
    padding: Padding,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
) -> Value:
    weights = quantized.transposed(weights, (3, 0, 1, 2, 4))
    strides, dilations = (stride_d, stride_h, stride_w), (dilation_d_factor, dilation_h_factor, dilation_w_factor)
    window = Padding.VALID.window(x, weights.shape[1:-1], strides, dilations)
    return _spread(x, weights, bias, window, padding, operands.sizes(shape, 5)[1:-1])


def _transpose_conv_struct(raw: bytes) -> dict[str, int]:
    """Parse MediaPipe's options: a C struct in which paddings count from 1."""
    if len(raw) < 12:
        raise OpError(f"the options take 12 bytes, not {len(raw)}")
    padding, stride_w, stride_h = struct.unpack_from("<3i", raw)
    return {"padding": padding - 1, "stride_h": stride_h, "stride_w": stride_w}


@importer("Convolution2DTransposeBias", custom=_transpose_conv_struct)
def transpose_conv_bias(
    x: Value, weights: Value, bias: Value, *, node: Context, padding: Padding, stride_h: int, stride_w: int
) -> Value:
    window = Padding.VALID.window(x, weights.shape[1:-1], (stride_h, stride_w))
    # Kernels differ on the size that SAME gives, so only the file can say.
    declared = [dim for output in node.operator.outputs for dim in output.signature[1:-1] if dim]
    if len(declared) != 2:
        node.refuse("an output without a fixed height and width")
    return _spread(x, weights, bias, window, padding, declared)


@importer("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D")
def pool_2d(
    x: Value, *, node: Context, padding: Padding, stride_h: int, stride_w: int, filter_height: int, filter_width: int
) -> Value:
    longest = max(filter_height, filter_width)
    node.require(longest <= MOST_WINDOW_CELLS, f"a filter of {longest} is above the limit of {MOST_WINDOW_CELLS}")
    window = padding.window(x, (filter_height, filter_width), (stride_h, stride_w))

    def pooled(kind: Literal["max", "mean"], image: Value) -> Value:
        return node.graph.add(ops.Pool(window, kind, channels_last=True), image)

    if node.operator.kind == "L2_POOL_2D":
        return pointwise("sqrt", pooled("mean", x * x))
    return pooled("max" if node.operator.kind == "MAX_POOL_2D" else "mean", x)


def _convolved(x: Value, weights: Value, bias: Value | None, window: ops.Window) -> Value:
    groups = operands.static(x, x.shape[-1]) // max(operands.static(x, weights.shape[-1]), 1)
    return _biased(ops.Conv(window, max(groups, 1), channels_last=True), x, weights, bias)


def _spread(
    x: Value, weights: Value, bias: Value | None, window: ops.Window, padding: Padding, size: Sequence[Dim]
) -> Value:
    """A transposed convolution to `size`. It starts where a convolution back from that size would."""
    back = same_widths(size, window.kernel, window.strides, window.dilations)
    starts = [before for before, _ in (back if padding is Padding.SAME else no_widths(window.rank))]
    axes = zip(build.spatial_size(x, True), window.strides, window.spans, starts, size, strict=True)
    pads = tuple((start, (length - 1) * stride + span - start - wanted) for length, stride, span, start, wanted in axes)
    return _biased(ops.ConvTranspose(replace(window, pads=pads), channels_last=True), x, weights, bias)


def _biased(convolution: ops.Op, x: Value, weights: Value, bias: Value | None) -> Value:
    y = x.graph.add(convolution, x, weights)
    return y if bias is None else y + build.per_channel(quantized.real_bias(bias, x, weights), y, channels_last=True)
