"""Group and instance normalisation of images whose channels are last, with the channels in the lanes.

A group's few channels would not fill a vector. So one step sums each channel over chunks of pixels, a small one joins
those sums by groups, and the last applies the result.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from functools import reduce as fold

from lissom.codegen import Index, Span, Val, maths
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, F64
from lissom.kernels import reduce
from lissom.kernels.core.arithmetic import is_long
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import ABREAST, Sink
from lissom.kernels.core.view import View, collapse
from lissom.kernels.pointwise import dense
from lissom.ops import Norm
from lissom.ops.fused import GroupNorm

# The pixels whose sums are taken in float32, and those that are read side by side.
CHUNK, BLOCK = 128, 8
# With fewer pixels, an instance's sweep stays in the cache, and one step is cheaper.
FEWEST_PIXELS = 256


def group_norm(ctx: KernelContext, op: GroupNorm, sink: Sink, x: View) -> None:
    size = dims.static(x.shape[op.axis]) // op.groups
    if x.strides[op.axis] == 1 and x.dtype == F32:
        _by_channels(
            ctx, op.epsilon, size, sink.map(lambda view: view.move_axis(op.axis, -1)), x.move_axis(op.axis, -1)
        )
        return
    sink, x = sink.map(lambda view: view.split_axis(op.axis, op.groups, size)), x.split_axis(op.axis, op.groups, size)
    reduce.norm(ctx, op.on_groups(x.rank), sink, x)


def norm(ctx: KernelContext, op: Norm, sink: Sink, x: View) -> None:
    """A Norm, which over the pixels of a large image is a GroupNorm with a group for each channel."""
    is_instance = op == Norm(tuple(range(1, x.rank - 1)), op.epsilon) and x.rank > 2 and x.strides[-1] == 1
    if is_instance and x.dtype == F32 and ctx.nominal(dims.product(x.shape[1:-1])) >= FEWEST_PIXELS:
        _by_channels(ctx, op.epsilon, 1, sink, x)
    else:
        reduce.norm(ctx, op, sink, x)


def _by_channels(ctx: KernelContext, epsilon: float, size: int, sink: Sink, x: View) -> None:
    """Normalise [image, *space, channel] in groups of `size` channels."""
    detail = f"{dims.show(x.shape)} in groups of {size}"
    (flat,) = collapse([x], 1, x.rank - 1)
    if flat.rank > 3:
        (flat,) = collapse([x := dense(ctx, x)], 1, x.rank - 1)
    images, pixels, channels = flat.shape
    # The sums of the elements, and of their squares; then each channel's mean and scale.
    sums = ctx.temporary(F64, (images, dims.ceildiv(pixels, CHUNK), 2, channels))
    factors = ctx.temporary(F32, (images, 2, channels))
    ctx.launch("norm sums", detail, 4 * x.size, _sum_chunks, flat, sums)
    ctx.launch("norm groups", detail, sums.size, _join_groups, sums, factors, pixels, size, epsilon)
    sink, (x,) = sink.collapse(x, start=1, stop=x.rank - 1)
    ctx.launch("norm", sink.describe(detail), 2 * x.size, _apply, sink, x, factors)


def _sum_chunks(ctx: KernelContext, k: Kernel, x: View, sums: View) -> None:
    """Elements are measured from the mean of a chunk's first block, so that their squares hardly cancel."""
    (images, pixels, channels), lanes = x.shape, k.lanes
    origins, totals, squares = (k.scratch(F32, channels + lanes) for _ in range(3))

    def vectors() -> Iterator[tuple[Span, Span]]:
        return ((span, Span.whole(span.start, lanes)) for span in k.spans(k.size(channels)))

    def add(rows: list[Strided]) -> None:
        for span, slot in vectors():
            terms = [row.load(span) - origins.load(slot) for row in rows]
            totals.store(slot, fold(operator.add, terms) + totals.load(slot))
            square = fold(lambda total, term: k.fma(term, term, total), terms[1:], terms[0] * terms[0])
            squares.store(slot, square + squares.load(slot))

    cycles = 2 * ctx.nominal(dims.minimum(pixels, CHUNK) * dims.ceildiv(channels, lanes))
    for image, chunk in ctx.nest(k, (images, sums.shape[1]), cycles):
        (top, count), source, out = k.share(chunk, CHUNK, pixels), k.tensor(x)[image], k.tensor(sums)[image, chunk]
        block, whole = [source[top + k.minimum(n, count - 1)] for n in range(BLOCK)], count - count % BLOCK
        for span, slot in vectors():
            first, *others = (row.load(span) for row in block)
            origins.store(slot, first + fold(operator.add, (other - first for other in others)) * (1 / BLOCK))
            for each in (totals, squares):
                each.store(slot, k.constant(0, F32))
        for pixel in k.loop(whole, step=BLOCK):
            add([source[top + pixel + n] for n in range(BLOCK)])
        for pixel in k.loop(count, whole):
            add([source[top + pixel]])
        for span, slot in vectors():
            origin, total, square = (each.load(slot).to(F64) for each in (origins, totals, squares))
            out[0].store(span, plain := k.fma(origin, _real(k, count), total))
            out[1].store(span, k.fma(origin, total + plain, square))


def _join_groups(
    ctx: KernelContext, k: Kernel, sums: View, factors: View, pixels: Dim, size: int, epsilon: float
) -> None:
    images, chunks, _, channels = sums.shape
    # A few groups at a time, whose channels fill whole cache lines.
    each = size * k.lanes
    totals = [k.scratch(F64, each) for _ in range(2)]
    for image, part in ctx.nest(k, (images, dims.ceildiv(channels, each)), ctx.nominal(chunks + 8) * each):
        (left, width), source, out = k.share(part, each, channels), k.tensor(sums)[image], k.tensor(factors)[image]
        for span in k.spans_of_share(width, channels, k.lanes):
            pair = [k.variable(k.constant(0, F64, k.lanes)) for _ in totals]
            for chunk in k.loop(k.size(chunks)):
                for which, total in enumerate(pair):
                    total.value += source[chunk, which].load(span.at(left + span.start))
            for to, total in zip(totals, pair, strict=True):
                to.store(Span.whole(span.start, k.lanes), total.value)
        for first in k.loop(width, step=size):
            pair = [k.variable(k.constant(0, F64)) for _ in totals]
            for channel in k.loop(size):
                for by_channel, total in zip(totals, pair, strict=True):
                    total.value += by_channel[first + channel]
            mean, square = (total.value / _real(k, k.size(pixels * size)) for total in pair)
            scale = 1.0 / k.apply("sqrt", maths.at_least(square - mean * mean, 0) + epsilon)
            for channel in k.loop(size):
                out[0].base[left + first + channel], out[1].base[left + first + channel] = mean.to(F32), scale.to(F32)


def _apply(ctx: KernelContext, k: Kernel, sink: Sink, x: View, factors: View) -> None:
    source, by_image, out = k.tensor(x), k.tensor(factors), sink.open(k)
    lanes = k.lanes * (ABREAST if is_long(sink.formula) and x.shape[-1] % (ABREAST * k.lanes) == 0 else 1)
    for indices, spans in ctx.rows(k, x.shape, (sink.cycles + 3) * lanes / k.lanes, lanes):
        row, means, scales, to = source[indices], by_image[indices[0], 0], by_image[indices[0], 1], out[indices]
        for span in spans:
            to.store(span, (row.load(span) - means.load(span)) * scales.load(span))


def _real(k: Kernel, count: Index) -> Val:
    return k.lift(count).to(F64)
