"""The keys and values of a stream's tokens."""

from __future__ import annotations

import mmap
from collections.abc import Mapping, Sequence
from operator import add
from typing import NamedTuple

import numpy as np

from lissom import system
from lissom.ir.dtypes import Array, DType
from lissom.runtime.bound import BoundCall

# The address space that a cache takes at the start, unless its context needs less. Only the pages that are written
# take memory.
RESERVED_BYTES = 1 << (28 if system.CHARGES_FOR_UNTOUCHED_PAGES else 32)
_ALIGNMENT = 64


class Entry(NamedTuple):
    """What one token adds to one of a cache's tensors."""

    dtype: DType
    heads: int
    size: int

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * self.heads * self.size


class KeyValueCache:
    """Buffers of shape [batch, heads, capacity, size]. Row `i` uses `lengths[i]` columns, from `starts[i]` on.

    Calls write only beyond those columns, so one that fails has changed nothing.
    """

    def __init__(self, entries: Mapping[str, Entry], batch: int, context: int | None, at_least: int = 1) -> None:
        self._entries, self._context = entries, context
        roomy = RESERVED_BYTES // max(batch * sum(entry.nbytes for entry in entries.values()), 1)
        try:
            self._allocate(batch, max(min(roomy, context or roomy), at_least))
        except MemoryError:
            # The process's address space is limited.
            self._allocate(batch, at_least)
        self.starts, self.lengths = [0] * batch, [0] * batch
        # The call that extends all rows, once there has been one.
        self.bound: BoundCall | None = None

    @property
    def ends(self) -> list[int]:
        return list(map(add, self.starts, self.lengths))

    def with_room(self, columns: int) -> KeyValueCache:
        """This cache, or a copy of twice the size if it has outgrown its address space."""
        return self if columns <= self.capacity else self.copy(range(len(self.starts)), self.starts, 2 * columns)

    def with_starts(self, starts: list[int]) -> KeyValueCache:
        return self if starts == self.starts else self.copy(range(len(starts)), starts)

    def copy(self, rows: Sequence[int], starts: Sequence[int], at_least: int = 1) -> KeyValueCache:
        """A new cache of these rows, each moved to its start."""
        lengths = [self.lengths[row] for row in rows]
        new = KeyValueCache(self._entries, len(rows), self._context, max(at_least, max(starts) + max(lengths)))
        new.starts, new.lengths = list(starts), lengths
        for name, buffer in self.buffers.items():
            for target, row, start, length in zip(new.buffers[name], rows, starts, lengths, strict=True):
                target[:, start : start + length] = buffer[row, :, self.starts[row] :][:, :length]
        return new

    def _allocate(self, batch: int, capacity: int) -> None:
        # With an odd capacity, the heads' newest entries do not all fall into one set of the processor's cache.
        self.capacity = capacity = capacity | 1
        sizes = [-(-batch * capacity * x.nbytes // _ALIGNMENT) * _ALIGNMENT for x in self._entries.values()]
        block, offset = _reserve(sum(sizes)), 0
        self.buffers: dict[str, Array] = {}
        for (name, entry), size in zip(self._entries.items(), sizes, strict=True):
            self.buffers[name] = np.ndarray((batch, entry.heads, capacity, entry.size), entry.dtype, block, offset)
            offset += size


def _reserve(nbytes: int) -> mmap.mmap:
    """Zeroed address space, in small pages: huge ones would give each head of a short cache 2 MB."""
    try:
        return system.reserve(max(nbytes, 1))
    except (OSError, OverflowError):
        raise MemoryError(f"cannot allocate {nbytes} bytes for a key-value cache") from None
