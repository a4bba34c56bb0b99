"""Deformable convolution: im2col by interpolation, for a block of pixels that stays in the cache, and then a GEMM."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TypeAlias

from lissom.codegen import Index, Pointer
from lissom.ir import dims
from lissom.ir.dims import Shape
from lissom.ir.dtypes import I32, I64
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink, Writer
from lissom.kernels.core.tasks import Axis
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import dense, dense_rows
from lissom.kernels.products.panels import Panels, pack_for
from lissom.kernels.products.tile import Depth
from lissom.kernels.sampling.pixels import Blender, channel_lanes, in_vectors
from lissom.kernels.windows.conv import as_matrices
from lissom.ops import DeformConv

# The offsets and, if there is one, the mask, each as [batch, channels, pixels].
Moves: TypeAlias = tuple[View, ...]


def deform_conv(ctx: KernelContext, op: DeformConv, sink: Sink, x: View, w: View, *moves: View) -> None:
    # Guards hold the channels and the window to what the weights need, which are numbers.
    op = replace(op, window=replace(op.window, kernel=w.shape[1:-1]))
    x, space = dense_rows(ctx, x).expand((*x.shape[:-1], w.shape[-1] * op.groups)), sink.shape[1:-1]
    detail = f"{dims.show(x.shape[1:])} -> {dims.show(sink.shape[1:])} {op.window} groups={op.groups}"
    flops, tables = 2 * sink.out.size * dims.product(w.shape[1:]), tuple(_by_channel(ctx, view) for view in moves)
    sink, _ = sink.collapse(start=1, stop=x.rank - 1)
    if w.shape[0] == op.groups and w.shape[-1] == 1:
        filters = dense(ctx, w.move_axis(0, -1)).as_dense((dims.product(w.shape[1:]), op.groups))
        ctx.launch("deform conv", sink.describe(detail), flops, _depthwise, op, sink, x, space, tables, filters)
    else:
        panels = pack_for(ctx, as_matrices(ctx, w, op.groups), dims.product(space))
        ctx.launch("deform conv", sink.describe(f"{detail} {panels}"), flops, _gemm, op, sink, x, space, tables, panels)


def _by_channel(ctx: KernelContext, image: View) -> View:
    """A channels-last image as [batch, channels, pixels]."""
    shape = (image.shape[0], dims.product(image.shape[1:-1]), image.shape[-1])
    return (image.reshape(shape) or dense(ctx, image).as_dense(shape)).move_axis(-1, 1)


def _gemm(
    ctx: KernelContext, k: Kernel, op: DeformConv, sink: Sink, x: View, space: Shape, moves: Moves, panels: Panels
) -> None:
    batch, pixels, groups = sink.shape[0], dims.product(space), op.groups
    channels, taps = dims.static_shape((x.shape[-1], dims.product(op.window.kernel)))
    # A block is whole tiles and vectors, and stays in the cache while the weights pass.
    unit = math.lcm(panels.height, k.lanes)
    fitting = ctx.target.l2_bytes // (1 if panels.is_large(ctx) else 8) // max(taps * channels * x.dtype.itemsize, 1)
    most = max(fitting // unit, 1) * unit
    _, each = ctx.split(
        lambda _, length: groups * panels.task_cycles(ctx, length, ctx.nominal(panels.count)),
        Axis(batch, most=1),
        Axis(pixels, unit, most),
    )

    image, part = k.tasks(batch, dims.ceildiv(pixels, each))
    first, count = k.share(part, each, pixels)
    columns = _im2col(k, op, x, space, moves, image, first, count, each if isinstance(each, int) else most)
    out = sink.map(lambda view: view.split_axis(-1, groups, view.shape[-1] // groups).move_axis(-2, 1)).open(k)[image]
    depth = Depth(taps * channels) if groups == 1 else Depth(channels // groups, ((taps, channels),))
    for group in k.loop(groups):

        def row(n: Index) -> tuple[Pointer, Writer]:
            place = k.unravel(first + n, k.sizes(sink.shape[1:-1]))
            return columns[n].base + group * (channels // groups), out[group][place]

        panels.multiply(ctx, k, [group], 0, k.size(panels.count), count, row, depth)


def _depthwise(
    ctx: KernelContext, k: Kernel, op: DeformConv, sink: Sink, x: View, space: Shape, moves: Moves, filters: View
) -> None:
    (taps, channels), pixels, each = dims.static_shape(filters.shape), dims.product(space), k.lanes
    out, weights, lanes = sink.open(k), k.tensor(filters), channel_lanes(k.target, x.dtype, channels)
    for image, part in ctx.nest(k, (sink.shape[0], dims.ceildiv(pixels, each)), each * taps * (8 + channels / 2)):
        first, count = k.share(part, each, pixels)
        columns = _im2col(k, op, x, space, moves, image, first, count, each)
        for n in k.loop(count):
            pixel = out[image][k.unravel(first + n, k.sizes(sink.shape[1:-1]))]
            for span in k.spans(channels, lanes=lanes):
                total = k.variable(k.constant(0, x.dtype, lanes))
                for tap in k.loop(taps):
                    total.add_product(columns[n, tap].load(span), weights[tap].load(span))
                pixel.store(span, total.value)


def _im2col(
    k: Kernel, op: DeformConv, x: View, space: Shape, moves: Moves, image: Index, first: Index, count: Index, most: int
) -> Strided:
    """Sample the windows of up to `most` pixels into scratch, as [pixels, taps, channels]."""
    window, lanes, (offsets, *mask) = op.window, k.target.lanes_of(x.dtype), (k.tensor(view)[image] for view in moves)
    channels, taps = dims.static_shape((x.shape[-1], dims.product(window.kernel)))
    shared, real = channels // op.offset_groups, offsets.base.dtype
    columns = Strided(k.scratch(x.dtype, most * taps * channels), (taps * channels, channels, 1))
    source = k.tensor(x.split_axis(-1, op.offset_groups, shared).move_axis(-2, 1))[image]
    blender = Blender(k, x.dtype, shared, 2**window.rank, taps)
    for points in k.spans(count, lanes=lanes):
        at = points.at(first + points.start)
        places = [k.lift(place).to(I32) for place in k.unravel(k.iota(I64, lanes) + at.start, k.sizes(space))]
        for group in k.loop(op.offset_groups):
            for tap in k.loop(taps):
                axes, number = [], group * taps + tap
                for axis, index in enumerate(k.unravel(tap, k.sizes(window.kernel))):
                    shift = k.lift(index * window.dilations[axis] - k.size(window.pads[axis][0])).to(I32)
                    cell, length = places[axis] * window.strides[axis] + shift, k.lift(k.size(x.shape[1 + axis]))
                    offset = offsets[number * window.rank + axis].load(at)
                    axes.append(op.taps(in_vectors, cell.to(real) + offset, length.to(real)))
                blender.aim(tap, source[group], axes, mask[0][number].load(at) if mask else None)
            # A pixel's taps read much the same cells as its neighbour's, which are then still in the nearest cache.
            for point, tap in k.grid([points.count, taps]):
                blender.blend(tap, point, columns[points.start + point, tap].base + group * shared)
    return columns
