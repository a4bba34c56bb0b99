"""Convolutions, and the window attributes that they share with pools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from lissom import ops
from lissom.formats.onnx.attributes import Int32, USize
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.padding import same_widths

# Some exporters write an empty string for NOTSET.
AutoPad: TypeAlias = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""]
Ints: TypeAlias = Sequence[Int32]


def window_of(
    x: Value, kernel: Sequence[Dim], strides: Ints, dilations: Ints, pads: Ints, auto_pad: AutoPad
) -> ops.Window:
    """The window that a node's attributes describe. Those that it leaves out are empty."""
    checks, rank = x.graph.checks, len(kernel)
    checks.require(x.rank == rank + 2 > 2, f"{x.type} does not fit a {rank}-D window")
    checks.require(len(pads) in (0, 2 * rank), f"{len(pads)} pads for {rank} spatial axes")
    pads = pads if pads and auto_pad in ("NOTSET", "") else [0] * 2 * rank
    widths = tuple(zip(pads[:rank], pads[rank:], strict=True))
    window = ops.Window(tuple(kernel), tuple(strides or [1] * rank), tuple(dilations or [1] * rank), widths)
    window.validate(checks)
    if auto_pad.startswith("SAME"):
        same = same_widths(x.shape[2:], kernel, window.strides, window.dilations, lower=auto_pad == "SAME_LOWER")
        return replace(window, pads=same)
    return window


@importer("Conv")
def conv(
    x: Value,
    weights: Value,
    bias: Value | None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: USize = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = window_of(x, kernel_shape or weights.shape[2:], strides, dilations, pads, auto_pad)
    return _biased(x.graph.add(ops.Conv(window, group, channels_last=False), x, weights), bias)


@importer("ConvTranspose")
def conv_transpose(
    x: Value,
    weights: Value,
    bias: Value | None,
    *,
    node: Context,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: USize = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    node.require(weights.rank == x.rank and group > 0, f"weights {weights.type} in {group} groups do not fit {x.type}")
    window = window_of(x, kernel_shape or weights.shape[2:], strides, dilations, pads, auto_pad)
    size, extra = x.shape[2:], output_padding or [0] * window.rank
    target: Sequence[Dim] = output_shape[-window.rank :]
    if not target and auto_pad.startswith("SAME"):
        target = [length * stride for length, stride in zip(size, window.strides, strict=True)]
    node.require(len(extra) == window.rank and len(target) in (0, window.rank), "one output size per axis is needed")

    crops = []
    for axis, (before, after) in enumerate(window.pads):
        if target:
            total = (size[axis] - 1) * window.strides[axis] + window.spans[axis] + extra[axis] - target[axis]
            before = (dims.maximum(total, 0) + (auto_pad != "SAME_UPPER")) // 2
            after = total - before
        crops.append((before, after - extra[axis]))

    # ONNX keeps these weights as [inputs, outputs per group, *kernel].
    inputs, outputs, *kernel = weights.shape
    grouped = weights.reshape((group, inputs // group, outputs, *kernel)).move_axis(1, 2)
    op = ops.ConvTranspose(replace(window, pads=tuple(crops)), group, channels_last=False)
    return _biased(node.graph.add(op, x, grouped.reshape((group * outputs, inputs // group, *kernel))), bias)


def _biased(y: Value, bias: Value | None) -> Value:
    return y + build.per_channel(bias, y, channels_last=False) if bias else y
