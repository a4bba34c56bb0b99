"""Finding the runs of an output's channels that hold a smaller quantity than the rest, as scores do beside boxes.

Any norm of the whole output is blind to those. Channels are pooled in runs, and only where the evidence is plain: a
class that never fires, or one feature of an embedding, has a large relative error that means nothing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lissom.ir.dtypes import F64, Array, is_float

# Quantities differ in scale if their root mean squares are this many times apart.
APART = 8
# With fewer values than this, a channel may be small by chance.
FEWEST_VALUES = 8
# Each channel of so short an axis may be a quantity of its own. A longer axis than LONGEST holds no channels.
SHORT, LONGEST = 16, 8192
# Channels that are scattered over more runs than this are no quantity.
MOST_RUNS = 3
# Signed values below this share of the largest channel's are what rounding has left of zero.
DEAD = 1e-5
# The lowest score that is usually acted on. Scores that never reach it are measured against 1, not against themselves.
FIRING = 0.25
# How far a rounded score may lie outside [0, 1].
SLACK = 0.01
# The channels of a box.
BOX = 4


@dataclass(frozen=True)
class Run:
    axis: int
    channels: range
    # The least magnitude that an error in these channels is measured against.
    floor: float

    @property
    def index(self) -> tuple[slice, ...]:
        return *[slice(None)] * self.axis, slice(self.channels.start, self.channels.stop, self.channels.step)

    def name(self, output: str) -> str:
        """The run as NumPy would index it, such as `output0[:, 4:84]`."""
        step = f":{self.channels.step}" if self.channels.step > 1 else ""
        return f"{output}[{':, ' * self.axis}{self.channels.start}:{self.channels.stop}{step}]"


class Scales:
    """The scale of each channel of one output, over any number of its values, for each axis that may hold channels."""

    def __init__(self) -> None:
        self._rank: int | None = None
        self._axes: dict[int, _Axis] = {}

    @property
    def axes(self) -> list[int]:
        """The first axis after the batch, and the last, as long as they have kept their lengths."""
        return list(self._axes)

    def add(self, array: Array) -> None:
        """Take in a tensor of finite floats."""
        if self._rank is None:
            self._rank, last = array.ndim, array.ndim - 1
            axes = {min(1, last), last} if array.ndim else set()
            self._axes = {axis: _Axis(array.shape[axis]) for axis in axes if 1 < array.shape[axis] <= LONGEST}
        for axis, channels in list(self._axes.items()):
            if array.ndim != self._rank or array.shape[axis] != len(channels.energy):
                del self._axes[axis]
            elif array.size:
                channels.add(array, axis)

    def energy(self, run: Run) -> float:
        return float(self._axes[run.axis].energy[run.index[-1]].sum())

    def runs(self) -> list[Run]:
        """The runs of the shorter axis that has any, in order."""
        for axis, channels in sorted(self._axes.items(), key=lambda item: len(item[1].energy)):
            if runs := [Run(axis, run, floor) for group, floor in channels.small() for run in _as_runs(group)]:
                return sorted(runs, key=lambda run: run.channels.start)
        return []


def runs_of(array: Array) -> list[Run]:
    """The runs in one tensor. Only floats have any."""
    scales = Scales()
    if is_float(array.dtype):
        scales.add(np.nan_to_num(array.astype(F64), nan=0, posinf=0, neginf=0))
    return scales.runs()


def energies(array: Array, axis: int) -> Array:
    """The sum of squares of each channel."""
    block = _around(array, axis)
    sums: Array = np.einsum("ijk,ijk->j", block, block)
    return sums


class _Axis:
    def __init__(self, length: int) -> None:
        self.energy, self._sums, self._values = np.zeros(length), np.zeros(length), 0
        self._least, self._most = np.full(length, math.inf), np.full(length, -math.inf)
        # A column of whole numbers holds labels or indices, which have no scale.
        self._is_label = np.full(length, length <= SHORT)

    def add(self, array: Array, axis: int) -> None:
        block = _around(array, axis)
        self.energy += energies(array, axis)
        self._sums += block.sum((0, 2))
        self._values += array.size // len(self.energy)
        self._least = np.minimum(self._least, block.min((0, 2)))
        self._most = np.maximum(self._most, block.max((0, 2)))
        if self._is_label.any():
            self._is_label &= (block == np.rint(block)).all((0, 2))

    def small(self) -> Iterator[tuple[Array, float]]:
        """The channels of each quantity but the largest, and its floor."""
        if self._values < FEWEST_VALUES:
            return
        scale = np.sqrt(self.energy / self._values)
        order = np.argsort(-scale, kind="stable")
        is_score = (self._least >= -SLACK) & (self._most <= 1 + SLACK)
        order = order[~(self._is_label & is_score)[order]]
        # A box in units of the picture's side lies within [0, 1] as well.
        box, rest = order[:BOX], order[BOX:]
        if rest.size and np.ptp(box) == BOX - 1 and scale[box[-1]] > APART * _pooled(scale[rest]):
            is_score[box] = False
        scores, others = np.sort(order[is_score[order]]), order[~is_score[order]]
        steps = np.flatnonzero(scale[others[:-1]] > APART * scale[others[1:]]) + 1
        largest, *smaller = np.split(others, steps)
        if not self._is_quantity(largest):
            return
        are_scores = scale[scores].any() and (scores[0] == BOX or self._is_quantity(scores))
        if are_scores and np.median(scale[largest]) > APART * _pooled(scale[scores]):
            yield scores, FIRING if self._most[scores].max() >= FIRING else 1.0
            if scores[0] == BOX and self._is_objectness(scores[1:]):
                yield scores[:1], FIRING
        for group in smaller:
            is_alive = scale[group[0]] > DEAD * scale[largest[0]]
            if is_alive and self._is_quantity(group) and not self._is_label[group].all():
                yield np.sort(group), 0.0

    def _is_objectness(self, classes: Array) -> bool:
        """Whether the score after a box fires seldom, beside classes that presume an object and so fire everywhere."""
        means, peak = self._sums / self._values, self._most[BOX]
        return bool(peak >= max(FIRING, APART * means[BOX]) and means[classes].sum() >= FIRING)

    def _is_quantity(self, channels: Array) -> bool:
        """Whether channels can be a quantity. On a long axis, those without a neighbour are only outliers."""
        has_neighbour = np.isin(channels + 1, channels) | np.isin(channels - 1, channels)
        return channels.size > 0 and (len(self.energy) <= SHORT or bool(has_neighbour.all()))


def _as_runs(channels: Array) -> list[range]:
    """Sorted channels as a few runs. The last may have a step, as the scores of keypoints do."""
    runs = [range(run[0], run[-1] + 1) for run in np.split(channels, np.flatnonzero(np.diff(channels) > 1) + 1)]
    if len(runs) <= MOST_RUNS:
        return runs
    rest = channels[len(runs[0]) :]
    return [] if np.ptp(np.diff(rest)) else [runs[0], range(rest[0], rest[-1] + 1, rest[1] - rest[0])]


def _pooled(scales: Array) -> float:
    return math.sqrt(np.square(scales).mean())


def _around(array: Array, axis: int) -> Array:
    return array.reshape(math.prod(array.shape[:axis]), array.shape[axis], math.prod(array.shape[axis + 1 :]))
