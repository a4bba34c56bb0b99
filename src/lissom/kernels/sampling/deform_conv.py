"""Deformable convolution: im2col by interpolation, for a block of pixels that stays in the cache, and then a GEMM."""

from __future__ import annotations

import math
from dataclasses import replace

from lissom.codegen import Index, Pointer
from lissom.ir import dims
from lissom.ir.dtypes import I32, I64
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink, Writer
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import dense, dense_rows
from lissom.kernels.products.panels import Panels, pack_for
from lissom.kernels.products.tile import Depth
from lissom.kernels.sampling.pixels import Blender, in_vectors
from lissom.kernels.windows.conv import as_matrices
from lissom.ops import DeformConv


def deform_conv(ctx: KernelContext, op: DeformConv, sink: Sink, x: View, w: View, *moves: View) -> None:
    """`moves` are the offsets and, if there is one, the mask."""
    # Guards hold the channels and the window to what the weights need, which are numbers.
    op = replace(op, window=replace(op.window, kernel=w.shape[1:-1]))
    x = dense_rows(ctx, x).expand((*x.shape[:-1], w.shape[-1] * op.groups))
    panels = pack_for(ctx, as_matrices(ctx, w, op.groups), dims.product(sink.shape[1:-1]))
    detail = f"{dims.show(x.shape[1:])} -> {dims.show(sink.shape[1:])} {op.window} groups={op.groups} {panels}"
    flops, tables = 2 * sink.out.size * dims.product(w.shape[1:]), [_by_channel(ctx, view) for view in moves]
    ctx.launch("deform conv", sink.describe(detail), flops, _in_blocks, op, sink, x, panels, *tables)


def _by_channel(ctx: KernelContext, image: View) -> View:
    """A channels-last image as [batch, channels, pixels]."""
    shape = (image.shape[0], dims.product(image.shape[1:-1]), image.shape[-1])
    return (image.reshape(shape) or dense(ctx, image).as_dense(shape)).move_axis(-1, 1)


def _in_blocks(
    ctx: KernelContext, k: Kernel, op: DeformConv, sink: Sink, x: View, panels: Panels, offsets: View, *mask: View
) -> None:
    window, (batch, *space, outputs), channels = op.window, sink.shape, dims.static(x.shape[-1])
    taps, pixels, lanes = dims.static(dims.product(window.kernel)), dims.product(space), k.target.lanes_of(x.dtype)
    shared, grouped = channels // op.offset_groups, channels // op.groups
    each = _block(ctx, panels, ctx.nominal(pixels), taps * channels * x.dtype.itemsize, ctx.nominal(batch), op.groups)
    image, part = k.tasks(batch, dims.ceildiv(pixels, each))
    first, count = k.share(part, each, pixels)

    columns = Strided(k.scratch(x.dtype, each * taps * channels), (taps * channels, channels, 1))
    source, blender = (
        k.tensor(x.split_axis(-1, op.offset_groups, shared).move_axis(-2, 1))[image],
        Blender(k, x.dtype, shared),
    )
    lengths = [k.lift(length).to(offsets.dtype) for length in k.sizes(x.shape[1:-1])]
    for points in k.spans(count, lanes=lanes):
        at = points.at(first + points.start)
        places = [k.lift(place).to(I32) for place in k.unravel(k.iota(I64, lanes) + at.start, k.sizes(space))]
        for group, tap in k.grid([op.offset_groups, taps]):
            axes, number = [], group * taps + tap
            for axis, index in enumerate(k.unravel(tap, k.sizes(window.kernel))):
                shift = k.lift(index * window.dilations[axis] - k.size(window.pads[axis][0])).to(I32)
                cell = (places[axis] * window.strides[axis] + shift).to(offsets.dtype)
                offset = k.tensor(offsets)[image, number * window.rank + axis].load(at)
                axes.append(op.taps(in_vectors, cell + offset, lengths[axis]))
            scale = k.tensor(mask[0])[image, number].load(at) if mask else None
            blender.blend(source[group], axes, points, lambda n: columns[n, tap].base + group * shared, scale)

    sink, _ = sink.collapse(start=1, stop=len(space) + 1)
    out = sink.map(lambda view: view.split_axis(-1, op.groups, outputs // op.groups).move_axis(-2, 1)).open(k)[image]
    depth = Depth(taps * channels) if op.groups == 1 else Depth(grouped, ((taps, channels),))
    for group in k.loop(op.groups):

        def row(n: Index) -> tuple[Pointer, Writer]:
            return columns[n].base + group * grouped, out[group][k.unravel(first + n, k.sizes(sink.shape[1:-1]))]

        panels.multiply(ctx, k, [group], 0, k.size(panels.count), count, row, depth)


def _block(ctx: KernelContext, panels: Panels, pixels: int, row_bytes: int, images: int, groups: int) -> int:
    """The pixels of one task: whole tiles and vectors, and few enough to stay in the cache while the weights pass."""
    unit = math.lcm(panels.height, ctx.target.lanes)
    fitting = ctx.target.l2_bytes // (2 if panels.is_large(ctx) else 8) // max(row_bytes, 1)
    ways = min(ctx.ways(panels.cycles(ctx, pixels) * groups * images), 4 * ctx.threads)
    return max(min(fitting, pixels * images // ways) // unit, 1) * unit
