"""Attention in a ragged batch: each text's queries meet only its own live keys.

Masks are padded, so the kernel counts in padded positions, and shifts the rows of ragged matrices to match.
"""

from __future__ import annotations

from lissom.codegen import Index
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.kernels.attention.many_queries import LONG, by_key, next_head
from lissom.kernels.attention.panel import Head, Panels, attend_panel
from lissom.kernels.attention.ranges import union
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import dense, dense_rows
from lissom.kernels.ragged import LiveRange
from lissom.ops.ragged import RaggedAttention


def ragged_attention(
    ctx: KernelContext, op: RaggedAttention, sink: Sink, queries: View, keys: View, values: View, *operands: View
) -> None:
    (*masks, live), keys, length = operands, keys.move_axis(-1, -2), op.length
    count = length if op.has_ragged_queries else sink.shape[-2]
    batch = (live.shape[0], keys.shape[0], *sink.shape[1:-2])

    def ragged(view: View) -> View:
        return view.expand((*batch, *view.shape[-2:]))

    def padded(view: View) -> View:
        return ragged(view.split_axis(0, *batch[:2]))

    if min(ctx.nominal(count), ctx.nominal(length)) >= LONG:
        keys, values = dense(ctx, keys), dense(ctx, values)
    ranges = padded(masks.pop()).expand((*batch, count, 2)) if op.attention.has_ranges else None
    masks = [padded(by_key(ctx, mask)).expand((*batch, length, count)) for mask in masks]
    as_queries, panels = ragged if op.has_ragged_queries else padded, Panels.choose(ctx, op.attention, sink.shape[-1])
    factors = as_queries(dense_rows(ctx, queries)), ragged(keys), ragged(dense_rows(ctx, values))

    detail = f"{dims.show(queries.shape)} on {keys.shape[-2]} keys {op.describe()} {panels.scores}"
    # As if all texts were equally long.
    flops = 2 * dims.product((*sink.shape[:-1], keys.shape[-2] // batch[0], keys.shape[-1] + sink.shape[-1]))
    arguments = panels, op.has_ragged_queries, count, length, sink.map(as_queries), *factors, live, ranges, *masks
    ctx.launch("ragged attention", sink.describe(detail), flops, _by_panels, *arguments)


def _by_panels(
    ctx: KernelContext,
    k: Kernel,
    panels: Panels,
    has_ragged_queries: bool,
    count: Dim,
    length: Dim,
    sink: Sink,
    queries: View,
    keys: View,
    values: View,
    live_ranges: View,
    ranges: View | None,
    *masks: View,
) -> None:
    (*batch, _, width), depth = sink.shape, keys.shape[-1]
    cycles = ctx.nominal(length * (depth + width + 16)) * panels.scores.vectors / ctx.target.pipes
    for *indices, number in ctx.nest(k, (*batch, dims.ceildiv(count, panels.queries)), cycles):
        live = LiveRange.of(k, live_ranges, indices[0])
        first: Index = live.first
        stop: Index = live.first + live.length
        shift = live.start - live.first
        top = number * panels.queries + (first if has_ragged_queries else 0)
        queried = k.minimum((stop if has_ragged_queries else k.size(count)) - top, panels.queries)
        with k.when(k.lift(queried) > 0):
            if ranges:
                low, high = union(k, [k.tensor(ranges)[*indices, top]], queried, k.size(ranges.strides[-2]))
                first, stop = k.maximum(first, low), k.minimum(stop, high)
            row_shift = shift if has_ragged_queries else 0
            own_queries, out = k.tensor(queries)[indices].from_row(row_shift), sink.open(k)[indices].from_row(row_shift)
            own_keys, own_values = (k.tensor(view)[indices].from_row(first + shift) for view in (keys, values))
            own_masks = [k.tensor(mask)[indices].from_row(first) for mask in masks]
            factors = [(queries, row_shift), (keys, shift), (values, shift), (sink.out, row_shift)]
            needed_next = [
                (matrix.from_row(rows), features)
                for view, rows in factors
                for matrix, features in next_head(k, [view], indices)
            ]
            seen = k.maximum(stop - first, 0)
            head = Head(own_queries, own_keys, own_values, own_masks, out, seen, length, depth, width, needed_next)
            attend_panel(k, panels, head, top, queried)
