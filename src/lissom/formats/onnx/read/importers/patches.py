"""Operators on the patches of an image that are neither plain convolutions nor pools."""

from __future__ import annotations

from collections.abc import Sequence

from lissom import ops
from lissom.formats.onnx.read.importers.arithmetic import widened
from lissom.formats.onnx.read.importers.convolution import window_of
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.graph.structure import dims_of, measure
from lissom.ir import dims
from lissom.ir.dtypes import BOOL
from lissom.ir.padding import grown
from lissom.lowerings.gathers import cells_met


@importer("Col2Im")
def col2im(
    columns: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    node: Context,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    node.require(columns.rank == 3, f"the columns must have rank 3, not {columns.type}")
    size = measure(image_shape)
    blank = build.full(node.graph, (0, 0, *size), 0, columns.dtype)
    window = window_of(blank, dims_of(block_shape), strides, dilations, pads, "NOTSET")
    blocks = window.output_size(node.graph.checks, columns.dtype, size)
    node.graph.checks.equal(columns.shape[2], dims.product(blocks), "there are {} columns for {} blocks")
    batch, channels = columns.shape[0], columns.shape[1] // dims.product(window.kernel)
    updates = columns.reshape((batch, channels, *window.kernel, *blocks)).move_axis(0, -1).move_axis(0, -1)
    canvas = build.full(node.graph, (*grown(size, window.pads), batch, channels), 0, columns.dtype)
    add = ops.Scatter("max" if columns.dtype == BOOL else "add")
    image = node.graph.add(add, canvas, updates, *cells_met(node.graph, window, blocks))
    for axis, (length, (before, _)) in enumerate(zip(size, window.pads, strict=True)):
        image = image.narrow(axis, before, length)
    return image.move_axis(-1, 0).move_axis(-1, 0)


@importer("DeformConv")
def deform_conv(
    x: Value,
    w: Value,
    offsets: Value,
    bias: Value | None,
    mask: Value | None,
    *,
    node: Context,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    node.require(x.rank == w.rank == offsets.rank > 2, f"{x.type}, {w.type} and {offsets.type} must have one rank")
    node.require(group > 0 and offset_group > 0, "the numbers of groups must be positive")
    window = window_of(x, kernel_shape or w.shape[2:], strides, dilations, pads, "NOTSET")
    op = ops.DeformConv(window, group, offset_group, channels_last=False)
    y = node.graph.add(op, *map(widened, [x, w, offsets, *([mask] if mask else [])]))
    return (y + build.per_channel(widened(bias), y, channels_last=False) if bias else y).cast(x.dtype)


@importer("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None,
    *,
    node: Context,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    window = window_of(x, kernel_shape, strides, (), pads, "NOTSET")
    geometry = zip(x.shape[2:], window.strides, window.kernel, window.pads, strict=True)
    space = [(length - 1) * stride + taps - before - after for length, stride, taps, (before, after) in geometry]
    shape = measure(output_shape) if output_shape else (*x.shape[:2], *space)
    canvas = build.full(node.graph, [dims.product(shape)], 0, x.dtype)
    return node.graph.add(ops.Scatter(), canvas, x.reshape([-1]), indices.reshape([-1])).reshape(shape)


@importer("LRN")
def local_response_norm(
    x: Value, *, node: Context, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    node.require(x.rank >= 2 and size > 0, f"cannot normalise {x.type} over {size} channels")
    # Pool along the channels as if they were a row of pixels.
    wide = widened(x)
    squares = (wide * wide).reshape((*x.shape[:2], dims.product(x.shape[2:])))
    window = ops.Window((size,), (1,), (1,), (((size - 1) // 2, size // 2),))
    means = node.graph.add(ops.Pool(window, "mean", window.pads, channels_last=True), squares)
    return (wide * pointwise("pow", means.reshape(x.shape) * alpha + bias, -beta)).cast(x.dtype)
