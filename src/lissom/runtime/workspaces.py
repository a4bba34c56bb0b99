"""What each caller of a program needs for itself, and how much of that is kept between calls."""

from __future__ import annotations

import ctypes
import os
from collections import deque
from collections.abc import Mapping
from weakref import WeakValueDictionary

from lissom.ir.dtypes import DType
from lissom.runtime import memory
from lissom.runtime.plan import NativeStage, Plan
from lissom.runtime.weights import Pack

# Workspaces kept for the next calls. A burst of callers leaves no more than the cores could use at once.
MOST_IDLE = max(os.cpu_count() or 1, 4)
# Large arenas are dropped once this many calls in a row have each needed less than a quarter of the largest.
MODEST_CALLS = 64
LARGE_ARENA_BYTES = 4 << 20


class Frame:
    """A stage's frame, and what `prepare` made of the sizes that it last saw."""

    def __init__(self, words: int, pack_slots: Mapping[Pack, int]) -> None:
        self.words = (ctypes.c_int64 * words)()
        for pack, slot in pack_slots.items():
            self.words[slot] = memory.address(pack.data)
        self.address = ctypes.addressof(self.words)
        self.sizes: dict[str, int] | None = None
        self.arena_bytes = 0
        self.results: list[tuple[int, int, tuple[int, ...], DType]] = []


class Workspace:
    def __init__(self, plan: Plan) -> None:
        self.stages = [
            (stage, Frame(stage.frame_words, stage.pack_slots) if isinstance(stage, NativeStage) else Frame(0, {}))
            for stage in plan.stages
        ]
        self.arena = memory.allocate(0)

    def reserve(self, nbytes: int) -> None:
        if nbytes > len(self.arena):
            # In this order, so that Ctrl-C cannot leave a frame that points into the old arena.
            for _, frame in self.stages:
                frame.sizes = None
            self.arena = memory.allocate(max(nbytes, len(self.arena) * 5 // 4))


class Outliers:
    """Watches the calls to all the programs of a model, and drops large arenas that they have stopped needing."""

    def __init__(self) -> None:
        # A call that needs fewer bytes than this is modest. It is 0 while no arena is large.
        self.modest_bytes = self._modest_calls = 0
        self._holders: WeakValueDictionary[int, deque[Workspace]] = WeakValueDictionary()

    def note(self, workspace: Workspace, idle: deque[Workspace]) -> None:
        """Count a call, whose workspace has just gone back among the idle ones."""
        if len(workspace.arena) > LARGE_ARENA_BYTES:
            self.modest_bytes = max(self.modest_bytes, len(workspace.arena) // 4)
            self._holders.setdefault(id(idle), idle)
        is_modest = all(frame.arena_bytes < self.modest_bytes for _, frame in workspace.stages)
        self._modest_calls = self._modest_calls + 1 if is_modest else 0
        if self._modest_calls >= MODEST_CALLS:
            holders, self._holders = self._holders, WeakValueDictionary()
            self.modest_bytes = self._modest_calls = 0
            for reference in holders.valuerefs():
                if holder := reference():
                    holder.clear()
