"""Rounding a matrix to integers, with a scale for each block of a column.

Given the Hessian of the layer's error, rows are rounded in turn, and those that remain make up for each one's error.
That is GPTQ (Frantar and others, 2022), with its activation order and static groups.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from lissom.graph.weights import BF16
from lissom.ir.dtypes import F16, F32, F64, I8, Array

# The shares of a block's range that are tried. Clipping its largest weight gives the others finer steps.
CLIPS = {4: np.linspace(1.04, 0.72, 9), 8: np.ones(1)}
# Scales are kept to what float16 holds where a matrix's largest weight is in this range, since TFLite needs that.
HALF_RANGE = 2.0**-10, 2.0**15
# The pull towards the original weights, relative to each input's mean square. Few rows for the depth add to it.
DAMPING, SCARCITY_DAMPING = 0.01, 0.5
# An input that was nearly 0 in the samples may not be so elsewhere: it counts as having this share of the median.
POWER_FLOOR = 0.05
# The rows whose errors reach the rest in one product, and the columns that are searched at once, in cache.
BATCH, COLUMNS = 128, 2048


@dataclass(frozen=True)
class Rounded:
    # [depth, columns] of int8, and [blocks, columns] of float32. The last block may be short.
    steps: Array
    scales: Array
    block: int

    @property
    def matrix(self) -> Array:
        matrix: Array = self.steps * self.scales.repeat(self.block, 0)[: len(self.steps)]
        return matrix


class Hessian:
    """The mean of x'x over a layer's input rows, factorised for rounding."""

    def __init__(self, xx: Array, rows: int) -> None:
        powers = np.maximum(xx.diagonal(), 0).astype(F64)
        powers += POWER_FLOOR * np.median(powers[powers > 0]) if powers.any() else 1
        self.importances = (powers / powers.max()).astype(F32)
        # The strongest inputs go first, while there are most others to make up for them.
        self.order = np.argsort(-powers, kind="stable")
        backwards = self.order[::-1]
        norms = np.sqrt(powers[backwards]).astype(F32)
        unit = xx[np.ix_(backwards, backwards)] / norms / norms[:, None]
        np.fill_diagonal(unit, 1 + DAMPING + SCARCITY_DAMPING * len(xx) / rows)
        lower, failure = lapack.spotrf(unit.T, lower=True, overwrite_a=True)
        assert not failure, "a damped Hessian is positive definite"
        lower *= norms[:, None]
        lower /= lower.diagonal().copy()
        # [i, j] is how much of the j-th row's error the later i-th row takes up. This form needs no inverse.
        self.feedback = np.ascontiguousarray(lower[::-1, ::-1].T)


def rounded(matrix: Array, bits: int, block: int, hessian: Hessian | None = None) -> Rounded:
    """The matrix in steps of so many bits. Zeros stay zeros."""
    importances = hessian.importances if hessian else np.ones(len(matrix), F32)
    scales = _scales(matrix, importances, bits, block)
    if hessian:
        return Rounded(with_feedback(matrix, scales, bits, block, hessian), scales, block)
    steps = np.empty(matrix.shape, I8)
    for start, scale in zip(range(0, len(matrix), block), scales, strict=True):
        steps[start : start + block] = _nearest(matrix[start : start + block], scale, bits)
    return Rounded(steps, scales, block)


def largest_of(bits: int) -> int:
    return (1 << bits - 1) - 1


def _limits(bits: int) -> tuple[int, int]:
    # TFLite's int8 weights stop at -127.
    return (-8, 7) if bits == 4 else (-largest_of(bits), largest_of(bits))


def _nearest(weights: Array, scale: Array, bits: int) -> Array:
    steps: Array = weights / scale
    return np.rint(steps, out=steps).clip(*_limits(bits), out=steps)


def _scales(matrix: Array, importances: Array, bits: int, block: int) -> Array:
    """For each block, the scale with the least squared error, weighted by the rows' importances."""
    (low, high), largest = _limits(bits), max(matrix.max(), -matrix.min())
    is_half = bits == 4 and HALF_RANGE[0] <= largest <= HALF_RANGE[1]
    scales = np.empty((-(-len(matrix) // block), matrix.shape[1]), F32)
    for row, column in np.ndindex(len(scales), -(-matrix.shape[1] // COLUMNS)):
        rows, columns = slice(row * block, (row + 1) * block), slice(column * COLUMNS, (column + 1) * COLUMNS)
        weights = np.ascontiguousarray(matrix[rows, columns])
        covering = np.maximum(weights.max(0) / high, weights.min(0) / low)
        candidates = _storable(np.outer(CLIPS[bits], covering), is_half)
        # In steps, since the squares of the weights themselves may overflow.
        errors = [importances[rows] @ np.square(_nearest(weights, x, bits) - weights / x) for x in candidates]
        best = np.argmin(errors * np.square(candidates, dtype=F64), axis=0)
        scales[row, columns] = np.take_along_axis(candidates, best[None], 0)
    return scales


def _storable(scales: Array, is_half: bool) -> Array:
    """The nearest positive scales that take 16 bits. LiteRT makes bfloat16 of its float16 ones, so both must do."""
    least = np.finfo(F16).smallest_subnormal if is_half else np.finfo(F32).tiny
    narrow: Array = np.maximum(scales.astype(F32), least).astype(BF16).astype(F32)
    return narrow.astype(F16).astype(F32) if is_half else narrow


def with_feedback(matrix: Array, scales: Array, bits: int, block: int, hessian: Hessian) -> Array:
    """The matrix in steps of the given scales, where later rows make up for the errors of earlier ones."""
    steps, errors = np.empty(matrix.shape, I8), np.empty(matrix.shape, F32)
    for start in range(0, len(matrix), BATCH):
        rows, feedback = hessian.order[start : start + BATCH], hessian.feedback[start : start + BATCH]
        originals = matrix[rows]
        goals = originals + feedback[:, :start] @ errors[:start]
        for turn, (row, original, goal, shares) in enumerate(zip(rows, originals, goals, feedback, strict=True), start):
            goal += shares[start:turn] @ errors[start:turn]
            scale = scales[row // block]
            steps[row] = nearest = _nearest(goal * (original != 0), scale, bits)
            errors[turn] = original - nearest * scale
    return steps
