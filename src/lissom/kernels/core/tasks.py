"""Cutting a step's work into tasks. A kernel names its axes and what a task costs, and a search picks the cuts.

An axis of open length is cut into a fixed number of parts, so their length is a size that the prepare step works out.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from lissom.ir import dims
from lissom.ir.dims import Dim

# Handing work to another core costs about a microsecond, so no task should be much shorter than this.
TASK_CYCLES = 2500
# Claiming a task and finding its place takes this share of that.
CLAIM = 1 / 16
# The numbers of tasks for each thread that are tried.
ROUNDS = (1, 2, 3, 4, 6, 8, 12, 16)
# Cores never keep quite the same pace. Two wait for this much of a task, and more for the slowest of them all.
LAG = 0.25
# Parts of one length need fewer variants of a tile, which is worth a little time.
UNEVEN = 1.02
# An open length is also tried at about this.
LONG = 1 << 10
# Steps are compared by the ratio of their times, but hardly matter below this many of the shortest tasks.
TRIFLE = 8

# The cycles of one task, from its length along each axis.
Cost = Callable[..., float]


@dataclass(frozen=True)
class Axis:
    count: Dim
    # Parts are multiples of this.
    unit: int = 1
    # No part is longer, so that it stays in the cache.
    most: int | None = None
    # Whether parts of equal length may ignore the unit.
    may_be_even: bool = False
    # The factor by which the step slows if threads share this axis, over and above the cost of each task.
    penalty: float = 1

    def is_even(self, parts: int) -> bool:
        return self.may_be_even and isinstance(self.count, int) and self.count % parts == 0


@dataclass(frozen=True)
class _Cut:
    """An axis in some multiple of `parts`, each of at least `fewest` units."""

    axis: Axis
    parts: int
    fewest: int = 1

    def length(self, count: Dim) -> Dim:
        axis = self.axis
        parts: Dim = self.parts
        larger: Callable[[Dim, Dim], Dim] = max if isinstance(count, int) else dims.maximum  # type: ignore[assignment]
        if axis.most == 1:
            return 1
        if axis.is_even(self.parts):
            return larger(count // parts, 1)
        units = (count + axis.unit - 1) // axis.unit
        if axis.most and not isinstance(axis.count, int):
            reach = axis.most // axis.unit * self.parts
            parts *= larger((units + reach - 1) // reach, 1)
        return axis.unit * larger((units + parts - 1) // parts, self.fewest)


def split(threads: int, nominal: Callable[[Dim], int], cost: Cost, axes: Sequence[Axis]) -> list[Dim]:
    """The length of a task along each axis, with which this many threads finish soonest."""
    likely = [nominal(axis.count) for axis in axes]
    # Open lengths must also be served well when they are 1, short, a little longer than is likely, or long.
    trials = [(1, likely)]
    if not dims.is_static(axis.count for axis in axes):
        lengths = (
            [n] * 4 if isinstance(axis.count, int) else [1, -(-n // 4), n + n // 2, max(4 * n, LONG)]
            for axis, n in zip(axes, likely, strict=True)
        )
        trials = [(4, likely), *zip((1, 1, 2, 1), map(list, zip(*lengths, strict=True)), strict=True)]

    def badness(cuts: Sequence[_Cut]) -> float:
        floor = TRIFLE * TASK_CYCLES
        return sum(weight * math.log(floor + _time(threads, cost, cuts, counts)) for weight, counts in trials)

    cuts = [_Cut(axis, _fewest_parts(axis)) for axis in axes]
    if threads > 1:
        candidates = dict.fromkeys(_candidates(threads, cuts, likely, trials[-1][1]))
        cuts = min((_not_too_short(cost, each, likely) for each in candidates), key=badness)
    return [cut.length(cut.axis.count) for cut in cuts]


def finish_time(threads: int, tasks: int, cycles: float, whole_tasks: float | None = None) -> float:
    """When a step ends whose longest task takes `cycles`, and whose tasks add up to `whole_tasks` such ones."""
    if tasks <= 1:
        return cycles + CLAIM * TASK_CYCLES
    # Shorter tasks fill the gaps, as far as Graham's bound for list scheduling promises.
    rounds = min(math.ceil(tasks / threads), ((whole_tasks or tasks) - 1) / threads + 1)
    lag = LAG * math.sqrt(math.log2(threads))
    return TASK_CYCLES + (rounds + lag) * (max(cycles, TASK_CYCLES) + CLAIM * TASK_CYCLES)


def _time(threads: int, cost: Cost, cuts: Sequence[_Cut], counts: Sequence[int]) -> float:
    tasks, whole_tasks, penalty, lengths = 1, 1.0, 1.0, []
    for cut, count in zip(cuts, counts, strict=True):
        lengths.append(length := min(dims.static(cut.length(count)), count))
        tasks, whole_tasks = tasks * -(-count // length), whole_tasks * count / length
        if cut.axis.may_be_even and isinstance(cut.axis.count, int) and count % length:
            penalty *= UNEVEN
        if cut.parts > _fewest_parts(cut.axis):
            penalty *= cut.axis.penalty
    return finish_time(threads, tasks, cost(*lengths) * penalty, whole_tasks)


def _fewest_parts(axis: Axis) -> int:
    return max(-(-axis.count // axis.most), 1) if axis.most and isinstance(axis.count, int) else 1


def _candidates(
    threads: int, least: Sequence[_Cut], likely: Sequence[int], longest: Sequence[int]
) -> Iterator[tuple[_Cut, ...]]:
    """Try small numbers of parts on all axes but the one with most room, which then makes up a good total."""
    totals = sorted({*(threads * n for n in ROUNDS), *(-(-threads // n) for n in ROUNDS), 1, 2})
    room = [1 if cut.axis.most == 1 else -(-n // cut.axis.unit) for cut, n in zip(least, longest, strict=True)]
    *others, last = sorted(range(len(least)), key=lambda i: room[i] / least[i].parts)

    def options(i: int, numbers: Sequence[int]) -> dict[_Cut, int]:
        """The distinct cuts into about these numbers of parts, and how many each is likely to make."""
        axis, fewest = least[i].axis, least[i].parts
        parts = {max(min(n, room[i]), fewest) for n in numbers}
        if axis.may_be_even:
            parts |= {next(filter(axis.is_even, range(n, max(n // 2, fewest - 1), -1)), n) for n in parts}
        cuts = [_Cut(axis, n) for n in sorted(parts, reverse=True)]
        if isinstance(axis.count, int):
            cuts = [*{cut.length(axis.count): cut for cut in cuts}.values()]
        return {cut: -(-likely[i] // dims.static(cut.length(likely[i]))) for cut in reversed(cuts)}

    grids: list[tuple[dict[int, _Cut], int]] = [({}, 1)]
    for i in others:
        choices = options(i, [*range(least[i].parts, least[i].parts + ROUNDS[-1]), *totals]).items()
        grids = [
            ({**cuts, i: cut}, tasks * count)
            for cuts, tasks in grids
            for number, (cut, count) in enumerate(choices)
            if not number or tasks * count <= totals[-1]
        ]
    for cuts, tasks in grids:
        for cut in options(last, [total // tasks for total in totals]):
            yield tuple(cuts.get(i, cut) for i in range(len(least)))


def _not_too_short(cost: Cost, cuts: Sequence[_Cut], likely: Sequence[int]) -> list[_Cut]:
    """Keep the parts of open axes long enough to be worth a task, however short the axes turn out."""
    cuts = list(cuts)
    for i, cut in enumerate(cuts):
        if cut.parts > 1 and not isinstance((axis := cut.axis).count, int):
            lengths = [min(dims.static(each.length(n)), n) for each, n in zip(cuts, likely, strict=True)]
            fewest, most = 1, (axis.most or LONG * LONG) // axis.unit
            # The cost may have a fixed part, so the first guess is refined once.
            for _ in range(2):
                lengths[i] = fewest * axis.unit
                fewest = min(max(math.ceil(fewest * TASK_CYCLES / max(cost(*lengths), 1)), fewest), most)
            cuts[i] = replace(cut, fewest=fewest)
    return cuts
