"""The result of reading and compiling a model for one request."""

from __future__ import annotations

from dataclasses import dataclass, field

from lissom.ir.dims import Dim
from lissom.ir.types import TensorType
from lissom.loading.assumptions import Assumptions
from lissom.runtime.plan import Plan
from lissom.runtime.weights import Weight


@dataclass(frozen=True)
class Interface:
    """A model's inputs and outputs as its callers see them, which leaves out its state."""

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
    # Whether it owes so little to the call that it was compiled for that the cache may keep it.
    is_storable: bool
    # For a request with examples: which calls branch as they do.
    assumptions: Assumptions | None = None
    # The object code of the pool's threads, so that a warm load need not compile even that.
    pool_code: bytes = b""

    @property
    def weights(self) -> list[Weight]:
        plans = self.result.probes.values() if isinstance(self.result, NeedsInputs) else [self.result]
        return [weight for plan in plans for weight in plan.weights]
