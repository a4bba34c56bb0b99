"""Direct convolution of channels-last images.

A task copies a block of the input, with its padding, to where it stays in the cache. The window of every output
pixel is then a few plain runs of memory, and the register tile takes those as its rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from lissom.codegen import Index, Pointer
from lissom.ir import dims
from lissom.ir.dims import Shape
from lissom.ir.dtypes import DType
from lissom.ir.padding import no_widths
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink, Writer
from lissom.kernels.core.tasks import Axis
from lissom.kernels.core.view import View, dense_strides
from lissom.kernels.pointwise import dense, dense_rows
from lissom.kernels.products.half import HalfPanels
from lissom.kernels.products.half_format import rounded_rows
from lissom.kernels.products.matmul import matmul
from lissom.kernels.products.packing import pack_cheapest, zero_of
from lissom.kernels.products.panels import Packed, Rows, row_penalty
from lissom.kernels.products.tile import Depth
from lissom.kernels.sparse.matrix import SparseMatrix
from lissom.kernels.windows.border import Image
from lissom.ops import Conv, MatMul, Window
from lissom.ops.integer import IntegerConv, IntegerMatMul

Count = TypeVar("Count", int, Index)

# The elements past a staged block that the last step of a product may read, and multiply by zero.
SLACK = 8
# A line of outputs that fills this many tiles is multiplied by itself.
LONG_LINE = 8
# What it takes to stage a block, and to start on each line of it.
STAGED_BYTES_PER_CYCLE, LINE_CYCLES = 16, 100


def is_pointwise(op: Conv) -> bool:
    window = op.window
    return set(window.kernel) == {1} and window.pads == no_widths(window.rank) and not window.border and op.groups == 1


def without_idle_axes(op: Conv, sink: Sink, x: View, w: View) -> tuple[Conv, Sink, View, View]:
    """Drop spatial axes of length 1. Exporters write 1-D convolutions as 2-D, and kernels want a long last axis."""
    for axis in reversed(range(op.window.rank)):
        window, at = op.window, axis + 1
        is_idle = x.shape[at] == window.kernel[axis] == 1 and window.pads[axis] == (0, 0)
        if is_idle and window.rank > 1 and (not window.border or window.border.widths[axis] == (0, 0)):
            op, x, w = replace(op, window=window.without(axis)), x.drop_axis(at), w.drop_axis(at)
            sink = sink.map(partial(View.drop_axis, axis=at))
    return op, sink, x, w


def pointwise_conv(ctx: KernelContext, op: Conv, sink: Sink, x: View, w: View) -> None:
    """Generate a 1x1 convolution, as a GEMM whose rows are pixels."""
    for axis, stride in enumerate(op.window.strides, 1):
        x = x.narrow(axis, 0, sink.shape[axis], stride)
    if set(op.window.strides) != {1}:
        x = dense(ctx, x)
    product = IntegerMatMul(zero=op.zero) if isinstance(op, IntegerConv) else MatMul()
    matmul(ctx, product, sink, x, as_matrices(ctx, w, 1).expand((1, w.shape[-1], w.shape[0])), "conv 1x1")


def conv_rows(op: Conv, result: Shape, inputs: DType, channels: int) -> Rows:
    """The windows that give a channels-last result, as rows of a product."""
    window = op.window
    run = channels * window.kernel[-1] if set(window.dilations) == {1} else channels
    return Rows(dims.product(result[1:-1]), inputs, run, channels, zero_of(op), window, result[:-1])


def direct_conv(ctx: KernelContext, op: Conv, sink: Sink, x: View, w: View) -> None:
    channels = dims.static(w.shape[-1])
    # Gathering lane by lane is cheaper than a pass of its own only for a few channels.
    # From a vector of them on, the sparse kernel may be chosen, and that needs dense rows.
    x = x if channels * op.groups <= min(4, ctx.target.lanes - 1) else dense_rows(ctx, x)
    panels = pack_cheapest(ctx, as_matrices(ctx, w, op.groups), conv_rows(op, sink.shape, x.dtype, channels))
    detail = f"{dims.show(x.shape[1:])} -> {dims.show(sink.shape[1:])} {op.window} groups={op.groups} {panels}"
    step = "conv", sink.describe(detail), 2 * sink.out.size * dims.product(w.shape[1:])
    if isinstance(panels, SparseMatrix):
        with ctx.kernel(*step) as k:
            panels.convolve(k, sink, x, op.window)
    elif isinstance(panels, HalfPanels):
        # Each pixel has steps of its own, so an output hangs on nothing outside its window.
        words = rounded_rows(ctx, dense_rows(ctx, x).split_axis(-1, op.groups, channels), panels.runs, panels.scales)
        x = words.as_dense((*x.shape[:-1], op.groups * words.shape[-1]))
        ctx.launch(*step, _in_staged_blocks, op, sink, x, panels)
    else:
        ctx.launch(*step, _in_staged_blocks, op, sink, x, panels)


def _in_staged_blocks(ctx: KernelContext, k: Kernel, op: Conv, sink: Sink, x: View, panels: Packed) -> None:
    window, groups = op.window, op.groups
    (batch, *size, outputs), channels = sink.shape, dims.static(x.shape[-1] // groups)
    x = x.split_axis(-1, groups, channels).move_axis(-2, 1)
    sink = sink.map(lambda view: view.split_axis(-1, groups, outputs // groups).move_axis(-2, 1))
    pixel_bytes = channels * panels.inputs.itemsize
    block = _block(ctx, window, tuple(size), pixel_bytes, panels)
    parted = _parted(window, block)

    def cycles(_: int, *lengths: int) -> float:
        *part, count = lengths
        staged = _staged_cells(window, parted, part) * pixel_bytes / STAGED_BYTES_PER_CYCLE
        return staged + LINE_CYCLES * math.prod(part[:-1]) + panels.task_cycles(ctx, math.prod(part), count)

    space = (
        Axis(length, most=most, penalty=row_penalty(ctx, panels)) for length, most in zip(size, block, strict=True)
    )
    _, *part, chunk = ctx.split(cycles, Axis(batch * groups, most=1), *space, Axis(panels.count))
    blocks = map(dims.ceildiv, size, part)
    patches = _patches(window, parted)
    patch, *pitches = dims.static_shape(dense_strides((patches, *staged_extent(parted, block), channels)))
    depth = _depth(window, pitches) if patches == 1 else Depth(channels, ((patches, patch),))
    depth = replace(depth, has_slack=True)

    image, group, *block_numbers, panel_part = k.tasks(batch, groups, *blocks, dims.ceildiv(panels.count, chunk))
    corner, counts = zip(*map(k.share, block_numbers, part, size), strict=True)
    scratch = Strided(k.scratch(panels.inputs, patches * patch + SLACK), (patch, *pitches))
    for number in k.loop(patches):
        axes = zip(corner, window.strides, k.unravel(number, k.sizes(window.kernel)), window.dilations, strict=True)
        origin = [start * stride + tap * dilation for start, stride, tap, dilation in axes]
        source, extent = k.tensor(x)[image, group], staged_extent(parted, counts)
        Image(k, window, x, zero_of(op) or 0).stage(source, origin, extent, x, scratch[number])
    staged = scratch[0]
    out = sink.open(k)[image, group]

    first, count = k.share(panel_part, chunk, panels.count)
    # Finding a pixel takes a division, which shows where the depth is small. A long line needs none.
    is_long = ctx.nominal(part[-1]) >= LONG_LINE * panels.height and not panels.is_large(ctx)
    lines, within_line = (counts[:-1], counts[-1:]) if is_long else ((), counts)
    for line in k.grid(lines):

        def pixel(number: Index) -> tuple[Pointer, Writer]:
            within = (*line, *k.unravel(number, within_line))
            cells = staged[[index * stride for index, stride in zip(within, window.strides, strict=True)]]
            return cells.base, out[[start + index for start, index in zip(corner, within, strict=True)]]

        panels.multiply(ctx, k, [group], first, count, math.prod(within_line), pixel, depth)


def staged_extent(window: Window, outputs: Sequence[Count]) -> list[Count]:
    """The input cells, along each axis, that a block of outputs reads."""
    spans = dims.static_shape(window.spans)
    return [(count - 1) * stride + span for count, stride, span in zip(outputs, window.strides, spans, strict=True)]


def _parted(window: Window, block: Sequence[int]) -> Window:
    """What is staged in one piece: the window or, if its gaps would be most of that, each tap by itself."""
    tap = replace(window, kernel=(1,) * window.rank)
    is_smaller = _staged_cells(window, tap, block) < _staged_cells(window, window, block)
    return tap if is_smaller else window


def _staged_cells(window: Window, part: Window, block: Sequence[int]) -> int:
    return _patches(window, part) * math.prod(staged_extent(part, block))


def _patches(window: Window, part: Window) -> int:
    return dims.static(dims.product(window.kernel) // dims.product(part.kernel))


def as_matrices(ctx: KernelContext, w: View, groups: int) -> View:
    """Weights [outputs, *kernel, inputs] as [groups, taps * inputs, outputs per group]."""
    shape = (groups, w.shape[0] // groups, dims.product(w.shape[1:]))
    constant = w.constant
    flat = dense(ctx, w) if constant is None else View.of(constant.reshape(dims.static_shape(shape)))
    return flat.as_dense(shape).move_axis(1, 2)


def _depth(window: Window, pitches: Sequence[int]) -> Depth:
    """One window in a staged block, in as few runs as possible."""
    kernel = dims.static_shape(window.kernel)
    loops = [(taps, pitch * dilation) for taps, pitch, dilation in zip(kernel, pitches, window.dilations, strict=False)]
    length = pitches[-2]
    while loops and (loops[-1][0] == 1 or loops[-1][1] == length):
        length *= loops.pop()[0]
    return Depth(length, tuple(loops))


def _block(ctx: KernelContext, window: Window, size: Shape, pixel_bytes: int, panels: Packed) -> list[int]:
    """The most outputs of one task along each axis, so that their inputs stay in the cache."""
    # A symbolic axis may turn out longer than is likely; scratch is cheap, and small blocks are slow.
    lengths = [length if isinstance(length, int) else max(2 * ctx.nominal(length), 32) for length in size]
    budget = ctx.target.l2_bytes // (2 if panels.is_large(ctx) else 4)
    parts = [1] * len(size)
    while True:
        block = [math.ceil(length / count) for length, count in zip(lengths, parts, strict=True)]
        fits = _staged_cells(window, _parted(window, block), block) * pixel_bytes <= budget
        if fits or math.prod(block) <= max(panels.height, 12):
            return block
        # Long rows copy and store fastest, so the outer axes are cut first, until their halo gets heavy.
        axis = next((a for a, each in enumerate(block) if each > 4), block.index(max(block)))
        parts[axis] = math.ceil(lengths[axis] / (block[axis] - 1)) if block[axis] < 32 else 2 * parts[axis]
