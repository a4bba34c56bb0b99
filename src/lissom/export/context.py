"""The layout of the context, which holds all of an exported model's mutable state: the object has none."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import TypeVar

from lissom.codegen.target import CACHE_LINE
from lissom.compiler.assemble import Assembly
from lissom.compiler.bounds import Bounds
from lissom.export.tensors import Port, ports
from lissom.ir import dims
from lissom.ir.dtypes import Array
from lissom.runtime.team import BLOCK_WORDS, team_words

Key = TypeVar("Key")

MESSAGE_BYTES = 512
# A size that is not known yet.
OPEN = -1


class Status(enum.IntEnum):
    OK = 0
    UNSUPPORTED_CPU = 1
    BAD_ARGUMENT = 2
    BAD_SHAPE = 3
    BAD_BUFFER = 4
    BAD_DATA = 5
    NO_RESOURCES = 6
    NEEDS_ROOM = 7
    STOPPED = 8


class Word(enum.IntEnum):
    # The header names these as members of its struct.
    ERROR = 0
    OWNED_ARENA = 1
    POOL = 2
    SIGNAL = 3
    YIELD = 4
    THREADS = 5
    # These are the object's own.
    USABLE = 6
    PREPARED = 7
    WEIGHTS = 8
    ARENA = 9
    ARENA_BOUND = 10
    # What no run can do without, and what the caller is told to allocate.
    ARENA_LEAST = 11
    ARENA_WANTED = 12
    STOP = 13
    # Which of the two copies of the state the next run reads. It writes the other.
    TURN = 14


class Field(enum.IntEnum):
    """The record of an input or output. It starts as the header's tensor struct."""

    NAME = 0
    SHAPE = 1
    BYTES = 2
    DTYPE_AND_RANK = 3
    CAPACITY = 4
    DATA = 5
    BOUND = 6


class ContextLayout:
    """Where things lie, in words from the context's start."""

    def __init__(self, assembly: Assembly, threads: int) -> None:
        self.plan, self.threads, self.bounds = assembly.plan, threads, Bounds(assembly.layout)
        self.inputs = ports("input", self.plan.inputs, self.plan)
        self.outputs = ports("output", assembly.outputs, self.plan)
        self.ports = self.inputs + self.outputs
        self.is_fixed = all(dims.is_static(port.type.shape) for port in self.inputs)
        # With room to start on a cache line, wherever the caller's block lies.
        most = self.bounds.arena_bytes(threads)
        is_vast = isinstance(most, int) and most > assembly.module.target.arch.most_bytes - CACHE_LINE
        self.arena_bytes = None if most is None or is_vast else most + CACHE_LINE
        self.least_arena_bytes = assembly.layout.arena.first_region_bytes
        # All that one run leaves for the next: the model's state by name, and its random generators by tensor.
        self.carried: dict[str | int, Array] = {x.tensor: x.initial for x in self.plan.streams}
        self.carried.update(self.plan.state.items())
        self.state_offsets, self.state_bytes = packed(self.carried)

        self.words = len(Word)
        self.records = {port: self._take(len(Field)) for port in self.ports}
        # Each shape is followed by the shape as declared.
        self.shapes = {port: self._take(2 * port.type.rank) for port in self.ports}
        self.message = self._take(MESSAGE_BYTES // 8)
        self.frame = self._take(self.plan.frame_words)
        self.state = self._take(2 * self.state_bytes // 8)
        # Waiting threads read the team's memory all the time, so it shares no cache line with what the caller writes.
        self.team = self._take(BLOCK_WORDS + team_words(threads)) + BLOCK_WORDS if threads > 1 else 0

    def is_from_data(self, port: Port) -> bool:
        """Whether an output's shape is only known during a run."""
        return not dims.symbols(port.type.shape) <= dims.symbols(n for x in self.inputs for n in x.type.shape)

    def _take(self, words: int) -> int:
        self.words += words
        return self.words - words


def packed(arrays: Mapping[Key, Array], start: int = 0) -> tuple[dict[Key, int], int]:
    """The arrays' offsets when each starts a cache line, and where they end."""
    offsets = {}
    for name, array in arrays.items():
        offsets[name], start = start, start + -(-array.nbytes // CACHE_LINE) * CACHE_LINE
    return offsets, start
