"""What each caller of a program needs for itself, and how much of that is kept between calls."""

from __future__ import annotations

import ctypes
import os
from collections import deque
from collections.abc import Callable
from operator import itemgetter
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from lissom.ir.dtypes import Array, DType
from lissom.runtime import memory
from lissom.runtime.plan import Plan, Slot

# Frames kept for the next calls. A burst of callers leaves no more than the cores could use at once.
MOST_IDLE = max(os.cpu_count() or 1, 4)
# Large arenas are dropped once this many calls in a row have each needed less than a quarter of the largest.
MODEST_CALLS = 64
LARGE_ARENA_BYTES = 4 << 20
# An enum's members are slow to look up, and these are needed on every call.
_TENSOR_BYTES, _SCRATCH_BYTES, _MOST_THREADS = int(Slot.TENSOR_BYTES), int(Slot.SCRATCH_BYTES), int(Slot.MOST_THREADS)

Shape: TypeAlias = tuple[int, ...]


class Frame:
    """One caller's frame and arena, and what `prepare` made of the sizes that it last saw."""

    def __init__(self, plan: Plan, threads: int) -> None:
        self._plan, self.words = plan, (ctypes.c_int64 * plan.frame_words)()
        self.address = ctypes.addressof(self.words)
        for pack, slot in plan.pack_slots.items():
            self.words[slot] = memory.address(pack.data)
        # The address of a word that is always 0.
        self.never = self.address + 8 * Slot.ZERO
        self.words[Slot.MOST_THREADS], self.words[Slot.STOP] = threads, self.never
        self.arena = memory.allocate(0)
        self.words[Slot.ARENA] = memory.address(self.arena)
        # The inputs' shapes that the frame is ready for.
        self.shapes: list[Shape] | None = None
        # The tensor, slot, shape and dtype of each result that is allocated before the run.
        self.results: list[tuple[int, int, Shape, DType]] = []
        # What host steps keep for as long as the sizes and the arena stay as they are.
        self.kept: dict[object, Array] = {}

    @property
    def needed_bytes(self) -> int:
        """How much of the arena the latest call has needed."""
        words = self.words
        return int(words[_TENSOR_BYTES] + words[_MOST_THREADS] * words[_SCRATCH_BYTES])

    def symbols(self) -> dict[str, int]:
        return {name: self.words[slot] for name, slot in self._plan.symbol_slots.items()}

    def point(self, tensor: int, array: Array) -> None:
        if (slot := self._plan.tensor_slots.get(tensor)) is not None:
            self.words[slot] = memory.address(array)

    def reserve(self, is_running: bool = False) -> None:
        """Grow the arena to what is needed. In the middle of a call, what it holds moves with it."""
        words, old, nbytes = self.words, self.arena, max(self.needed_bytes, len(self.arena) * 5 // 4)
        # Until the end, so that Ctrl-C cannot leave a frame that seems ready and points into the old arena.
        shapes, self.shapes, words[Slot.ARENA_BYTES] = self.shapes, None, 0
        self.kept.clear()
        if not is_running:
            self.arena = old = old[:0].copy()
        self.arena = memory.allocate(nbytes)
        self.arena[: len(old)] = old
        words[Slot.ARENA], words[Slot.ARENA_BYTES] = memory.address(self.arena), nbytes
        self.shapes = shapes


def shape_reader(slots: tuple[int, ...]) -> Callable[[Any], Shape]:
    """A function that reads a shape from a frame's words."""
    match slots:
        case ():
            return lambda _: ()
        case (slot,):
            return lambda words: (words[slot],)
    return itemgetter(*slots)


class Outliers:
    """Watches the calls to all the programs of a model, and drops large arenas that they have stopped needing."""

    def __init__(self) -> None:
        # A call that needs fewer bytes than this is modest. It is 0 while no arena is large.
        self.modest_bytes = self._modest_calls = 0
        self._holders: WeakValueDictionary[int, deque[Frame]] = WeakValueDictionary()

    def note(self, frame: Frame, idle: deque[Frame]) -> None:
        """Count a call, whose frame has just gone back among the idle ones."""
        if len(frame.arena) > LARGE_ARENA_BYTES:
            self.modest_bytes = max(self.modest_bytes, len(frame.arena) // 4)
            self._holders.setdefault(id(idle), idle)
        is_modest = frame.needed_bytes < self.modest_bytes
        self._modest_calls = self._modest_calls + 1 if is_modest else 0
        if self._modest_calls >= MODEST_CALLS:
            holders, self._holders = self._holders, WeakValueDictionary()
            self.modest_bytes = self._modest_calls = 0
            for reference in holders.valuerefs():
                if holder := reference():
                    holder.clear()
