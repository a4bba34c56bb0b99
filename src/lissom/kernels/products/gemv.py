"""A matrix times one or two columns, which would leave a register tile almost empty. Vectors lie along the depth."""

from __future__ import annotations

import operator

from lissom.codegen import Span
from lissom.codegen.lanes import across
from lissom.ir import dims
from lissom.ir.dtypes import F32
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import dense_rows
from lissom.kernels.products.tile import row_tiles
from lissom.kernels.reduce import LONGEST_RUN

MOST_COLUMNS, ROWS_AT_ONCE = 2, 4


def fits(ctx: KernelContext, a: View, b: View) -> bool:
    depth, columns = b.shape[-2:]
    if ctx.sums_in_order or not (a.dtype == b.dtype == F32 and isinstance(depth, int) and isinstance(columns, int)):
        return False
    # No lane's sum is long enough to drift.
    return columns <= MOST_COLUMNS and 2 * ctx.target.lanes <= depth <= LONGEST_RUN * ctx.target.lanes


def gemv(ctx: KernelContext, name: str, sink: Sink, a: View, b: View) -> None:
    """Multiply [*batch, rows, depth] by [*batch, depth, columns], whose batch axes may be missing or repeat."""
    columns = dense_rows(ctx, b.move_axis(-1, -2)).expand((*sink.shape[:-2], *reversed(b.shape[-2:])))
    detail = sink.describe(f"{dims.show(a.shape)} x {dims.show(b.shape[-2:])} along the depth")
    ctx.launch(name, detail, 2 * sink.out.size * a.shape[-1], _dot_products, sink, a, columns)


def _dot_products(ctx: KernelContext, k: Kernel, sink: Sink, a: View, columns: View) -> None:
    (*batch, rows, _), (count, depth) = sink.shape, dims.static_shape(columns.shape[-2:])
    cycles = ROWS_AT_ONCE * count * (depth / k.lanes + sink.cycles + 4)
    each = ROWS_AT_ONCE * ctx.chunk(dims.ceildiv(rows, ROWS_AT_ONCE), cycles, ctx.nominal(dims.product(batch)))
    *indices, part = k.tasks(*batch, dims.ceildiv(rows, each))
    top, height = k.share(part, each, rows)
    left, right, out = k.tensor(a)[indices], k.tensor(columns)[indices], sink.open(k)[indices]
    for _, picked in row_tiles(k, height, ROWS_AT_ONCE):
        starts = [left[top + row] for row in picked]
        sums = [[k.variable(k.constant(0, F32, k.lanes)) for _ in range(count)] for _ in picked]
        for span in k.spans(depth):
            factors = [span.keep(right[column].load(span), 0) for column in range(count)]
            for start, totals in zip(starts, sums, strict=True):
                x = span.keep(start.load(span), 0)
                for total, factor in zip(totals, factors, strict=True):
                    total.add_product(x, factor)
        for row, totals in zip(picked, sums, strict=True):
            out[top + row].store(
                Span.whole(0, count), k.vector([across(total.value, operator.add) for total in totals])
            )
