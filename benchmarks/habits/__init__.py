"""What Lissom promises besides latency. A habit is a function that takes an `Effort` and yields `Figure`s."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Effort:
    rounds: int
    # The length of a timed turn.
    seconds: float
    # How many calls the memory is watched for.
    calls: int
    # The size of the smaller graph whose load is timed.
    nodes: int


FULL = Effort(rounds=3, seconds=0.3, calls=10_000, nodes=2_000)
QUICK = Effort(rounds=1, seconds=0.02, calls=300, nodes=300)


@dataclass(frozen=True)
class Figure:
    what: str
    value: float
    # The most that the value may be.
    bar: float
    unit: str = ""


def measure(habit: Callable[[Effort], Iterator[Figure]], effort: Effort) -> list[Figure]:
    """A list can travel between processes, which a generator cannot."""
    return list(habit(effort))
