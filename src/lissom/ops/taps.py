"""Interpolating at positions that are data. Positions are floats, and cell i lies at position i.

The geometry is written once, in primitives. It runs on arrays for the NumPy meaning, on vectors in the kernels, and on
a graph's values for formats that lack the operator.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from lissom.ir.dims import Shape
from lissom.ir.dtypes import F32, F64, I64, Array
from lissom.ir.guards import Checks
from lissom.ir.limits import MOST_CORNERS, MOST_SAMPLED_CELLS
from lissom.ir.types import TensorType
from lissom.ops.primitives import PRIMITIVES

Interpolation: TypeAlias = Literal["nearest", "linear", "cubic"]
# An array, a vector in a kernel, or a value of a graph.
Floats: TypeAlias = Any
# Called as f(primitive, *operands). The first operand, or the first branch of a `where`, is no Python number.
Apply: TypeAlias = Callable[..., Floats]

TAPS: dict[Interpolation, int] = {"nearest": 1, "linear": 2, "cubic": 4}
_CUBIC_SHARPNESS = -0.75


class Tap(NamedTuple):
    """Whole positions on one axis, and how much the cells there count. A cell of weight 0 is not read."""

    cell: Floats
    weight: Floats


def in_numpy(primitive: str, *operands: Floats) -> Floats:
    return PRIMITIVES[primitive].meaning(*operands)


def taps(f: Apply, position: Floats, interpolation: Interpolation) -> list[Tap]:
    if interpolation == "nearest":
        return [whole(f("round", position))]
    below = f("floor", position)
    t = position - below
    if interpolation == "linear":
        return [Tap(below, 1 - t), Tap(below + 1, t)]
    a = _CUBIC_SHARPNESS
    near = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, 1 - t)]
    far = [((a * d - 5 * a) * d + 8 * a) * d - 4 * a for d in (t + 1, 2 - t)]
    return [Tap(below + offset, weight) for offset, weight in enumerate([far[0], *near, far[1]], -1)]


def whole(cell: Floats) -> Tap:
    """The tap that takes all of a cell. Its weight is 1 wherever the cell is finite, and has the cell's type."""
    return Tap(cell, cell * 0 + 1)


def clamp(f: Apply, position: Floats, length: Floats) -> Floats:
    return f("clip", position, 0, length - 1)


def confined(f: Apply, axis: Sequence[Tap], length: Floats) -> list[Tap]:
    """The taps with those outside the axis, NaN among them, moved to cell 0 and given no weight."""
    return [Tap(*(f("where", (tap.cell >= 0) & (tap.cell < length), x, 0) for x in tap)) for tap in axis]


def corners(axes: Sequence[Sequence[Tap]]) -> Iterator[tuple[tuple[Floats, ...], Floats]]:
    """Each combination of one tap from every axis: its cells, and its weight."""
    for corner in itertools.product(*axes):
        yield tuple(tap.cell for tap in corner), reduce(operator.mul, (tap.weight for tap in corner))


def interpolate(images: Array, axes: Sequence[Sequence[Tap]]) -> Array:
    """The samples [batch, ..., channels] of channels-last images, at confined taps [batch, ...]."""
    total: Any = 0
    for cells, weight in corners(axes):
        batch = np.arange(len(images)).reshape(-1, *[1] * (weight.ndim - 1))
        factor = weight[..., None].astype(images.dtype)
        total = total + np.where(factor == 0, 0, images[batch, *(cell.astype(I64) for cell in cells)] * factor)
    return np.asarray(total)


def check_sampling(checks: Checks, size: Shape, interpolation: Interpolation, *operands: TensorType) -> None:
    for x in operands:
        checks.require(x.dtype in (F32, F64), f"sampling needs float32 or float64, not {x.dtype}")
    count = TAPS[interpolation] ** len(size)
    checks.require(count <= MOST_CORNERS, f"{count} cells for a sample are above the limit of {MOST_CORNERS}")
    for length in size:
        checks.at_least(length, 1, "cannot sample an axis of {} cells: it needs {}")
        checks.at_least(MOST_SAMPLED_CELLS, length, "the limit for a sampled axis is {} cells, not {}")
