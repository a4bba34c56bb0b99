"""Squared distances between rows and columns: a matrix product whose step is (x - w)^2."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.codegen import Index, Pointer, Val
from lissom.codegen.arch.dots import Dot
from lissom.ir.dtypes import DType
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import dense_rows
from lissom.kernels.products import tile
from lissom.kernels.products.matmul import multiply_packed
from lissom.kernels.products.panels import Panels, may_be_one_row, pack, packed_array, tile_for
from lissom.kernels.products.tile import Depth, Prefetch
from lissom.ops import SquaredDistances


class Points(Panels):
    """Panels with a point in each column."""

    def sums(
        self,
        k: Kernel,
        rows: Sequence[Pointer],
        depth: Depth,
        which: Sequence[Index],
        panels: Sequence[Index],
        vectors: int,
        prefetch: Prefetch | None = None,
    ) -> list[list[Val]]:
        first, *beside = (self.start(k, which, panel) for panel in panels)
        return tile.multiply(k, rows, depth, first, self.shape.columns, vectors, prefetch, beside, _step(first.dtype))


def squared_distances(ctx: KernelContext, op: SquaredDistances, sink: Sink, a: View, b: View) -> None:
    (rows, columns), depth = sink.shape, b.shape[0]
    shape = tile_for(ctx, a.dtype, rows, columns, _step(a.dtype))
    # `pack` might narrow a constant, which only products widen again.
    packed = pack(ctx, b, shape).view if b.constant is None else View.of(packed_array(b.constant, shape.columns))
    points = Points(packed, shape, columns, may_be_one_row=may_be_one_row(ctx, rows))
    a = dense_rows(ctx, a).expand((rows, depth))
    multiply_packed(ctx, "distances", sink, a, points, 3 * sink.out.size * depth, varying=0)


def _step(dtype: DType) -> Dot:
    def add(total: Val, x: Sequence[Val], w: Sequence[Val]) -> Val:
        difference = x[0] - w[0]
        return total.k.fma(difference, difference, total)

    return Dot("", add, dtype, dtype, dtype, cost=1.5, temporaries=1)
