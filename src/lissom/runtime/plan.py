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


class Slot(enum.IntEnum):
    """The first words of a frame: the array of addresses and sizes through which a native call is told everything."""

    # Set by a kernel that fails. It, or a guard that fails, leaves the two numbers of its complaint after this.
    FAILED = 0
    LEFT = 1
    RIGHT = 2
    ZERO = 3
    ARENA = 4
    # Worked out by `prepare`: the arena holds the tensors, and then the scratch of each thread.
    TENSOR_BYTES = 5
    SCRATCH_BYTES = 6
    # Likewise, where a batch could be split: the arithmetic of the call.
    FLOPS = 7
    # What `run` is to do, and with whom. Every further argument of a foreign call would cost Python its time.
    FIRST_STEP = 8
    END_STEP = 9
    SHARED = 10
    THREADS = 11


# `prepare` gives 0, or the number of the guard that failed, counted from 1, or this, less the number of the guard in
# which the size overflowed.
OVERFLOW = -1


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


@dataclass(frozen=True)
class Check:
    relation: Relation
    origin: str
    complaint: str


@dataclass(frozen=True)
class Result:
    """An array that the caller allocates and a native stage fills."""

    tensor: int
    slot: int
    dtype: DType
    shape_slots: tuple[int, ...]


@dataclass(frozen=True)
class NativeStage:
    """Steps that run in one native call. Tensors that pass between stages are known by their numbers."""

    prepare: str
    steps: range
    # Whether any step can have several tasks.
    is_parallel: bool
    frame_words: int
    symbol_slots: dict[str, int]
    operand_slots: dict[int, int]
    pack_slots: dict[Pack, int]
    results: tuple[Result, ...]
    checks: tuple[Check, ...]


@dataclass(frozen=True)
class HostStage:
    """One step that runs by its NumPy meaning."""

    op: Op
    step: int
    operands: tuple[int, ...]
    results: dict[int, TensorType]
    # The subgraphs of a control-flow operator.
    bodies: tuple[Plan, ...] = ()


@dataclass(frozen=True)
class Plan:
    # Object files that are linked together.
    objects: tuple[bytes, ...]
    # All that its kernels, host steps and bodies read.
    weights: tuple[Weight, ...]
    # The inputs are the first tensors.
    inputs: dict[str, TensorType]
    outputs: dict[str, int]
    # The initial values of the inputs that the outputs of the same names feed on the next call.
    state: dict[str, Array]
    # The constant outputs and operands of host steps. The large ones are among the weights.
    constants: dict[int, Array]
    stored_constants: dict[int, tuple[Weight, TensorType]]
    stages: tuple[NativeStage | HostStage, ...]
    steps: tuple[Step, ...]
    # The inputs whose first axis counts independent items, if the plan is one native stage.
    batched: tuple[int, ...]

    @property
    def weight_bytes(self) -> int:
        return sum(weight.nbytes for weight in self.weights)
