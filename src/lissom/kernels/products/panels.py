"""The right-hand side of a product, packed so that a tile reads it front to back."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from lissom.codegen import Index, Pointer, Span, Val
from lissom.codegen.arch.dots import Dot
from lissom.ir import dims
from lissom.ir.dims import Dim, Shape
from lissom.ir.dtypes import F32, U8, Array, DType, is_short_float
from lissom.ir.slabs import slabs
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.halves import narrowest, wide, widened
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.sink import Destination
from lissom.kernels.core.tasks import Axis
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import copy
from lissom.kernels.products import tile
from lissom.kernels.products.tile import Depth, Prefetch, TileShape
from lissom.ops import Window

# Gives a row's address, and what takes its results.
Row = Callable[[Index], tuple[Pointer, Destination]]

# A batch or a sequence is likely to have no more rows than this, and often has one. An image hardly ever does.
FEW_ROWS = 128
# What a tile is chosen for when the number of rows is open.
MANY_ROWS = 1 << 10
# Main memory serves several streams faster than one.
STREAMS = 4
# Up to this many tiles of rows take less time than fetching their weights.
FEW_TILES = 2
# How fast a task reads again what another has read: weights from the last cache, and rows from a nearer one.
SHARED_BYTES_PER_CYCLE, NEAR_BYTES_PER_CYCLE = 16, 64


@dataclass(frozen=True)
class Rows:
    """The left-hand side of a product, as far as it decides how to pack the right-hand side."""

    count: Dim
    dtype: DType
    # The depth comes in runs of neighbours in memory, and those in pixels of `channels`.
    run: Dim
    channels: Dim
    # For exact sums of integers in 32 bits: what to take off each element first.
    zero: int | None = None
    # For a convolution, whose rows are pixels: its window, and the shape [images, *space] of which `count` is one.
    window: Window | None = None
    pixels: Shape = (1,)


class Packed(Protocol):
    """A packed dense matrix: `count` panels of columns, which take `height` rows at a time."""

    @property
    def count(self) -> Dim: ...

    @property
    def height(self) -> int: ...

    @property
    def inputs(self) -> DType:
        """The dtype to convert rows to, if they are copied anyway."""

    def cycles(self, ctx: KernelContext, rows: int) -> float:
        """The time to multiply this many rows by every panel."""

    def task_cycles(self, ctx: KernelContext, rows: int, panels: int) -> float:
        """The time for one task that takes this many rows through some of the panels."""

    def is_large(self, ctx: KernelContext) -> bool:
        """Whether a task had best take many rows, to spread the cost of fetching the weights."""

    def split(self, ctx: KernelContext, rows: Dim, batch: int) -> tuple[Dim, Dim]:
        """The rows and the panels of one task."""

    def multiply(
        self,
        ctx: KernelContext,
        k: Kernel,
        which: Sequence[Index],
        first: Index,
        count: Index,
        rows: Index,
        row: Row,
        depth: Depth,
    ) -> None:
        """Multiply `rows` rows by `count` panels from the `first` on. `which` picks one matrix of a batch."""


@dataclass(frozen=True)
class Panels:
    """A matrix [..., depth, columns] as [..., panel, depth, tile columns]. The last panel is padded with zeros."""

    view: View
    shape: TileShape
    columns: Dim
    # Why the matrix is held dense, if that was a choice.
    reason: str = ""
    # Whether to add code that takes a single row through several panels at once.
    may_be_one_row: bool = False

    @property
    def count(self) -> Dim:
        return self.view.shape[-3]

    @property
    def depth(self) -> Dim:
        return self.view.shape[-2]

    @property
    def height(self) -> int:
        return self.shape.rows

    @property
    def inputs(self) -> DType:
        return wide(self.view.dtype)

    def __str__(self) -> str:
        narrow = f" of {self.view.dtype}" if is_short_float(self.view.dtype) else ""
        return f"{self.shape}{narrow} {self.reason}".rstrip()

    def cycles(self, ctx: KernelContext, rows: int) -> float:
        return self.shape.cycles(rows, ctx.nominal(self.columns)) * (ctx.nominal(self.depth) + 4)

    def is_large(self, ctx: KernelContext) -> bool:
        return self._group(ctx) < ctx.nominal(self.count)

    def task_cycles(self, ctx: KernelContext, rows: int, panels: int) -> float:
        depth, columns = ctx.nominal(self.depth), ctx.nominal(self.columns)
        taken = min(panels * self.shape.columns, columns)
        fetching = taken * self.view.dtype.itemsize / SHARED_BYTES_PER_CYCLE * self.is_large(ctx)
        rereading = rows * F32.itemsize / NEAR_BYTES_PER_CYCLE * (taken < columns)
        return (_overlapped(self.shape.cycles(rows, taken), fetching) + rereading) * (depth + 4)

    def split(self, ctx: KernelContext, rows: Dim, batch: int) -> tuple[Dim, Dim]:
        _, height, panels = ctx.split(
            lambda _, height, panels: self.task_cycles(ctx, height, panels),
            Axis(batch, most=1),
            Axis(rows, self.height, self._most_rows(ctx, rows), may_be_even=True, penalty=row_penalty(ctx, self)),
            Axis(self.count, self._abreast if rows == 1 else 1),
        )
        is_one_row = 1 - dims.minimum(rows // 2, 1)
        return height, panels + -panels % self._abreast * is_one_row

    def multiply(
        self,
        ctx: KernelContext,
        k: Kernel,
        which: Sequence[Index],
        first: Index,
        count: Index,
        rows: Index,
        row: Row,
        depth: Depth,
    ) -> None:
        shape, group = self.shape, self._group(ctx)
        group = min(group, count) if isinstance(count, int) and count > 0 else group
        pitch = shape.columns * self.view.dtype.itemsize
        pace = tile.prefetch_pace(k, pitch, (rows + shape.rows - 1) // shape.rows)
        # Weights come from far away, and only the first tile of rows would wait for them.
        is_cold = self.view.buffer.is_constant and (
            self.is_large(ctx) or ctx.nominal(dims.product(self.view.shape[:-3])) > 1
        )
        if self.may_be_one_row:
            done = self._multiply_one_row(k, which, first, k.select(rows < 2, count, 0), row, depth)
            first, count = first + done, count - done
        if self.may_be_one_row and ctx.is_decoding and self.view.buffer.is_constant and self.is_large(ctx):
            done = k.select(rows <= FEW_TILES * shape.rows, count, 0)
            self._multiply_few_rows(k, which, first, done, rows, row, depth)
            first, count = first + done, count - done
        # Each tile would widen 16-bit weights anew, so for more than two they are widened beforehand.
        has_few_tiles = (isinstance(rows, int) and rows <= 2 * shape.rows) or shape.rows == 1
        widens = is_short_float(self.view.dtype) and self.is_large(ctx) and not has_few_tiles
        for offset in k.loop(count, step=group):
            start = first + offset
            length = group if isinstance(count, int) and count % group == 0 else k.minimum(group, count - offset)
            source = _Widened.of(k, self, which, start, length, group) if widens else self
            for number, indices in tile.row_tiles(k, rows, shape.rows):
                addresses, outs = zip(*map(row, indices), strict=True)
                readable = self._readable(k, addresses, depth)
                for panel, spans in tile.column_panels(k, shape, self.columns, start, start + length):
                    ahead = self.start(k, which, panel + group).of(U8) + number * pace * k.size(self.depth)
                    prefetch = Prefetch(ahead, pace) if is_cold and shape.rows > 1 else None
                    sums = source.sums(k, readable, depth, which, [panel], len(spans), prefetch)
                    tile.store_tile(k, sums, spans, outs)

    def start(self, k: Kernel, which: Sequence[Index], panel: Index) -> Pointer:
        matrix = k.tensor(self.view)[which[len(which) - (self.view.rank - 3) :]].base
        return matrix + panel * k.size(self.depth * self.shape.columns)

    def _readable(self, k: Kernel, rows: Sequence[Pointer], depth: Depth) -> Sequence[Pointer]:
        """The rows of a tile, in the form that `sums` takes."""
        return rows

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
        return tile.multiply(k, rows, depth, first, self.shape.columns, vectors, prefetch, beside)

    @property
    def _abreast(self) -> int:
        """The panels that a single row takes at once, to keep the multiply-add pipes and main memory busy."""
        shape, fewest = self.shape, STREAMS if self.shape.rows == 1 else 1
        return max(math.ceil(shape.pipes * tile.LATENCY / shape.row_sums), fewest) if self.may_be_one_row else 1

    def _multiply_one_row(
        self, k: Kernel, which: Sequence[Index], first: Index, count: Index, row: Row, depth: Depth
    ) -> Index:
        """Multiply one row by several panels at a time. Give how many were done; the tiles take the rest."""
        shape = self.shape
        whole = k.maximum(k.minimum(count, k.size(self.columns // shape.columns) - first), 0)
        done = whole - whole % self._abreast
        for panel in k.loop(first + done, first, self._abreast):
            (address, out), panels = row(0), [panel + i for i in range(self._abreast)]
            (sums,) = self.sums(k, self._readable(k, [address], depth), depth, which, panels, shape.vectors)
            spans = [Span.whole(panel * shape.columns + v * shape.lanes, shape.lanes) for v in range(len(sums))]
            tile.store_tile(k, [sums], spans, [out])
        return done

    def _multiply_few_rows(
        self, k: Kernel, which: Sequence[Index], first: Index, count: Index, rows: Index, row: Row, depth: Depth
    ) -> None:
        """Multiply a panel at a time, and fetch the next one meanwhile. So few rows wait for main memory."""
        shape, pitch = self.shape, self.shape.columns * self.view.dtype.itemsize
        streams = math.gcd(pitch, STREAMS)
        for panel, spans in tile.column_panels(k, shape, self.columns, first, first + count):
            following = self.start(k, which, panel + 1).of(U8)
            prefetch = Prefetch(following, pitch // streams, streams, k.size(self.depth) * (pitch // streams))
            for top in k.loop(rows, step=shape.rows):
                addresses, outs = zip(*(row(k.minimum(top + n, rows - 1)) for n in range(shape.rows)), strict=True)
                sums = self.sums(k, self._readable(k, addresses, depth), depth, which, [panel], len(spans), prefetch)
                tile.store_tile(k, sums, spans, outs)

    def _group(self, ctx: KernelContext) -> int:
        """How many panels a tile of rows passes before the next tile starts: as many as stay in the cache."""
        count, size = (
            ctx.nominal(self.count),
            ctx.nominal(self.depth) * self.shape.columns * wide(self.view.dtype).itemsize,
        )
        if count * size <= ctx.target.l2_bytes // 4:
            return count
        fitting = max(ctx.target.l2_bytes // 8 // size, 1)
        return max(group for group in range(1, fitting + 1) if count % group == 0 or not isinstance(self.count, int))

    def _most_rows(self, ctx: KernelContext, rows: Dim) -> int | None:
        """The rows that stay in the cache while large weights pass."""
        if not self.is_large(ctx):
            return None
        shape, row_bytes = self.shape, ctx.nominal(self.depth) * wide(self.view.dtype).itemsize
        most = max(ctx.target.l2_bytes // 2 // row_bytes // shape.rows, 24) * shape.rows
        if not isinstance(rows, int) or rows <= most:
            return most
        # Equal parts need one variant of the kernel fewer, which is worth a short search.
        wanted = math.ceil(rows / math.ceil(rows / most) / shape.rows) * shape.rows
        even = [size for size in range(math.ceil(0.6 * wanted), int(1.3 * wanted) + 1) if rows % size == 0]
        return min(even, key=lambda size: shape.cycles(size, shape.columns) / size, default=most)


@dataclass(frozen=True, kw_only=True)
class _Widened(Panels):
    """A group of 16-bit panels, from the `first` on, as float32 in a task's scratch."""

    scratch: Pointer
    first: Index

    @classmethod
    def of(cls, k: Kernel, panels: Panels, which: Sequence[Index], first: Index, count: Index, most: int) -> _Widened:
        size = panels.depth * panels.shape.columns
        narrow, scratch = panels.start(k, which, first), k.scratch(F32, most * size)
        for start in k.loop(count * k.size(size), step=panels.shape.columns):
            for v in range(panels.shape.vectors):
                span = Span.whole(start + v * k.lanes, k.lanes)
                scratch.store(span, widened(narrow.load(span)))
        return cls(panels.view, panels.shape, panels.columns, scratch=scratch, first=first)

    def start(self, k: Kernel, which: Sequence[Index], panel: Index) -> Pointer:
        return self.scratch + (panel - self.first) * k.size(self.depth * self.shape.columns)


def dense_cycles(
    ctx: KernelContext, dtype: DType, rows: int, depth: float, columns: int, dot: Dot | None = None
) -> float:
    """The time for a product with constant weights, fetching them included."""
    arithmetic = tile.choose_tile(ctx.target, dtype, rows, columns, dot).cycles(rows, columns)
    # A single row reads several streams at once, which come faster.
    fetching = columns * dtype.itemsize / ctx.weight_bytes_per_cycle / (1.6 if rows == 1 else 1)
    return depth * _overlapped(arithmetic, fetching)


def row_penalty(ctx: KernelContext, panels: Packed) -> float:
    """What it costs that threads share out the rows, and so several of them fetch the same weights."""
    return 1.08 if panels.is_large(ctx) else 1


def _overlapped(arithmetic: float, fetching: float) -> float:
    """The time for both. They overlap, but never quite."""
    return max(arithmetic, fetching) + 0.2 * min(arithmetic, fetching)


def tile_for(ctx: KernelContext, dtype: DType, rows: Dim, columns: Dim, dot: Dot | None = None) -> TileShape:
    """The tile shape for a product. A symbolic number of rows counts as large."""
    most = max(rows, 1) if isinstance(rows, int) else MANY_ROWS
    return tile.choose_tile(ctx.target, dtype, most, ctx.nominal(columns), dot)


def may_be_one_row(ctx: KernelContext, rows: Dim) -> bool:
    return not isinstance(rows, int) and ctx.nominal(rows) <= FEW_ROWS


def pack(ctx: KernelContext, matrix: View, shape: TileShape) -> Panels:
    """Pack a constant now, and anything else in a step of its own."""
    *batch, depth, columns = matrix.shape
    if (constant := matrix.constant) is not None:
        dtype, pieces = narrowest(constant, ctx.target), _panels_of(constant, shape.columns)
        weight = ctx.weights.add(slab.astype(dtype, "C", copy=False) for piece in pieces for slab in slabs(piece))
        packed_shape = (*batch, dims.ceildiv(columns, shape.columns), depth, shape.columns)
        return Panels(View.stored(weight, dtype, packed_shape), shape, columns)
    whole, left = columns // shape.columns, columns % shape.columns
    packed = ctx.temporary(matrix.dtype, (*batch, dims.ceildiv(columns, shape.columns), depth, shape.columns))
    source = matrix.narrow(-1, 0, whole * shape.columns).split_axis(-1, whole, shape.columns).move_axis(-2, -3)
    last = packed.narrow(-3, whole, dims.minimum(left, 1))
    with ctx.rearranging(matrix):
        copy(ctx, source, packed.narrow(-3, 0, whole))
        # Stale memory in the padding could hold denormals, which are slow.
        copy(ctx, View.of(np.zeros((), matrix.dtype)), last)
        copy(ctx, matrix.narrow(-1, whole * shape.columns, left).new_axis(len(batch)), last.narrow(-1, 0, left))
    return Panels(packed, shape, columns)


def pack_for(ctx: KernelContext, matrix: View, rows: Dim) -> Panels:
    """Pack with the tile that suits this many rows."""
    shape, is_single = weights_tile(ctx, wide(matrix.dtype), rows, matrix.size, matrix.shape[-1])
    return replace(pack(ctx, matrix, shape), may_be_one_row=is_single)


def weights_tile(
    ctx: KernelContext, dtype: DType, rows: Dim, size: Dim, columns: Dim, dot: Dot | None = None
) -> tuple[TileShape, bool]:
    """The tile for a matrix of `size` elements, and whether a single row should take several panels at once."""
    if rows != 1 or ctx.nominal(size) * dtype.itemsize <= ctx.target.l2_bytes:
        return tile_for(ctx, dtype, rows, columns, dot), may_be_one_row(ctx, rows)
    # The panels are those of any number of rows, so that a program for one row shares them with a general one.
    return replace(tile.choose_tile(ctx.target, dtype, MANY_ROWS, ctx.nominal(columns), dot), rows=1), True


def packed_array(matrix: Array, width: int) -> Array:
    *batch, depth, columns = matrix.shape
    packed = np.zeros((*batch, -(-columns // width), depth, width), matrix.dtype)
    for panel, start in enumerate(range(0, columns, width)):
        packed[..., panel, :, : columns - start] = matrix[..., start : start + width]
    return packed


def _panels_of(matrices: Array, width: int) -> Iterator[Array]:
    """The pieces of `packed_array`. All but a last, partial panel are views, so no second copy is ever held."""
    depth, columns = matrices.shape[-2:]
    whole = columns // width
    for matrix in (matrices[index] for index in np.ndindex(matrices.shape[:-2])):
        yield matrix[:, : whole * width].reshape(depth, whole, width).swapaxes(0, 1)
        yield packed_array(matrix[:, whole * width :], width)
