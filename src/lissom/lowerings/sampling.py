"""Reading images at positions that are data. Positions are floats, and cell i lies at position i."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Literal, NamedTuple, TypeAlias

from lissom import ops
from lissom.graph.build import where
from lissom.graph.value import Value, pointwise
from lissom.ir.dims import Dim
from lissom.ir.dtypes import I64

Interpolation: TypeAlias = Literal["nearest", "linear", "cubic"]

_CUBIC_SHARPNESS = -0.75
# Each combination of taps costs a few nodes, and their number grows exponentially with the rank.
_MOST_CORNERS = 256


class Tap(NamedTuple):
    """Whole positions on one axis, and how much the cells there count. A cell outside the image is zero."""

    position: Value
    weight: Value


def taps(position: Value, interpolation: Interpolation) -> list[Tap]:
    if interpolation == "nearest":
        return [Tap(pointwise("round", position), position.graph.constant(1, position.dtype))]
    below = pointwise("floor", position)
    t = position - below
    if interpolation == "linear":
        return [Tap(below, 1 - t), Tap(below + 1, t)]
    a = _CUBIC_SHARPNESS
    near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, 1 - t)]
    far = [((a * d - 5 * a) * d + 8 * a) * d - 4 * a for d in (t + 1, 2 - t)]
    return [Tap(below + offset, weight) for offset, weight in enumerate([far[0], *near, far[1]], -1)]


def clamp(position: Value, length: Dim) -> Value:
    return pointwise("clip", position, 0, length - 1)


def mirror(position: Value, length: Dim, margin: float) -> Value:
    """Reflect positions into an axis, between mirrors that stand `margin` beyond its end cells."""
    span = position.graph.sizes([length - 1], position.dtype) + 2 * margin
    phase = pointwise("fmod", pointwise("abs", position + margin), pointwise("max", span * 2, 1))
    return clamp(pointwise("min", phase, span * 2 - phase) - margin, length)


def contributions(image: Value, batch: Value, axes: Sequence[Sequence[Tap]]) -> Iterator[Value]:
    """What each combination of taps adds to the samples [..., channels] of a channels-last image."""
    corners = math.prod(map(len, axes))
    image.graph.checks.require(
        corners <= _MOST_CORNERS, f"{corners} cells for a sample are above the limit of {_MOST_CORNERS}"
    )
    cells = [[_cell(tap, length) for tap in axis] for axis, length in zip(axes, image.shape[1:-1], strict=True)]
    for corner in itertools.product(*cells):
        indices, weights = zip(*corner, strict=True)
        pixels = image.graph.add(ops.Gather(0), image, batch, *indices)
        weight = reduce(operator.mul, weights).cast(image.dtype).unsqueeze(-1)
        # A cell that does not count may hold a NaN.
        yield where(pointwise("equal", weight, 0), 0, pixels * weight)


def sample(image: Value, batch: Value, axes: Sequence[Sequence[Tap]]) -> Value:
    return reduce(operator.add, contributions(image, batch, axes))


def _cell(tap: Tap, length: Dim) -> tuple[Value, Value]:
    inside = (tap.position >= 0) & (tap.position < length)
    return where(inside, tap.position, 0).cast(I64), where(inside, tap.weight, 0)
