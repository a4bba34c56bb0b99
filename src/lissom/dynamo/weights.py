"""Keeping compiled models in step with the weights that they were compiled from.

PyTorch's version counters miss writes through `.data`, NumPy and raw pointers, and inference tensors have none. So
each call takes a checksum of the weights' memory, which is the only witness of every write.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from xxhash import xxh3_64_intdigest

from lissom.dynamo.tensors import memory_of
from lissom.model import Model

# Once this many models have gone stale, weights must stay the same for some calls to be compiled again.
FREE_COMPILATIONS, STEADY_CALLS = 3, 16
# Less than this is summed sooner than a thread starts.
_THREAD_BYTES = 8 << 20


class Checksum:
    """Sums the memory of some tensors. It must only be called while they are there."""

    def __init__(self, tensors: Sequence[Any], threads: int) -> None:
        blocks = [memoryview(memory_of(tensor)) for tensor in tensors]
        count = max(min(threads, sum(map(len, blocks)) // _THREAD_BYTES), 1)
        self._shares: list[list[memoryview]] = [[] for _ in range(count)]
        parts = [x[start : start + _THREAD_BYTES] for x in blocks for start in range(0, len(x), _THREAD_BYTES)]
        for index, part in enumerate(sorted(parts, key=len)):
            self._shares[index % count].append(part)

    def __call__(self) -> list[list[int]]:
        own, *others = self._shares
        if not others:
            return [_sums(own)]
        # A pool that outlived the call would not survive a fork.
        with ThreadPoolExecutor(len(others)) as pool:
            theirs = pool.map(_sums, others)
            return [_sums(own), *theirs]


def _sums(blocks: Sequence[memoryview]) -> list[int]:
    return [*map(xxh3_64_intdigest, blocks)]


@dataclass
class _Entry:
    checksum: Checksum
    # They drop the entry when a weight is freed.
    watchers: list[weakref.ref[Any]]
    sums: object = None
    # How many calls in a row have had these sums.
    calls: int = 0
    model: Model | None = None


@dataclass
class Models:
    """A graph's model for each living set of weights. Instances of one class, such as layers, share a graph."""

    compile: Callable[[Sequence[Any]], Model]
    threads: int
    # By the weights' addresses. Dynamo has checked their shapes, strides and dtypes.
    _entries: dict[tuple[int, ...], _Entry] = field(default_factory=dict)
    _stale: int = 0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def current(self, weights: Sequence[Any]) -> Model | None:
        """The model for the weights as they are now, or None while they change too often to be compiled."""
        key = tuple([x.data_ptr() for x in weights])
        if not (entry := self._entries.get(key)):
            watchers = [weakref.ref(x.untyped_storage(), lambda _: self._drop(key)) for x in weights]
            entry = self._entries.setdefault(key, _Entry(Checksum(weights, self.threads), watchers))
        sums = entry.checksum()
        with self._lock:
            if sums != entry.sums:
                self._stale += entry.model is not None
                entry.sums, entry.calls, entry.model = sums, 0, None
            entry.calls += 1
            if entry.model is None and (self._stale <= FREE_COMPILATIONS or entry.calls >= STEADY_CALLS):
                entry.model = self.compile(weights)
            return entry.model

    def _drop(self, key: tuple[int, ...]) -> None:
        if (entry := self._entries.pop(key, None)) and entry.model:
            self._stale += 1
