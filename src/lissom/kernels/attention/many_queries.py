"""Attention for many queries: lays out the operands, and shares out the panels of each head."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.codegen import Index
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.kernels.attention.panel import Head, Panels, attend_panel
from lissom.kernels.attention.ranges import union
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import dense, dense_rows
from lissom.ops.fused import Attention

# From this many queries and keys on, it pays to copy each head's keys and values together.
LONG = 400


def attend(
    ctx: KernelContext,
    op: Attention,
    runs: Dim,
    sink: Sink,
    queries: View,
    keys: View,
    values: View,
    operands: Sequence[View],
) -> None:
    """Keys and values have a row for each position. `runs` is 1, or 0 in a call that is the other kernel's."""
    *batch, count, width = sink.shape
    length, depth = keys.shape[-2:]
    queries = queries.expand((*batch, count, depth))
    ranges = operands[-1].expand((*batch, count, 2)) if op.has_ranges else None
    if min(ctx.nominal(count), ctx.nominal(length)) >= LONG:
        keys, values = dense(ctx, keys), dense(ctx, values)
    keys, values = keys.expand((*batch, length, depth)), dense_rows(ctx, values).expand((*batch, length, width))
    masks = [
        by_key(ctx, operand).expand((*batch, length, count)) for operand in operands[: len(operands) - op.has_ranges]
    ]
    panels = Panels.choose(ctx, op, width)

    detail = f"{dims.show((*batch, count, depth))} on {length} keys {op.describe()} {panels.scores}"
    flops = 2 * dims.product((runs, *batch, count, length, depth + width))
    arguments = panels, runs, sink, queries, keys, values, ranges, *masks
    ctx.launch("attention", sink.describe(detail), flops, _by_panels, *arguments)


def _by_panels(
    ctx: KernelContext,
    k: Kernel,
    panels: Panels,
    runs: Dim,
    sink: Sink,
    queries: View,
    keys: View,
    values: View,
    ranges: View | None,
    *masks: View,
) -> None:
    (*batch, count, width), (length, depth) = sink.shape, keys.shape[-2:]
    cycles = ctx.nominal(length * (depth + width + 16)) * panels.scores.vectors / ctx.target.pipes
    for *indices, number in ctx.nest(k, (*batch, dims.ceildiv(count, panels.queries)), cycles):
        top, queried = k.share(number, panels.queries, count)
        first: Index = 0
        seen = k.size(length)
        if ranges:
            first, stop = union(k, [k.tensor(ranges)[*indices, top]], queried, k.size(ranges.strides[-2]))
            seen = stop - first
        own_keys, own_values, *own_masks = (k.tensor(view)[indices].from_row(first) for view in (keys, values, *masks))
        matrices = k.tensor(queries)[indices], own_keys, own_values, own_masks, sink.open(k)[indices]
        needed_next = next_head(k, (queries, keys, values, sink.out), indices)
        attend_panel(k, panels, Head(*matrices, seen, length, depth, width, needed_next), top, queried)
    k.task_count *= runs


def next_head(k: Kernel, views: Sequence[View], indices: Sequence[Index]) -> list[tuple[Strided, Index]]:
    """The matrices of the head after this one, each with the length of its rows."""
    return [
        (k.tensor(view)[*indices[:-1], indices[-1] + 1], k.size(view.shape[-1]))
        for view in views
        if indices and view.strides[-1] == 1 and view.strides[-3] != 0
    ]


def by_key(ctx: KernelContext, operand: View) -> View:
    """An operand of the scores as [..., keys, queries], with neighbouring queries next to each other."""
    swapped = operand.move_axis(-1, -2)
    return swapped if swapped.strides[-1] in (0, 1) else dense(ctx, swapped)
