"""A small map that threads share, in which the entry used longest ago makes room for a new one."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Generic, TypeVar

from lissom.runtime import forks

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Recent(Generic[K, V]):
    def __init__(self, capacity: int) -> None:
        self._capacity, self._lock = capacity, forks.lock()
        self._entries: dict[K, V] = {}

    def get(self, key: K) -> V | None:
        with self._lock:
            if (value := self._entries.pop(key, None)) is not None:
                self._entries[key] = value
            return value

    def put(self, key: K, value: V) -> None:
        with self._lock:
            self._entries[key] = value
            if len(self._entries) > self._capacity:
                del self._entries[next(iter(self._entries))]

    def snapshot(self) -> dict[K, V]:
        with self._lock:
            return dict(self._entries)
