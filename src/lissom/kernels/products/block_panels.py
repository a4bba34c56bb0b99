"""Weights of four or eight bits in blocks, packed for integer dot products and for streaming from main memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lissom.codegen import Index, Pointer, Val
from lissom.codegen.target import CACHE_LINE
from lissom.graph.weights import narrowest_float
from lissom.ir import dims
from lissom.ir.dtypes import I16, I32, U8, U32, Array, DType
from lissom.kernels.core import halves
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.halves import affordable
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.view import View
from lissom.ops.quantize import integer_range

# How far ahead each stream is prefetched.
PREFETCHED_BYTES = 1024
# A long block is prefetched in pieces of this many words of each column.
PIECE_WORDS = 4
# Weights are packed this many at a time, which stay in the cache.
PACKED_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class BlockPanels:
    """Weights as one stream of bytes, [panel, block, byte]. A block holds its words, its scales and its zero points.

    A word has four bytes of one column. With four bits, their low halves are neighbours in depth, and their high halves
    the next four.
    """

    view: View
    width: int
    bits: int
    block: int
    scales: DType
    # The zero point, if all blocks have the same. Then it is not stored.
    zero: int | None

    @property
    def words(self) -> int:
        """The words of one column in a block."""
        return self.block * self.bits // 32

    @classmethod
    def pack(cls, ctx: KernelContext, block: int, weights: Array, scale: Array, zero: Array) -> BlockPanels:
        """Weights are stored without a sign, except bytes that the target's dot product reads as signed."""
        (depth, columns), (low, high) = weights.shape, integer_range(weights.dtype)
        bits, blocks, width = (high - low).bit_length(), -(-depth // block), min(4 * ctx.target.lanes, 32)
        narrow = affordable(narrowest_float(scale), ctx.target)
        zero = (zero.astype(I16) - low).astype(U8)
        shared = int(zero.flat[0]) if zero.min() == zero.max() else None
        parameters = [scale.astype(narrow)] + [zero] * (shared is None)
        flipped = -low ^ (ctx.target.arch.block_dot.bias if bits == 8 else 0)

        def panels(matrix: Array, length: int) -> Array:
            """[depth, columns] as [panel, column, depth], padded with zeros."""
            padded = np.zeros((-(-matrix.shape[1] // width) * width, length), matrix.dtype)
            padded[: matrix.shape[1], : len(matrix)] = matrix.T
            return padded.reshape(-1, width, length)

        def pieces() -> Iterator[Array]:
            each = max(PACKED_AT_ONCE // depth // width, 1) * width
            for part in (slice(start, start + each) for start in range(0, columns, each)):
                stored = (panels(weights[:, part].view(U8), blocks * block) & (high - low) ^ flipped).view(U32)
                words = stored[..., 0::2] | stored[..., 1::2] << 4 if bits == 4 else stored
                fields = [words, *(panels(np.broadcast_to(x, (blocks, columns))[:, part], blocks) for x in parameters)]
                by_block = (np.ascontiguousarray(x.swapaxes(1, 2)).reshape(len(x), blocks, -1) for x in fields)
                yield np.concatenate([x.view(U8) for x in by_block], -1)

        size = width * (block * bits // 8 + sum(x.itemsize for x in parameters))
        view = View.stored(ctx.weights.add(pieces()), U8, (-(-columns // width), blocks, size))
        return cls(view, width, bits, block, narrow, shared)

    def stream(self, k: Kernel, first: Index, count: Index) -> Iterator[Block]:
        """A loop over the depth of `count` panels, which take turns at each block."""
        _, blocks, size = dims.static_shape(self.view.shape)
        start, pitch = k.tensor(self.view)[first].base, blocks * size
        ahead = min(-(-PREFETCHED_BYTES // size), blocks) * size
        for number, down in k.strided_loop(blocks, 0, 1, (1, size)):
            # From its end, a stream runs on into the next group of panels, or into the next layer.
            later = start + down + k.select(down + ahead < pitch, ahead, (count - 1) * pitch + ahead)
            for panel, across in k.strided_loop(count, 0, 1, (1, pitch)):
                yield Block(self, number, panel, count, start + down + across, later)

    def __str__(self) -> str:
        return f"{self.bits}-bit weights in blocks of {self.block}"


@dataclass(frozen=True, eq=False)
class Block:
    """One block of one of the `count` panels that take turns, inside a kernel. Reading it prefetches a later one."""

    panels: BlockPanels
    number: Index
    panel: Index
    count: Index
    start: Pointer
    # The first panel's block that is due for prefetching.
    later: Pointer

    def word(self, first: Index, word: int, vector: int, prefetches: bool) -> Val:
        """A vector of columns' word number `first + word`, where `first` starts a piece."""
        k, width = self.start.k, self.panels.width
        piece, within = divmod(word * width + vector * k.lanes, PIECE_WORDS * width)
        if prefetches and within * I32.itemsize % CACHE_LINE == 0:
            (self._later_piece(first // PIECE_WORDS + piece) + within).prefetch(into_l1=True)
        return self.start.of(I32).vector((first + word) * width + vector * k.lanes, k.lanes)

    def parameters(self) -> tuple[list[Val], list[Val]]:
        """The scales of each vector of columns, and their zero points if those are stored."""
        panels, lanes = self.panels, self.start.k.lanes
        offset, starts = panels.words * panels.width * I32.itemsize, range(0, panels.width, lanes)
        for line in range(offset, dims.static(panels.view.shape[2]), CACHE_LINE):
            (self._later(self.panel) + line).prefetch(into_l1=True)
        scales = (self.start + offset).of(panels.scales)
        zeros = [(scales + panels.width).of(U8).vector(at, lanes) for at in starts] if panels.zero is None else []
        return [halves.widened(scales.vector(at, lanes)) for at in starts], zeros

    def _later(self, panel: Index) -> Pointer:
        return self.later + panel * dims.static(dims.product(self.panels.view.shape[1:]))

    def _later_piece(self, piece: Index) -> Pointer:
        """What to prefetch while reading this piece. With long blocks, one stream would be the only busy one."""
        panel, pieces = self.panel, self.panels.words // PIECE_WORDS
        if pieces > 2:
            turn = panel * pieces + piece
            piece, panel = turn // self.count, turn % self.count
        return self._later(panel).of(I32) + piece * PIECE_WORDS * self.panels.width
