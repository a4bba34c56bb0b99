"""Convolutions, pools and products. A layer starts with a bias of zeros, to which `fusing` adds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lissom import ops
from lissom.formats.tflite.options import Activation, Padding
from lissom.formats.tflite.write.blocks import filled_up
from lissom.formats.tflite.write.draft import DraftTensor
from lissom.formats.tflite.write.emitter import TfliteEmitter, exporter
from lissom.formats.tflite.write.exporters.quantize import is_weights, transposed
from lissom.graph import Value
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32
from lissom.ir.padding import no_widths
from lissom.ops.conv import Windowed


@exporter(ops.Conv)
def conv(e: TfliteEmitter, op: ops.Conv, x: Value, weights: Value) -> DraftTensor:
    options = _window(e, op, Padding.of(op.window, x.shape[1:-1])) | _dilations(op.window)
    if op.window.rank == 3:
        return e.emit("CONV_3D", x, transposed(e, weights, (1, 2, 3, 4, 0)), _no_bias(e), **options)
    if op.groups > 1 and weights.shape[-1] == 1:
        options["depth_multiplier"] = e.static(weights.shape[0], "a number of channels") // op.groups
        return e.emit("DEPTHWISE_CONV_2D", x, transposed(e, weights, (3, 1, 2, 0)), _no_bias(e), **options)
    return e.emit("CONV_2D", x, weights, _no_bias(e), **options)


@exporter(ops.ConvTranspose)
def conv_transpose(e: TfliteEmitter, op: ops.ConvTranspose, x: Value, weights: Value) -> DraftTensor:
    options, shape = _window(e, op, Padding.of(op.window, e.result.shape[1:-1])), e.sizes(e.result.shape)
    if op.window.rank == 2:
        return e.emit("TRANSPOSE_CONV", shape, weights, x, _no_bias(e), **options)
    options |= _dilations(op.window)
    return e.emit("CONV_3D_TRANSPOSE", shape, transposed(e, weights, (1, 2, 3, 0, 4)), x, _no_bias(e), **options)


@exporter(ops.Pool)
def pool(e: TfliteEmitter, op: ops.Pool, x: Value) -> DraftTensor:
    options = _window(e, op, Padding.of(op.window, x.shape[1:-1]))
    height, width = op.window.kernel
    kind = "MAX_POOL_2D" if op.kind == "max" else "AVERAGE_POOL_2D"
    # Without an activation, a pool of integers can keep its operand's scale and zero point.
    del options["fused_activation_function"]
    pooled = e.emit(kind, x, filter_height=height, filter_width=width, **options)
    if not (axes := _axes_that_may_vanish(op, x, e.result.shape)):
        return pooled
    # XNNPACK gives one position where there should be none.
    stops = [length if axis in axes else 0 for axis, length in enumerate(e.result.shape)]
    whole = sum(1 << axis for axis in range(4) if axis not in axes)
    return e.emit("STRIDED_SLICE", pooled, e.sizes([0] * 4), e.sizes(stops), e.sizes([1] * 4), end_mask=whole)


def _axes_that_may_vanish(op: ops.Pool, x: Value, shape: Sequence[Dim]) -> list[int]:
    """The axes on which the source may give an empty result.

    Only ONNX's pools do, and with a stride they come after a pad that varies. The others are left alone, since a slice
    by computed sizes would keep the rest of the model from XNNPACK.
    """
    widths = x.op.padding.widths if isinstance(x.op, ops.Pad) else no_widths(x.rank)
    return [
        axis
        for axis, stride in enumerate(op.window.strides, 1)
        if op.window.pads[axis - 1] == (0, 0)
        and not dims.at_least(shape[axis], 1)
        and op.window.kernel[axis - 1] != 1
        and (stride == 1 or not dims.is_static(widths[axis]))
    ]


@exporter(ops.MatMul)
def matmul(e: TfliteEmitter, op: ops.MatMul, a: Value, b: Value) -> DraftTensor:
    e.require_dtype(a.dtype, F32)
    if b.rank == 2 and is_weights(b):
        options: dict[str, Any] = {"keep_num_dims": a.rank > 2, "fused_activation_function": Activation.NONE}
        if isinstance(b.op, ops.Dequantize) and b.op.blocks:
            # Its exporter has transposed it.
            return e.emit("FULLY_CONNECTED", filled_up(e, a, dims.static(e[b].shape[1])), b, _no_bias(e), **options)
        return e.emit("FULLY_CONNECTED", a, transposed(e, b, (1, 0)), _no_bias(e), **options)
    is_swapped = b.op == ops.Transpose((*range(b.rank - 2), b.rank - 1, b.rank - 2))
    return e.emit("BATCH_MATMUL", a, b.operands[0] if is_swapped else b, adj_y=is_swapped)


def _window(e: TfliteEmitter, op: Windowed, padding: Padding | None) -> dict[str, Any]:
    e.require_dtype(e.result.dtype, F32)
    for taps in op.window.kernel:
        e.static(taps, "a window")
    if padding is None or op.window.border or not op.channels_last or op.window.rank not in (2, 3):
        e.refuse(f"{op.name} with {op.describe()}")
    return {"padding": padding, "fused_activation_function": Activation.NONE} | _by_axis("stride_{}", op.window.strides)


def _dilations(window: ops.Window) -> dict[str, Any]:
    return _by_axis("dilation_{}_factor", window.dilations)


def _by_axis(field: str, numbers: Sequence[int]) -> dict[str, Any]:
    return {field.format(axis): number for axis, number in zip("dhw"[-len(numbers) :], numbers, strict=True)}


def _no_bias(e: TfliteEmitter) -> DraftTensor:
    return DraftTensor.of(np.zeros(e.static(e.result.shape[-1], "a number of channels"), F32))
