"""Convolutions, with their biases."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from lissom import ops
from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor, exporter, fusion
from lissom.formats.onnx.write.exporters.patterns import centred_bytes, either_way, parameter, varies_along, vector
from lissom.graph import Value, build
from lissom.ir import dims, dtypes
from lissom.ir.padding import Widths, no_widths, same_widths
from lissom.ir.types import to_channels_first, to_channels_last
from lissom.ops.conv import Windowed


@fusion(ops.Conv, ops.ConvTranspose, ops.Pool)
def channels_first(out: OnnxEmitter, op: Windowed, *operands: Value) -> Tensor | None:
    if not op.channels_last:
        return None
    rank = operands[0].rank
    moved = (x.transpose(to_channels_first(rank)) for x in operands)
    return out.graph.add(replace(op, channels_last=False), *moved).transpose(to_channels_last(rank))


@fusion("add")
def biased(out: OnnxEmitter, op: ops.Pointwise, *operands: Value) -> Tensor | None:
    for product, bias in either_way(*operands):
        layer = product.op
        is_layer = isinstance(layer, ops.Conv | ops.ConvTranspose) and not layer.channels_last
        if is_layer and dtypes.is_float(product.dtype) and varies_along(bias, product, [1]):
            export: Any = conv if isinstance(layer, ops.Conv) else conv_transpose
            result: Tensor | None = export(out, layer, *product.operands, vector(bias).expand(product.shape[1:2]))
            return result
    return None


@exporter(ops.Conv)
def conv(out: OnnxEmitter, op: ops.Conv, x: Value, weights: Value, bias: Tensor = "") -> Tensor:
    x, window = bordered(x, op.window), op.window
    if (padding := padding_attributes(x, window)) is None:
        x, padding = build.pad(x, spatial(window.pads)), {}
    attributes = {**window_attributes(window), **padding, "group": op.groups}
    if (image := centred_bytes(x)) and (kernel := centred_bytes(weights)) and image[1].type.size == 1:
        return out.emit("ConvInteger", image[0], kernel[0], parameter(image[1]), parameter(kernel[1]), **attributes)
    return out.emit("Conv", x, weights, bias, **attributes)


@exporter(ops.ConvTranspose)
def conv_transpose(
    out: OnnxEmitter, op: ops.ConvTranspose, x: Value, weights: Value, bias: Tensor = ""
) -> Tensor | None:
    window = op.window
    is_plain = all(
        isinstance(before, int) and isinstance(after, int) and before >= 0 and after > -stride
        for (before, after), stride in zip(window.pads, window.strides, strict=True)
    )
    if not is_plain:
        whole = x.graph.add(replace(op, window=replace(window, pads=no_widths(window.rank))), x, weights)
        # The cells that are gained would lack the bias.
        gains = spatial(tuple((-before, -after) for before, after in window.pads))
        return build.pad(whole, gains) if isinstance(bias, str) else None
    crops = [dims.maximum(pair[side], 0) for side in (0, 1) for pair in window.pads]
    extra = [dims.maximum(-after, 0) for _, after in window.pads]
    attributes = {"pads": crops, "output_padding": extra if any(extra) else None, "group": op.groups}
    return out.emit(
        "ConvTranspose", x, _inputs_first(weights, op.groups), bias, **window_attributes(window), **attributes
    )


def spatial(widths: Widths) -> Widths:
    return (*no_widths(2), *widths)


def bordered(x: Value, window: ops.Window) -> Value:
    border = window.border
    return build.pad(x, spatial(border.widths), border.mode, border.value) if border else x


def window_attributes(window: ops.Window) -> dict[str, Any]:
    return {
        "kernel_shape": window.kernel if dims.is_static(window.kernel) else None,
        "strides": window.strides,
        "dilations": window.dilations if set(window.dilations) != {1} else None,
    }


def padding_attributes(x: Value, window: ops.Window) -> dict[str, Any] | None:
    """The attributes that pad like the window, if there are any."""
    pads = [pair[side] for side in (0, 1) for pair in window.pads]
    if dims.is_static(pads):
        return {"pads": pads}
    # ONNX Runtime's SAME takes no dilation, and crops where a stride is longer than the kernel.
    if set(window.dilations) == {1} and all(map(dims.at_least, window.kernel, window.strides)):
        for lower in (False, True):
            if window.pads == same_widths(x.shape[2:], window.kernel, window.strides, window.dilations, lower):
                return {"auto_pad": "SAME_LOWER" if lower else "SAME_UPPER"}
    return None


def _inputs_first(weights: Value, groups: int) -> Value:
    """A transposed convolution's weights in ONNX's order: [inputs, outputs per group, *kernel]."""
    if groups == 1 and isinstance(weights.op, ops.Dequantize) and not weights.op.blocks:
        return weights.graph.add(weights.op, *(x.move_axis(0, 1) for x in weights.operands))
    outputs, inputs, *kernel = weights.shape
    grouped = weights.reshape((groups, outputs // groups, inputs, *kernel)).move_axis(1, 2)
    return grouped.reshape((groups * inputs, outputs // groups, *kernel))
