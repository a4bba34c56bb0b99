"""What comes of reading and compiling a model for one request."""

from __future__ import annotations

from dataclasses import dataclass, field

from lissom.ir.dims import Dim
from lissom.ir.types import TensorType
from lissom.loading.assumptions import Assumptions
from lissom.runtime.plan import Plan


@dataclass(frozen=True)
class Interface:
    """A model as its callers see it, and so without its state."""

    inputs: dict[str, TensorType]
    outputs: dict[str, TensorType | None]
    # Their open sizes, in the file's own words.
    size_names: dict[Dim, str]
    metadata: dict[str, str]


@dataclass(frozen=True)
class NeedsInputs:
    """What must be known of a call before there can be a program."""

    # The inputs whose values, and whose shapes, to pin.
    values: frozenset[str]
    shapes: frozenset[str]
    complaint: str
    # The probes whose answers to fix, by their fingerprints, and the inputs whose values they read.
    probes: dict[str, Plan] = field(default_factory=dict)
    probed: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Compiled:
    interface: Interface
    result: Plan | NeedsInputs
    # For a request with examples: the calls that branch as they do.
    outcome: Assumptions | None = None
    # The object code of the pool's threads, so that a warm load need not compile even that.
    worker: bytes = b""
    # Whether the program computes with a call's input as a constant.
    reads_pinned: bool = False
