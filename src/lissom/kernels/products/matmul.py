"""Matrix products."""

from __future__ import annotations

from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import dense_rows
from lissom.kernels.products import gemv
from lissom.kernels.products.half import HalfPanels
from lissom.kernels.products.half_format import rounded_rows
from lissom.kernels.products.packing import pack_cheapest, zero_of
from lissom.kernels.products.panels import Packed, Rows
from lissom.kernels.products.tile import Depth
from lissom.kernels.sparse.matrix import SparseMatrix, plan_sparse
from lissom.ops import Op


def matmul(ctx: KernelContext, op: Op, sink: Sink, a: View, b: View, name: str = "matmul") -> None:
    # Batch axes over which the right-hand side repeats are only more rows.
    matrices = b.expand((*sink.shape[:-2], *b.shape[-2:]))
    varying = max((axis + 1 for axis in range(matrices.rank - 2) if matrices.strides[axis] != 0), default=0)
    # A guard holds the two depths equal, and only one of them may be a number.
    depth = b.shape[-2] if isinstance(b.shape[-2], int) else a.shape[-1]
    a = dense_rows(ctx, a).expand((*sink.shape[:-1], depth))
    sink, (a,) = sink.collapse(a, start=varying, stop=a.rank - 1)
    for _ in range(matrices.rank - 2 - varying):
        b = b.drop_axis(-3) if b.rank > 2 else b
    rows = Rows(sink.shape[-2], a.dtype, depth, depth, zero_of(op))
    if rows.zero is None and gemv.fits(ctx, a, b) and not plan_sparse(ctx, b, rows):
        gemv.gemv(ctx, name, sink, a, b)
        return
    panels = pack_cheapest(ctx, b, rows)
    multiply_packed(ctx, name, sink, a, panels, 2 * sink.out.size * depth, varying)


def multiply_packed(
    ctx: KernelContext, name: str, sink: Sink, a: View, panels: Packed | SparseMatrix, flops: Dim, varying: int
) -> None:
    """Multiply [*batch, rows, depth] by packed matrices, of which there is one for each of the first `varying` axes."""
    (*batch, rows, columns), depth = sink.shape, a.shape[-1]
    detail = f"{dims.show((*batch, rows, depth))} x {dims.show((depth, columns))} {panels}"
    if isinstance(panels, SparseMatrix):
        with ctx.kernel(name, sink.describe(detail), flops) as k:
            panels.multiply(k, sink, a)
    else:
        a = rounded_rows(ctx, a, panels.runs, panels.scales) if isinstance(panels, HalfPanels) else a
        ctx.launch(name, sink.describe(detail), flops, _gemm, sink, a, panels, varying)


def _gemm(ctx: KernelContext, k: Kernel, sink: Sink, a: View, panels: Packed, varying: int) -> None:
    (*batch, rows, _), depth = sink.shape, a.shape[-1]
    row_chunk, chunk = panels.split(ctx, rows, ctx.nominal(dims.product(batch)))
    row_parts, parts = dims.ceildiv(rows, row_chunk), dims.ceildiv(panels.count, chunk)
    # Neighbouring tasks go to one thread, so they should have their larger operand in common.
    if ctx.nominal(row_parts) > 1 and ctx.nominal(row_chunk) * ctx.nominal(parts) < ctx.nominal(sink.shape[-1]):
        *indices, part, row_part = k.tasks(*batch, parts, row_parts)
    else:
        *indices, row_part, part = k.tasks(*batch, row_parts, parts)
    top, count = k.share(row_part, row_chunk, rows)
    left, out = k.tensor(a)[indices], sink.open(k)[indices]
    panels.multiply(
        ctx,
        k,
        indices[:varying],
        *k.share(part, chunk, panels.count),
        count,
        lambda row: (left[top + row].base, out[top + row]),
        Depth(k.size(depth)),
    )
