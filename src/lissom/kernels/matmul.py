"""Matrix products."""

from __future__ import annotations

import math
from dataclasses import replace

from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.kernels.panels import Panels, pack, panel_chunk
from lissom.kernels.pointwise import dense_rows
from lissom.kernels.sink import Sink
from lissom.kernels.site import Site
from lissom.kernels.tile import Depth, choose_tile
from lissom.kernels.view import View
from lissom.ops import MatMul


def matmul(site: Site, op: MatMul, sink: Sink, a: View, b: View, name: str = "matmul") -> None:
    *leading, columns = sink.shape
    depth, batch_rank = a.shape[-1], len(leading) - 1
    a = dense_rows(site, a).expand((*leading, depth))
    # Batch axes over which the right-hand side repeats are only more rows.
    matrices = b.expand((*leading[:-1], *b.shape[-2:]))
    varying = max((axis + 1 for axis in range(batch_rank) if matrices.strides[axis] != 0), default=0)
    sink, (a,) = sink.collapse(a, start=varying, stop=len(leading))
    *batch, rows, _ = sink.shape

    shape = choose_tile(
        site.target, a.dtype, site.nominal(rows) if isinstance(rows, int) else 1 << 10, site.nominal(columns)
    )
    panels = pack(site, b, shape)
    packed = panels.view.expand((*leading[:-1], *panels.view.shape[-3:]))
    packed = replace(packed, shape=packed.shape[:varying], strides=packed.strides[:varying])
    row_chunk = _row_chunk(site, panels, rows, site.nominal(dims.product(batch)))
    row_tasks = dims.ceildiv(rows, row_chunk)
    cycles = shape.cycles(min(site.nominal(row_chunk), site.nominal(rows)), shape.columns) * site.nominal(depth)
    chunk = panel_chunk(site, panels, cycles, [site.nominal(count) for count in (*batch, row_tasks)])

    detail = f"{dims.show((*batch, rows, depth))} x {dims.show((depth, columns))} {shape}"
    with site.kernel(name, sink.describe(detail), 2 * sink.out.size * depth) as k:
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
