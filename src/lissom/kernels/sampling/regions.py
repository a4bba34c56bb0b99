"""RoiAlign and RoiPool, a box at a time.

A bin's samples form a grid, so their taps are listed for each axis alone. In a mean, taps on one cell are merged, and
a bin then reads each of its pixels once. Only samples near the image are looked at, however large the box.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from lissom.codegen import Index, Span, Val, maths
from lissom.ir import dims
from lissom.ir.dims import Dim, Shape
from lissom.ir.dtypes import I64, DType
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.gather import checked_index
from lissom.kernels.pointwise import copy
from lissom.kernels.sampling.pixels import Block, abreast, channel_lanes, in_vectors
from lissom.ops.regions import Regional, RoiAlign

# The pixels that a bin is likely to read.
LIKELY_TAPS = 9
# Reading a bin from planes takes as much longer as transposing this many pixels does.
PIXELS_PER_BIN = 5


def pool_regions(ctx: KernelContext, op: Regional, sink: Sink, x: View, boxes: View, images: View) -> None:
    detail = sink.describe(f"{op.kind} {dims.show(x.shape)} -> {dims.show(sink.shape)}")
    if not op.channels_last:
        sink, x = sink.map(lambda view: view.move_axis(1, -1)), x.move_axis(1, -1)
    name, flops = "roi align" if isinstance(op, RoiAlign) else "roi pool", 2 * LIKELY_TAPS * sink.out.size
    ctx.launch(name, detail, flops, _by_boxes, op, sink, _sources(ctx, x, sink.shape), boxes, images)


def _sources(ctx: KernelContext, x: View, result: Shape) -> list[tuple[View, Dim]]:
    """The forms of the images, each with a size that is 1 in the calls that read it and 0 in the others.

    Planes are read lane by lane, unless a call has enough boxes to pay for transposing them.
    """
    if x.has_dense_rows:
        return [(x, 1)]
    worth = dims.product(result[:-1]) * PIXELS_PER_BIN
    pays = dims.minimum(worth // dims.maximum(dims.product(x.shape[:-1]), 1), 1)
    transposed = ctx.temporary(x.dtype, (x.shape[0] * pays, *x.shape[1:]))
    copy(ctx, x.narrow(0, 0, transposed.shape[0]), transposed)
    return [(x, 1 - pays), (transposed, pays)]


def _by_boxes(
    ctx: KernelContext, k: Kernel, op: Regional, sink: Sink, sources: list[tuple[View, Dim]], boxes: View, images: View
) -> None:
    count, channels, shape, dtype = sink.shape[0], sink.shape[-1], sources[0][0].shape, sources[0][0].dtype
    lanes, (height, width) = channel_lanes(k.target, dtype, channels), op.bins
    row_cycles = width * (40 + math.ceil(ctx.nominal(channels) / lanes) * (2 * LIKELY_TAPS + sink.cycles))
    fitting = ctx.target.l2_bytes // 2 // (width * max(ctx.nominal(channels), k.lanes) * dtype.itemsize)
    # Each part of a box lists the columns' taps again, so boxes are cut only as far as is needed.
    parts = max(math.ceil(height / max(fitting, 1)), min(height, 2 * (ctx.threads - 1) // ctx.nominal(count) + 1))
    each = math.ceil(height / parts)
    planes, _ = sink.map(lambda view: view.move_axis(-1, 1)).collapse(start=2)
    block = Block(k, dtype, each * width, channels) if not sink.out.has_dense_rows and planes.out.rank == 3 else None
    out = (planes if block else sink).open(k)
    rows, columns = (_Taps(k, op, axis, bins, shape[1 + axis], dtype) for axis, bins in enumerate((each, width)))
    for box, part in ctx.nest(k, (count, math.ceil(height / each)), each * row_cycles):
        image = checked_index(k, k.tensor(images)[box].base[0], k.size(shape[0]))
        edges = [k.tensor(boxes)[box, side].base[0] for side in range(4)]
        top, length = k.share(part, each, height)
        rows.fill(edges, top, length)
        columns.fill(edges, 0, width)
        for source, is_read in sources:
            for _ in k.provided(k.size(is_read) > 0):
                pixels = k.tensor(source, dims.minimum(source.size, sink.out.size * LIKELY_TAPS * is_read))[image]
                for i, j in k.grid([length, width]):
                    to = block.pixels[i * width + j] if block else out[box, top + i, j]
                    for spans in abreast(k, k.size(channels), lanes, 8 if source.has_dense_rows else 1):
                        for span, result in zip(spans, _pooled(k, op, pixels, rows, i, columns, j, spans), strict=True):
                            to.store(span, result)
        if block:
            block.flush(length * width, out[box].__getitem__, top * width)


def _pooled(
    k: Kernel, op: Regional, pixels: Strided, rows: _Taps, i: Index, columns: _Taps, j: Index, spans: Sequence[Span]
) -> list[Val]:
    """Some vectors of channels of one bin."""
    start = k.constant(0, pixels.base.dtype)
    if op.kind == "max":
        start = maths.at_least(rows.floors[i], columns.floors[j])
    totals = [k.variable(k.splat(start, span.lanes)) for span in spans]
    for down, row_weight in rows.of(i):
        line = pixels[down]
        for across, column_weight in columns.of(j):
            pixel, weight = line[across], row_weight * column_weight
            for total, span in zip(totals, spans, strict=True):
                if op.kind == "mean":
                    total.add_product(pixel.load(span), weight)
                else:
                    value = pixel.load(span)
                    total.value = _maximum(total.value, value if op.taps_per_sample == 1 else value * weight)
    return [total.value for total in totals]


def _maximum(a: Val, b: Val) -> Val:
    """As `maths.maximum`, but a NaN comes out with all bits set, which saves a blend."""
    bits = np.dtype(f"i{a.dtype.itemsize}")
    return (maths.at_least(a, b).bits_as(bits) | -b.differs(b).to(bits)).bits_as(a.dtype)


class _Taps:
    """For some bins along one axis of a box, the taps whose weights are not 0."""

    def __init__(self, k: Kernel, op: Regional, axis: int, bins: int, length: Dim, dtype: DType) -> None:
        self.k, self.op, self.axis, self.length = k, op, axis, length
        # Before each list are two entries that match no cell, and after it is room for one that is then dropped.
        pitch = op.most_samples(length) * op.taps_per_sample + 3
        self.cells, self.weights = (
            Strided(k.scratch(kind, bins * pitch) + 2, (k.size(pitch),)) for kind in (I64, dtype)
        )
        self.counts = k.scratch(I64, bins)
        # What a maximum starts from: 0 if the bin is empty or a tap was dropped.
        self.floors = k.scratch(dtype, bins)

    def fill(self, edges: Sequence[Val], first: Index, bins: Index) -> None:
        k, op, real = self.k, self.op, edges[0].dtype
        length, most = (k.lift(k.size(size)) for size in (self.length, op.most_samples(self.length)))
        for i in k.loop(bins):
            cells, weights, count = self.cells[i].base, self.weights[i].base, k.variable(0)
            low, high, number = edges[1 - self.axis], edges[3 - self.axis], k.lift(first + i).to(real)
            found = op.bin(in_vectors, self.axis, low, high, number, length.to(real))
            left, share = found.samples - found.first, 1 / found.samples if op.kind == "mean" else 1
            cells[-2] = cells[-1] = -1
            for step in k.loop(k.select(left > 0, k.select(left < most.to(real), left.to(I64), most), 0)):
                for tap in found.taps(found.first + k.lift(step).to(real)):
                    end, cell, weight = count.value, tap.cell.to(I64), (tap.weight * share).to(weights.dtype)
                    at, weights[end] = end, 0
                    for back in (2, 1) if op.kind == "mean" else ():
                        at = k.select(cells[end - back].equals(cell), end - back, at)
                    cells[at], weights[at] = cell, weights[at] + weight
                    count.value += (at.equals(end) & tap.weight.differs(0)).to(I64)
            self.counts[i] = count.value
            is_whole = (count.value > 0) & count.value.to(real).equals(found.samples * op.taps_per_sample)
            self.floors[i] = k.select(is_whole, k.constant(-math.inf, weights.dtype), 0)

    def of(self, i: Index) -> Iterator[tuple[Val, Val]]:
        """Loop over one bin's cells and weights."""
        cells, weights = self.cells[i].base, self.weights[i].base
        for n in self.k.loop(self.counts[i]):
            yield cells[n], weights[n]
