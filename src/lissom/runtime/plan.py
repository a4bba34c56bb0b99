"""A compiled program as data: what the compiler hands to the runtime."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lissom.ir.dims import Dim
from lissom.ir.dtypes import Array, DType
from lissom.ir.guards import Relation
from lissom.ir.types import TensorType
from lissom.runtime.weights import Pack, Weight

if TYPE_CHECKING:
    from lissom.ops import Op
    from lissom.ops.keys import Keys


class Slot(enum.IntEnum):
    """The first words of a frame: the array of addresses and sizes through which a native call is told everything."""

    # A `Status`. A kernel or guard that fails leaves the two numbers of its complaint after it.
    STATUS = 0
    LEFT = 1
    RIGHT = 2
    ZERO = 3
    ARENA = 4
    # The most that the call has needed so far. The arena holds the tensors, and then the scratch of each thread.
    TENSOR_BYTES = 5
    SCRATCH_BYTES = 6
    # The arithmetic of the call, where a batch could be split.
    FLOPS = 7
    # What `run` is to do, and with whom. Every further argument of a foreign call would cost Python its time.
    NEXT_STEP = 8
    TEAM = 9
    THREADS = 10
    # The arena's size, and the most threads that it must have scratch for.
    ARENA_BYTES = 11
    MOST_THREADS = 12
    # The address of a word that stops the call unless it is 0.
    STOP = 13
    # `run` returns once the processor's clock has advanced this far: with 1 after each step, and with 0 never.
    TICKS = 14
    # The number of the check that failed, or -1.
    CHECK = 15
    # 1 if any step may have several tasks, at the call's sizes. Other calls leave the workers asleep.
    IS_PARALLEL = 16


class Status(enum.IntEnum):
    """Why `run` returned. After any status from PAUSED on, it can go on from `Slot.NEXT_STEP`."""

    DONE = 0
    # The step before `Slot.NEXT_STEP` met data that it cannot take.
    FAILED = 1
    GUARD = 2
    OVERFLOW = 3
    # The step before `Slot.NEXT_STEP` is one of the plan's pauses.
    PAUSED = 4
    ARENA_FULL = 5
    # The time is up, or the call is to stop.
    POLLED = 6
    # Only seen within `run`: a step has set `Slot.NEXT_STEP`.
    JUMPED = 7


@dataclass(frozen=True)
class Step:
    kernel: str
    detail: str
    nodes: tuple[str, ...]
    native: bool
    flops: Dim = 0
    nbytes: Dim = 0
    complaint: str = ""
    # How many weights it multiplies by, and how many of those are zero.
    weights: int = 0
    zeros: int = 0
    # The part of the arena that is in use meanwhile.
    live_bytes: Dim = 0
    # The step that it may jump to.
    target: int | None = None
    # How many tasks threads can share out.
    tasks: Dim = 1
    # The strings whose code the complaint's number is.
    vocabulary: Keys | None = None
    # The steps whose results it reads.
    sources: tuple[int, ...] = ()


@dataclass(frozen=True)
class Check:
    relation: Relation
    origin: str
    complaint: str


@dataclass(frozen=True)
class Result:
    """An array that the caller allocates and kernels fill."""

    tensor: int
    dtype: DType
    shape_slots: tuple[int, ...]
    bytes_slot: int


@dataclass(frozen=True)
class Operand:
    """A dense array that starts some bytes into a tensor, or into the arena if there is no tensor."""

    tensor: int | None
    dtype: DType
    offset_slot: int
    shape_slots: tuple[int, ...]


@dataclass(frozen=True)
class HostCall:
    """A step that runs by its operator's NumPy meaning."""

    op: Op
    operands: tuple[Operand, ...]
    results: dict[int, TensorType]
    # The generated function that stands in for that meaning, if there is one.
    function: str = ""


@dataclass(frozen=True)
class Stream:
    """The state of a generator of random numbers, which its kernels advance in place."""

    # Equal in all the programs of a model.
    key: str
    tensor: int
    initial: Array
    # If not, each call starts from random bytes.
    is_seeded: bool


@dataclass(frozen=True)
class Plan:
    """Arrays outside the arena and the packs are tensors, and are known by their numbers."""

    # Object files that are linked together.
    objects: tuple[bytes, ...]
    # All that its kernels and host steps read.
    weights: tuple[Weight, ...]
    # The inputs are the first tensors.
    inputs: dict[str, TensorType]
    outputs: dict[str, int]
    # The initial values of the inputs that the outputs of the same names feed on the next call.
    state: dict[str, Array]
    streams: tuple[Stream, ...]
    # The constant outputs and operands of host steps. The large ones are among the weights.
    constants: dict[int, Array | tuple[Weight, TensorType]]
    steps: tuple[Step, ...]
    checks: tuple[Check, ...]
    # The results whose shapes follow from those of the inputs.
    results: tuple[Result, ...]
    # What the caller must do at some steps: run a host step, or allocate results whose shapes are now known.
    pauses: dict[int, HostCall | tuple[Result, ...]]
    frame_words: int
    symbol_slots: dict[str, int]
    tensor_slots: dict[int, int]
    pack_slots: dict[Pack, int]
    # Whether any step can have several tasks.
    is_parallel: bool
    # The inputs whose first axis counts independent items, so that a batch may be split.
    batched: tuple[int, ...]

    @property
    def weight_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.weights)

    @property
    def fallbacks(self) -> list[str]:
        """The operators that the fallback runs."""
        calls = (pause for pause in self.pauses.values() if isinstance(pause, HostCall))
        return sorted({call.op.fallback_for for call in calls} - {""})

    @property
    def all_results(self) -> list[Result]:
        return [*self.results, *(x for pause in self.pauses.values() if isinstance(pause, tuple) for x in pause)]
