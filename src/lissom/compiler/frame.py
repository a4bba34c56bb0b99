"""Which word of the frame holds what."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import TypeVar

from lissom.compiler.arena import Arena
from lissom.compiler.schedule import Prepare, Schedule
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.kernels.core.view import Buffer
from lissom.runtime.plan import Slot
from lissom.runtime.weights import Pack, Weight

Key = TypeVar("Key", bound=Hashable)


class Slots(dict[Key, int]):
    """A slot for each key that is asked for."""

    def __init__(self, layout: FrameLayout) -> None:
        self._layout = layout

    def __missing__(self, key: Key) -> int:
        self[key] = self._layout.words
        self._layout.words += 1
        return self[key]


class FrameLayout:
    def __init__(self, schedule: Schedule, arena: Arena) -> None:
        self.schedule, self.arena = schedule, arena
        self.symbols = {name: slot for slot, name in enumerate(schedule.symbols, len(Slot))}
        self.words = len(Slot) + len(self.symbols)
        self.tensors, self.packs = Slots[int](self), Slots[Pack](self)
        self.weights: dict[Weight, None] = {}
        # The sizes that each step works out, by their slots.
        self.computed: dict[Prepare, dict[int, Dim]] = defaultdict(dict)
        # The bytes of scratch that launches need for each thread, by the steps that settle them.
        self.scratch: dict[Prepare, set[Dim]] = defaultdict(set)
        self._sizes = Slots[Dim](self)

    @property
    def can_grow(self) -> bool:
        """Whether any step but the first may need more of the arena."""
        return any(step.places or step in self.scratch for step in self.schedule.prepares[1:])

    def slot_of(self, dim: Dim) -> int:
        if dim == 0:
            return Slot.ZERO
        if name := dims.symbol_name(dim):
            return self.symbols[name]
        if dim not in self._sizes:
            self.computed[self.schedule.settler([dim])][self._sizes[dim]] = dim
        return self._sizes[dim]

    def split(self, dim: Dim) -> tuple[int, int]:
        """A slot and a number that add up to the dimension."""
        number = dims.constant_term(dim)
        return self.slot_of(dim - number), number

    def reserve_scratch(self, nbytes: Dim) -> None:
        self.scratch[self.schedule.settler([nbytes])].add(nbytes)

    def has_work(self, step: Prepare) -> bool:
        return step in self.computed or step in self.scratch

    def address(self, buffer: Buffer) -> tuple[int, Dim]:
        """The slot of an address, and how many bytes beyond it the buffer starts."""
        if buffer.external:
            return self.tensors[self.schedule.number(buffer)], 0
        if buffer.weight:
            self.weights[buffer.weight] = None
            return self.packs[buffer.weight.pack], buffer.weight.offset
        return Slot.ARENA, self.arena.offsets[buffer]
