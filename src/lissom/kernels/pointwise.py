"""Fused pointwise chains, copies and transposes."""

from __future__ import annotations

import numpy as np

from lissom.codegen import Span
from lissom.codegen.lanes import transposed
from lissom.ir import dims
from lissom.ir.dtypes import I8, I64, U8
from lissom.kernels.core.arithmetic import has_table, is_long
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, ShortRows
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View, collapse
from lissom.ops import Iota, Sizes


def pointwise(ctx: KernelContext, sink: Sink) -> None:
    """Compute a sink's formula from its operands alone."""
    sink, _ = sink.collapse()
    lanes = ctx.target.lanes_of(max((view.dtype for view in sink.views), key=lambda dtype: dtype.itemsize))
    # Several vectors are packed into bytes for the price of one.
    packs = has_table(sink.formula) or (sink.out.dtype in (I8, U8) and not is_long(sink.formula))
    lanes = (4 * ctx.target.lanes if packs else min(lanes, ctx.target.lanes)) if sink.formula.terms else lanes
    name, flops = ("pointwise" if sink.formula.terms else "copy"), sink.out.size * len(sink.formula.terms)
    write = _in_short_rows if _has_short_rows(sink, lanes) else _in_rows
    ctx.launch(name, f"{dims.show(sink.shape)} {sink.formula}".rstrip(), flops, write, sink, lanes)


def _in_rows(ctx: KernelContext, k: Kernel, sink: Sink, lanes: int) -> None:
    out = sink.open(k)
    for indices, spans in ctx.rows(k, sink.shape, sink.cycles, lanes):
        row = out[indices]
        for span in spans:
            row.store(span)


def _has_short_rows(sink: Sink, lanes: int) -> bool:
    """Whether a vector holds several of a formula's rows, and each operand is dense or repeats along an axis."""
    if not sink.formula.terms or sink.out.rank < 2 or not isinstance(width := sink.shape[-1], int) or width < 2:
        return False
    fits = all(view.strides[-2:] in ((width, 1), (1, 0), (0, 1), (0, 0)) for view in sink.operands)
    return fits and 2 * width <= lanes and sink.out.strides[-2:] == (width, 1)


def _in_short_rows(ctx: KernelContext, k: Kernel, sink: Sink, lanes: int) -> None:
    out, width = sink.open(k), dims.static(sink.shape[-1])
    for indices, spans in ctx.rows(k, sink.shape[:-1], sink.cycles, lanes // width):
        matrix = out[indices]
        for span in spans:
            matrix.store_rows(ShortRows(span, width, lanes))


def copy(ctx: KernelContext, source: View, destination: View) -> None:
    if destination.size == 0 or source.expand(destination.shape) == destination:
        return
    destination, source = collapse([destination.bits(), source.expand(destination.shape).bits()])
    if source.strides[-1] not in (0, 1) and 1 in source.strides and destination.has_dense_rows:
        axis = source.strides.index(1)
        source, destination = source.move_axis(axis, -2), destination.move_axis(axis, -2)
        ctx.launch("transpose", dims.show(destination.shape), 0, _transpose, source, destination)
    else:
        pointwise(ctx, Sink(destination, (source,)))


def dense(ctx: KernelContext, view: View) -> View:
    """The view, or a dense copy of it."""
    if view.is_dense:
        return view
    if (constant := view.constant) is not None and constant.nbytes <= dims.static(view.buffer.nbytes):
        return View.of(constant)
    if view not in ctx.dense_copies:
        ctx.dense_copies[view] = ctx.temporary(view.dtype, view.shape)
        with ctx.rearranging(view):
            copy(ctx, view, ctx.dense_copies[view])
    return ctx.dense_copies[view]


def dense_rows(ctx: KernelContext, view: View) -> View:
    """The view, or a copy of it, with neighbours on the last axis next to each other."""
    return view if view.has_dense_rows else dense(ctx, view)


def iota(ctx: KernelContext, op: Iota, sink: Sink) -> None:
    lanes = ctx.target.lanes
    with ctx.kernel("iota", sink.describe(str(op.count))) as k:
        out = sink.open(k)
        for _, spans in ctx.rows(k, sink.shape, sink.cycles, lanes):
            for span in spans:
                out.store(span, k.iota(I64, lanes) + span.start)


def sizes(ctx: KernelContext, op: Sizes, sink: Sink) -> None:
    sink = sink.map(lambda view: view.new_axis(view.rank))
    with ctx.kernel("sizes", sink.describe(dims.show(op.elements))) as k:
        out = sink.open(k)
        for indices, element in zip(np.ndindex(op.shape), op.elements, strict=True):
            out[indices].store(Span.whole(0, 1), k.lift(k.size(element)).to(op.dtype))


def _transpose(ctx: KernelContext, k: Kernel, source: View, destination: View) -> None:
    """Copy in squares, from a source whose last axis but one is its contiguous one."""
    *outer, height, width = destination.shape
    side = min(ctx.target.lanes_of(source.dtype), ctx.target.lanes)
    # Strips of a cache line or more across the source, so that each line is fetched once.
    strip = 4 * side
    columns, rows = k.tensor(source.move_axis(-1, -2)), k.tensor(destination)
    strips = (*outer, dims.ceildiv(height, strip))
    # Too few strips to go round, as when the channels of one image move first, are cut across as well.
    is_cut = ctx.nominal(dims.product(strips)) < 4 * (ctx.threads - 1)
    each = 16 * strip if is_cut else dims.maximum(width, 1)
    pieces = dims.ceildiv(width, each) if is_cut else 1
    for *indices, part, piece in ctx.nest(k, (*strips, pieces), min(ctx.nominal(width), ctx.nominal(each)) * strip / 3):
        (top, count), (left, length) = k.share(part, strip, height), k.share(piece, each, width)
        for across in (span.at(left + span.start) for span in k.spans_of_share(length, width, side)):
            for down in k.spans(count, lanes=side):
                picked = (across.start + k.minimum(lane, across.count - 1) for lane in range(side))
                square = transposed([columns[*indices, x].load(down.at(top + down.start)) for x in picked])
                for lane, vector in enumerate(square):
                    for _ in k.provided(lane < down.count):
                        rows[*indices, top + down.start + lane].store(across, vector)
