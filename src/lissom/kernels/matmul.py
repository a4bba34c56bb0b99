"""Matrix products."""

from __future__ import annotations

import math

from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.kernels.panels import Panels, pack, panel_chunk, tile_for
from lissom.kernels.pointwise import dense_rows
from lissom.kernels.sink import Sink
from lissom.kernels.site import Site
from lissom.kernels.tile import Depth
from lissom.kernels.view import View
from lissom.ops import MatMul


def matmul(site: Site, op: MatMul, sink: Sink, a: View, b: View, name: str = "matmul") -> None:
    # Batch axes over which the right-hand side repeats are only more rows.
    matrices = b.expand((*sink.shape[:-2], *b.shape[-2:]))
    varying = max((axis + 1 for axis in range(matrices.rank - 2) if matrices.strides[axis] != 0), default=0)
    a = dense_rows(site, a).expand((*sink.shape[:-1], a.shape[-1]))
    sink, (a,) = sink.collapse(a, start=varying, stop=a.rank - 1)
    for _ in range(matrices.rank - 2 - varying):
        b = b.drop_axis(-3) if b.rank > 2 else b
    panels = pack(site, b, tile_for(site, a.dtype, *sink.shape[-2:]))
    multiply_packed(site, name, sink, a, panels, 2 * sink.out.size * a.shape[-1], varying)


def multiply_packed(site: Site, name: str, sink: Sink, a: View, panels: Panels, flops: Dim, varying: int) -> None:
    """Multiply [*batch, rows, depth] by packed matrices, of which there is one for each of the first `varying` axes."""
    *batch, rows, columns = sink.shape
    shape, depth = panels.shape, panels.depth
    packed = panels.view.expand((*batch[:varying], *panels.view.shape[-3:]))
    row_chunk = _row_chunk(site, panels, rows, site.nominal(dims.product(batch)))
    row_tasks = dims.ceildiv(rows, row_chunk)
    cycles = shape.cycles(min(site.nominal(row_chunk), site.nominal(rows)), shape.columns) * site.nominal(depth)
    chunk = panel_chunk(site, panels, cycles, [site.nominal(count) for count in (*batch, row_tasks)])

    detail = f"{dims.show((*batch, rows, depth))} x {dims.show((depth, columns))} {shape}"
    with site.kernel(name, sink.describe(detail), flops) as k:
        *indices, row_part, panel_part = k.tasks(*batch, row_tasks, dims.ceildiv(panels.count, chunk))
        top, count = k.share(row_part, row_chunk, rows)
        left, out = k.tensor(a)[indices], sink.open(k)[indices]
        panels.multiply(
            site,
            k,
            k.tensor(packed)[indices[:varying]].base,
            *k.share(panel_part, chunk, panels.count),
            count,
            lambda row: (left[top + row].base, out[top + row].store),
            Depth(k.size(depth)),
        )


def _row_chunk(site: Site, panels: Panels, rows: Dim, batch: int) -> Dim:
    """The rows of one task: few enough to stay in the cache while the weights pass, and to keep threads busy."""
    shape, depth = panels.shape, site.nominal(panels.depth)
    tiles = dims.ceildiv(rows, shape.rows)
    tile_cycles = shape.cycles(shape.rows, site.nominal(panels.columns)) * (depth + 4)
    if panels.group(site) == site.nominal(panels.count):
        chunk = site.chunk(tiles, tile_cycles, batch)
    else:
        cached = max(site.target.l2_bytes // 2 // (depth * shape.rows * panels.view.dtype.itemsize), 24)
        chunk = dims.ceildiv(tiles, dims.maximum(dims.ceildiv(tiles, cached), 1))
    if not isinstance(rows, int):
        return dims.maximum(chunk, 1) * shape.rows
    # Equal parts need one variant of the kernel fewer.
    wanted = dims.static(chunk) * shape.rows
    even = (
        [size for size in range(math.ceil(0.6 * wanted), int(1.3 * wanted) + 1) if rows % size == 0]
        if wanted < rows
        else []
    )
    return min(even, key=lambda size: shape.cycles(size, shape.columns) / size, default=wanted)
