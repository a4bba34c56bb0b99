"""A matrix times a few columns, which would leave a register tile almost empty. Vectors lie along the depth."""

from __future__ import annotations

import math

from lissom.codegen import Target, Val
from lissom.codegen.lanes import across_each
from lissom.ir import dims
from lissom.ir.dtypes import F32
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, ShortRows
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import dense_rows
from lissom.kernels.reduce import LONGEST_RUN

MOST_COLUMNS = 4


def fits(ctx: KernelContext, a: View, b: View) -> bool:
    depth, columns = b.shape[-2:]
    if ctx.sums_in_order or not (a.dtype == b.dtype == F32 and isinstance(depth, int) and isinstance(columns, int)):
        return False
    lanes = ctx.target.lanes
    # A tile takes a multiply-add for each step of depth, and a few cycles to store a row.
    is_faster = columns * _cycles(ctx.target, depth) < depth / ctx.target.pipes + 4
    # No lane's sum is long enough to drift.
    return is_faster and 0 < columns <= min(MOST_COLUMNS, lanes // 2) and lanes // 4 < depth <= LONGEST_RUN * lanes


def gemv(ctx: KernelContext, name: str, sink: Sink, a: View, b: View) -> None:
    """Multiply [*batch, rows, depth] by [*batch, depth, columns], whose batch axes may be missing or repeat."""
    columns = dense_rows(ctx, b.move_axis(-1, -2)).expand((*sink.shape[:-2], *reversed(b.shape[-2:])))
    detail = sink.describe(f"{dims.show(a.shape)} x {dims.show(b.shape[-2:])} along the depth")
    ctx.launch(name, detail, 2 * sink.out.size * a.shape[-1], _dot_products, sink, a, columns)


def _dot_products(ctx: KernelContext, k: Kernel, sink: Sink, a: View, columns: View) -> None:
    """Each turn makes one vector of results: a few rows of them, end to end."""
    (count, depth), lanes = dims.static_shape(columns.shape[-2:]), k.lanes
    left, right, out = k.tensor(a), k.tensor(columns), sink.open(k)
    for indices, blocks in ctx.rows(
        k, sink.shape[:-1], _cycles(ctx.target, depth) * lanes + sink.cycles, lanes // count
    ):
        for rows in blocks:
            height = rows.count if isinstance(rows.count, int) else rows.lanes
            starts = [left[indices][rows.start + k.minimum(row, rows.count - 1)] for row in range(height)]
            zeros = k.constant(0, F32, lanes)
            sums = [[k.variable(zeros) for _ in range(count)] for _ in starts]
            for span in k.spans(depth):
                factors = [span.keep(right[*indices, column].load(span), 0) for column in range(count)]
                for start, totals in zip(starts, sums, strict=True):
                    x = span.keep(start.load(span), 0)
                    for total, factor in zip(totals, factors, strict=True):
                        total.add_product(x, factor)
            vectors = [total.value for totals in sums for total in totals]
            results = across_each(vectors + [zeros] * (lanes - len(vectors)), Val.__add__)
            out[indices].store_rows(ShortRows(rows, count, lanes), results)


def _cycles(target: Target, depth: int) -> float:
    """The time for one dot product, of which adding up the lanes takes two cycles."""
    return math.ceil(depth / target.lanes) / target.pipes + 2
