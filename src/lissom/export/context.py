"""The layout of the context, which holds all of an exported model's mutable state: the object has none."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import TypeVar

from lissom.codegen.target import CACHE_LINE
from lissom.compiler.assemble import Assembly
from lissom.compiler.prepare import FrameLayout
from lissom.export.tensors import ports
from lissom.ir import dims
from lissom.ir.dtypes import Array
from lissom.runtime.plan import NativeStage
from lissom.runtime.scheduler import BLOCK_WORDS, SharedState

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
    ARENA_CAPACITY = 10
    # Which of the two copies of the state the next run reads. It writes the other.
    TURN = 11


class Field(enum.IntEnum):
    """The record of an input or output. It starts as the header's tensor struct."""

    NAME = 0
    SHAPE = 1
    BYTES = 2
    DTYPE_AND_RANK = 3
    DATA = 4
    CAPACITY = 5


class ContextLayout:
    """Where things lie, in words from the context's start."""

    def __init__(self, assembly: Assembly, threads: int) -> None:
        self.plan, self.threads = assembly.plan, threads
        self.stage = next((stage for stage in self.plan.stages if isinstance(stage, NativeStage)), None)
        self.inputs = ports("input", self.plan.inputs, self.plan)
        self.outputs = ports("output", assembly.outputs, self.plan)
        self.ports = self.inputs + self.outputs
        self.is_fixed = all(dims.is_static(port.type.shape) for port in self.inputs)
        # With room to start on a cache line, wherever the caller's block lies.
        self.arena_bytes = sum(assembly.arena_bytes) + CACHE_LINE
        self.state_offsets, self.state_bytes = packed(self.plan.state)

        # The context is itself a frame, which the function `measure` fills in with the sizes that callers see.
        self._layout = layout = FrameLayout()
        self._take(max(len(Word) - layout.words, 0))
        self.records = {port: self._take(len(Field)) for port in self.ports}
        # Each shape is followed by the shape as declared.
        self.shapes = {port: self._take(2 * port.type.rank) for port in self.ports}
        self.arena_need = layout.slot_of(self.arena_bytes)
        for port in self.ports:
            layout.compute(self.records[port] + Field.BYTES, port.type.nbytes)
        for port in self.outputs:
            for word, dim in enumerate(port.type.shape, self.shapes[port]):
                layout.compute(word, dim)
        layout.add_prepare(assembly.module, "measure", [])
        self.symbol_words = layout.symbols

        self.message = self._take(MESSAGE_BYTES // 8)
        self.frame = self._take(self.stage.frame_words if self.stage else 0)
        self.state = self._take(2 * self.state_bytes // 8)
        # Waiting threads read the shared state all the time, so it shares no cache line with what the caller writes.
        self.shared = self._take(SharedState.QUEUES + (threads + 1) * BLOCK_WORDS) + BLOCK_WORDS if threads > 1 else 0
        self.words = layout.words

    def _take(self, words: int) -> int:
        self._layout.words += words
        return self._layout.words - words


def packed(arrays: Mapping[Key, Array], start: int = 0) -> tuple[dict[Key, int], int]:
    """The arrays' offsets when each starts a cache line, and where they end."""
    offsets = {}
    for name, array in arrays.items():
        offsets[name], start = start, start + -(-array.nbytes // CACHE_LINE) * CACHE_LINE
    return offsets, start
