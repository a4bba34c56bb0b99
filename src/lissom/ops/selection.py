"""Operators that pick out indices. How many there are is only known from the data."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lissom.ir import dtypes
from lissom.ir.dims import Expr
from lissom.ir.dtypes import BOOL, I64, Array, widened
from lissom.ir.guards import Checks
from lissom.ir.types import TensorType
from lissom.ops.base import Op, check_same_dtype


@dataclass(frozen=True)
class Selection(Op):
    count: Expr

    @property
    def defines(self) -> tuple[Expr, ...]:
        return (self.count,)


@dataclass(frozen=True)
class NonZero(Selection):
    """The coordinates [rank, count] of the true elements, in row-major order."""

    def infer(self, checks: Checks, mask: TensorType) -> TensorType:
        checks.require(mask.dtype == BOOL, f"a mask must be bool, not {mask.dtype}")
        return TensorType(I64, (mask.rank, self.count))

    def evaluate(self, mask: Array) -> Array:
        return np.argwhere(mask).T.astype(I64)


@dataclass(frozen=True)
class Unique(Selection):
    """Groups of equal slices along the first axis, in ascending order or in order of appearance.

    Gives each group's first index, each slice's group, and each group's size.
    """

    ascending: bool

    def infer(self, checks: Checks, x: TensorType) -> tuple[TensorType, ...]:
        checks.require(x.rank > 0, "a scalar has no slices")
        return tuple(TensorType(I64, (length,)) for length in (self.count, x.shape[0], self.count))

    def evaluate(self, x: Array) -> tuple[Array, ...]:
        # Ranks compare as the elements do, whatever their dtype.
        ranks = np.unique(widened(x).ravel(), return_inverse=True)[1].reshape(len(x), math.prod(x.shape[1:]))
        _, firsts, groups, sizes = np.unique(ranks, True, True, True, axis=0)
        if not self.ascending:
            order = np.argsort(firsts)
            firsts, groups, sizes = firsts[order], np.argsort(order)[groups], sizes[order]
        return tuple(result.ravel().astype(I64) for result in (firsts, groups, sizes))


@dataclass(frozen=True)
class NonMaxSuppression(Selection):
    """For each image and class, take the best box, drop those that overlap it, and repeat.

    Operands: boxes [images, boxes, 4] as two opposite corners; scores [images, classes, boxes]; and as scalars
    the most boxes to take for a class, the most overlap (intersection over union) that a box survives, and the
    score that it must exceed. Gives [count, 3] of image, class and box, and [count] of scores. With `sigma`, a
    survivor's score shrinks by exp(-overlap ** 2 / (2 * sigma)).
    """

    sigma: float = 0.0

    def infer(
        self, checks: Checks, boxes: TensorType, scores: TensorType, most: TensorType, *thresholds: TensorType
    ) -> tuple[TensorType, ...]:
        check_same_dtype(checks, boxes, scores, *thresholds)
        checks.require(dtypes.is_float(boxes.dtype), f"boxes must be floats, not {boxes.dtype}")
        checks.require(boxes.rank == scores.rank == 3, f"boxes {boxes} and scores {scores} must have rank 3")
        checks.require([x.rank for x in (most, *thresholds)] == [0, 0, 0], "a limit and two thresholds are needed")
        checks.require(dtypes.is_integer(most.dtype), f"the limit must be an integer, not {most.dtype}")
        checks.equal(boxes.shape[0], scores.shape[0], "there are boxes for {} images and scores for {}")
        checks.equal(boxes.shape[1], scores.shape[2], "there are {} boxes and {} scores")
        checks.equal(boxes.shape[2], 4, "a box has {} coordinates, not {}")
        return TensorType(I64, (self.count, 3)), scores.with_shape((self.count,))

    def evaluate(self, boxes: Array, scores: Array, most: Array, overlap: Array, floor: Array) -> tuple[Array, ...]:
        corners, picks, kept = widened(boxes), [], []
        for image, label in np.ndindex(scores.shape[:2]):
            survivors = self._survivors(corners[image], widened(scores[image, label]), overlap, floor)
            for _, (box, score) in zip(range(int(most)), survivors, strict=False):
                picks.append((image, label, box))
                kept.append(score)
        return np.array(picks, I64).reshape(-1, 3), np.array(kept, scores.dtype)

    def _survivors(self, boxes: Array, scores: Array, most_overlap: Array, floor: Array) -> Iterator[tuple[int, float]]:
        (left,) = np.nonzero(scores > floor)
        scores = scores[left]
        while len(left):
            best = scores.argmax()
            yield left[best], scores[best]
            overlap = _overlap(boxes[left[best]], boxes[left])
            if self.sigma > 0:
                scores = scores * np.exp(overlap * overlap * (-0.5 / self.sigma))
            alive = ~(overlap > most_overlap) & (scores > floor)
            alive[best] = False
            left, scores = left[alive], scores[alive]


def _overlap(box: Array, others: Array) -> Array:
    """Intersection over union; 0 for boxes whose area is not positive and finite."""
    both = np.vstack([box, others])
    low, high = np.minimum(both[:, :2], both[:, 2:]), np.maximum(both[:, :2], both[:, 2:])
    areas = (high - low).prod(1)
    shared = np.maximum(np.minimum(high[0], high[1:]) - np.maximum(low[0], low[1:]), 0).prod(1)
    return np.where((shared > 0) & np.isfinite(areas[0] + areas[1:]), shared / (areas[0] + areas[1:] - shared), 0)
