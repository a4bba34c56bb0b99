"""The right-hand side of a product, packed so that a tile reads it front to back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lissom.codegen import Index, Pointer, Span, Val
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import U8, Array, DType
from lissom.kernels import tile
from lissom.kernels.kernel import Kernel
from lissom.kernels.pointwise import copy
from lissom.kernels.site import Site
from lissom.kernels.tile import Depth, Prefetch, TileShape
from lissom.kernels.view import View

# Gives a row's address, and what takes its results.
Row = Callable[[Index], tuple[Pointer, Callable[[Span, Val], None]]]


@dataclass(frozen=True)
class Panels:
    """A matrix [..., depth, columns] as [..., panel, depth, tile columns]. The last panel is padded with zeros."""

    view: View
    shape: TileShape
    columns: Dim

    @property
    def count(self) -> Dim:
        return self.view.shape[-3]

    @property
    def depth(self) -> Dim:
        return self.view.shape[-2]

    def panel_bytes(self, site: Site) -> int:
        return site.nominal(self.depth) * self.shape.columns * self.view.dtype.itemsize

    def group(self, site: Site) -> int:
        """How many panels a tile of rows passes before the next tile starts: as many as stay in the cache."""
        count, size = site.nominal(self.count), self.panel_bytes(site)
        if count * size <= site.target.l2_bytes // 4:
            return count
        fitting = max(site.target.l2_bytes // 8 // size, 1)
        return max(group for group in range(1, fitting + 1) if count % group == 0 or not isinstance(self.count, int))

    def multiply(
        self, site: Site, k: Kernel, packed: Pointer, first: Index, count: Index, rows: Index, row: Row, depth: Depth
    ) -> None:
        """Multiply `rows` rows by `count` panels, from the `first` on, of the matrix at `packed`."""
        shape, group = self.shape, self.group(site)
        size, pitch = k.size(self.depth * shape.columns), shape.columns * packed.dtype.itemsize
        pace = tile.prefetch_pace(k, pitch, (rows + shape.rows - 1) // shape.rows)
        # Weights come from far away, and only the first tile of rows would wait for them.
        is_cold = self.view.buffer.data is not None and (group < site.nominal(self.count) or self.view.rank > 3)
        for offset in k.loop(count, step=group):
            start = first + offset
            length = group if isinstance(count, int) and count % group == 0 else k.minimum(group, count - offset)
            for number, indices in tile.row_tiles(k, rows, shape.rows):
                addresses, stores = zip(*map(row, indices), strict=True)
                for panel, spans in tile.column_panels(k, shape, self.columns, start, start + length):
                    ahead = (packed + (panel + group) * size).of(U8) + number * pace * k.size(self.depth)
                    prefetch = Prefetch(ahead, pace) if is_cold and shape.rows > 1 else None
                    sums = tile.multiply(
                        k, addresses, depth, packed + panel * size, shape.columns, len(spans), prefetch
                    )
                    tile.store_tile(k, sums, spans, stores)


def tile_for(site: Site, dtype: DType, rows: Dim, columns: Dim) -> TileShape:
    """A symbolic number of rows may be large, however small it is likely to be."""
    return tile.choose_tile(
        site.target, dtype, max(rows, 1) if isinstance(rows, int) else 1 << 10, site.nominal(columns)
    )


def pack(site: Site, matrix: View, shape: TileShape) -> Panels:
    """Pack a constant now, and anything else in a step of its own."""
    *batch, depth, columns = matrix.shape
    if (constant := matrix.constant) is not None:
        return Panels(View.of(packed_array(constant, shape.columns)), shape, columns)
    whole, left = columns // shape.columns, columns % shape.columns
    packed = site.temporary(matrix.dtype, (*batch, dims.ceildiv(columns, shape.columns), depth, shape.columns))
    source = matrix.narrow(-1, 0, whole * shape.columns).split_axis(-1, whole, shape.columns).move_axis(-2, -3)
    copy(site, source, packed.narrow(-3, 0, whole))
    last = packed.narrow(-3, whole, dims.minimum(left, 1))
    # Stale memory in the padding could hold denormals, which are slow.
    copy(site, View.of(np.zeros((), matrix.dtype)), last)
    copy(site, matrix.narrow(-1, whole * shape.columns, left).new_axis(len(batch)), last.narrow(-1, 0, left))
    return Panels(packed, shape, columns)


def packed_array(matrix: Array, width: int) -> Array:
    *batch, depth, columns = matrix.shape
    packed = np.zeros((*batch, -(-columns // width), depth, width), matrix.dtype)
    for panel, start in enumerate(range(0, columns, width)):
        packed[..., panel, :, : columns - start] = matrix[..., start : start + width]
    return packed


def panel_chunk(site: Site, panels: Panels, cycles: float, among: Sequence[int]) -> Dim:
    """How many panels one task should take, when each costs `cycles` and other axes already give `among` tasks."""
    group = panels.group(site)
    others = int(np.prod(among))
    if group == site.nominal(panels.count):
        return site.chunk(panels.count, cycles, others) if others < site.threads else dims.maximum(panels.count, 1)
    return group * site.chunk(dims.ceildiv(panels.count, group), group * cycles, others)
