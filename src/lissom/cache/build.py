"""What comes of reading and compiling a model for one request."""

from __future__ import annotations

from dataclasses import dataclass

from lissom.ir.dims import Dim
from lissom.ir.types import TensorType
from lissom.outcomes import Outcome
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
class Needs:
    """The inputs whose values, and whose shapes, must be known before there can be a program."""

    values: frozenset[str]
    shapes: frozenset[str]
    complaint: str


@dataclass(frozen=True)
class Build:
    interface: Interface
    result: Plan | Needs
    # For a request with examples: the calls that branch as they do.
    outcome: Outcome | None = None
    # The object code of the pool's threads, so that a warm load need not compile even that.
    worker: bytes = b""
