"""Packed weights. They live apart from programs, in packs, and are known by their content, so programs share them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
from xxhash import xxh3_128

from lissom.codegen.target import CACHE_LINE
from lissom.ir import dims
from lissom.ir.dtypes import U8, Array
from lissom.ir.mapping import HUGE_PAGE
from lissom.ir.slabs import slabs
from lissom.ir.types import TensorType
from lissom.runtime import memory


@dataclass(eq=False)
class Pack:
    """The tensors that one compilation added, in the order of use, so that prefetching runs on from one to the next."""

    data: Array = field(default_factory=lambda: np.empty(0, U8))
    # The name of the cache's file that `data` maps, if it maps one.
    file: str = ""


@dataclass(frozen=True, eq=False)
class Weight:
    """One packed tensor."""

    digest: str
    pack: Pack
    offset: int
    nbytes: int

    @property
    def data(self) -> Array:
        return self.pack.data[self.offset : self.offset + self.nbytes]

    def as_array(self, kind: TensorType) -> Array:
        return self.data.view(kind.dtype).reshape(dims.static_shape(kind.shape))


class PackWriter:
    """Builds a pack in memory, a tensor at a time. It leaves out each tensor that it has already, or can `find`."""

    def __init__(self, find: Callable[[str], Weight | None] = lambda digest: None) -> None:
        self.pack, self.size, self._find = Pack(), 0, find
        self.added: dict[str, Weight] = {}
        # Bytes pass through blocks of one huge page. A file must be written like that to be mapped in huge pages.
        self._block = memory.allocate(HUGE_PAGE)
        self._full_blocks: list[Array] = []

    def add(self, pieces: Iterable[Array]) -> Weight:
        """Store the tensor whose bytes are those of the pieces, in C order."""
        start, first_block, checksum = self.size, self._block, xxh3_128()
        for slab in (slab for piece in pieces for slab in slabs(piece)):
            checksum.update((data := np.ascontiguousarray(slab).reshape(-1).view(U8)).data)
            self._append(data)
        digest = checksum.hexdigest()
        if known := self.added.get(digest) or self._find(digest):
            if self._block is not first_block:
                self._keep_blocks(start // HUGE_PAGE)
            self.size, self._block = start, first_block
            return known
        self.added[digest] = Weight(digest, self.pack, start, self.size - start)
        self._append(np.zeros(-self.size % CACHE_LINE, U8))
        return self.added[digest]

    def seal(self) -> None:
        """Give the pack its data. No tensor can be added afterwards."""
        blocks = [self._block[: self.size % HUGE_PAGE], *reversed(self._full_blocks)]
        self._full_blocks.clear()
        self.pack.data = memory.allocate(self.size)
        # Each block is freed as soon as it is moved.
        for start in range(0, self.size, HUGE_PAGE):
            self.pack.data[start : start + HUGE_PAGE] = blocks.pop()

    def _append(self, data: Array) -> None:
        while data.size:
            at = self.size % HUGE_PAGE
            count = min(data.size, HUGE_PAGE - at)
            self._block[at : at + count], data = data[:count], data[count:]
            self.size += count
            if at + count == HUGE_PAGE:
                self._put_block(self._block)
                self._block = memory.allocate(HUGE_PAGE)

    def _put_block(self, block: Array) -> None:
        self._full_blocks.append(block)

    def _keep_blocks(self, count: int) -> None:
        del self._full_blocks[count:]
