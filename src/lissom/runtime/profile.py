"""What each step of a call took."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from lissom.ir import dims
from lissom.runtime.plan import Step


@dataclass(frozen=True)
class Footprint:
    """A step's weights, zeros, live bytes and sources, with the size of the whole arena."""

    weights: int
    zeros: int
    live_bytes: int
    arena_bytes: int
    # The places in the profile of the steps whose results it reads.
    sources: tuple[int, ...]


@dataclass(frozen=True)
class StepProfile:
    kernel: str
    detail: str
    # The model's nodes that the step computes.
    nodes: tuple[str, ...]
    native: bool
    seconds: float
    flops: int
    # Of the tensors and weights that a native step reads or writes, each counted once.
    nbytes: int
    # For `lissom bench`; not public.
    _footprint: Footprint = field(repr=False)


class Profiler:
    """Adds up the runs of each step, of which a loop makes many."""

    def __init__(self) -> None:
        self._totals: dict[int, StepProfile] = {}
        self._arena_bytes = 0

    def restart(self) -> None:
        self._totals.clear()

    def add(self, number: int, step: Step, seconds: float, sizes: Mapping[str, int], arena_bytes: int) -> None:
        flops, nbytes, live = (
            dims.static(dims.substitute(x, sizes)) for x in (step.flops, step.nbytes, step.live_bytes)
        )
        if before := self._totals.get(number):
            seconds, flops, nbytes = seconds + before.seconds, flops + before.flops, nbytes + before.nbytes
            live = max(live, before._footprint.live_bytes)
        footprint, self._arena_bytes = Footprint(step.weights, step.zeros, live, 0, step.sources), arena_bytes
        self._totals[number] = StepProfile(
            step.kernel, step.detail, step.nodes, step.native, seconds, flops, nbytes, footprint
        )

    def steps(self) -> list[StepProfile]:
        """The steps that ran, in the program's order."""
        places = {number: place for place, number in enumerate(sorted(self._totals))}

        def completed(x: Footprint) -> Footprint:
            sources = tuple(places[number] for number in x.sources if number in places)
            return replace(x, arena_bytes=self._arena_bytes, sources=sources)

        return [replace(x, _footprint=completed(x._footprint)) for x in map(self._totals.__getitem__, places)]
