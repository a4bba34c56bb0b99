"""The sparse matrix that best gives a layer's targets from its inputs.

This is the optimal brain surgeon's problem: least squares, with the inputs' covariance as its Hessian. The alternating
direction method of multipliers (ADMM) chooses the zeros, a few more at each step, while the other weights make up for
them. Conjugate gradients then refit those weights. Both come down to matrix products.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from lissom.ir.dtypes import F32, Array
from lissom.pruning.pattern import Pattern

# The pull towards the original weights, relative to the inputs' variance. Few rows for the depth add to it.
DAMPING, SCARCITY_DAMPING = 0.003, 0.5
# An input that hardly varied in the samples may do so elsewhere: it counts as having this share of the mean variance.
VARIANCE_FLOOR = 0.01
# ADMM's penalties, each for so many steps. A low one lets the zeros move, and a high one settles them.
SCHEDULE = ((0.3, 12), (1.0, 4))
RAMP_STEPS, REFIT_STEPS = 8, 6
# For estimates.
ROUGH_SCHEDULE = ((0.5, 6),)


class Problem:
    """One layer's least-squares problem, with each input scaled to a variance of 1."""

    def __init__(self, xx: Array, xy: Array, rows: int, matrix: Array, channels: int, pattern: Pattern) -> None:
        self._channels, self._pattern = channels, pattern
        variances = np.maximum(xx.diagonal(), 0)
        variances += VARIANCE_FLOOR * variances.mean() or 1
        self._scale = np.sqrt(variances)[:, None]
        self._original = np.ascontiguousarray(matrix * self._scale)
        self._hessian = xx / self._scale / self._scale.T
        damping = 1 - self._hessian.diagonal() + F32.type(DAMPING + SCARCITY_DAMPING * len(xx) / rows)
        self._hessian[np.diag_indices_from(xx)] += damping
        self._target = xy / self._scale + damping[:, None] * self._original
        self._inverse: tuple[float, Array] | None = None

    def solve(self, sparsity: float, rough: bool = False) -> Array:
        schedule, ramp = (ROUGH_SCHEDULE, 3) if rough else (SCHEDULE, RAMP_STEPS)
        penalties = [penalty for penalty, steps in schedule for _ in range(steps)]
        was_kept = self._original != 0
        sparse, dual, kept = self._original, np.zeros_like(self._original), was_kept
        for step, penalty in enumerate(penalties, 1):
            free = self._inverted(penalty) @ (self._target + penalty * sparse - dual) + dual / penalty
            share = sparsity * (1 - max(1 - step / ramp, 0) ** 3)
            kept = self._pattern.keep(np.square(free) * was_kept, self._channels, share) & was_kept
            sparse = free * kept
            dual = penalty * (free - sparse)
        # Adding 0 turns the negative zeros into plain ones.
        matrix: Array = self._refitted(sparse, kept, 2 if rough else REFIT_STEPS) / self._scale + 0
        return matrix

    def departure(self, matrix: Array) -> float:
        """The mean squared difference between this matrix's outputs and the original's, over the latter's variance."""
        change = matrix * self._scale - self._original
        whole = float(np.vdot(self._original, self._hessian @ self._original))
        return float(np.vdot(change, self._hessian @ change)) / whole if whole else 0

    def _inverted(self, penalty: float) -> Array:
        if not self._inverse or self._inverse[0] != penalty:
            self._inverse, shifted = None, self._hessian.copy()
            shifted[np.diag_indices_from(shifted)] += penalty
            factor, failure = lapack.spotrf(shifted.T, overwrite_a=True)
            assert not failure, "a covariance with a positive shift is positive definite"
            upper, _ = lapack.spotri(factor, overwrite_c=True)
            self._inverse = penalty, upper + np.triu(upper, 1).T
        return self._inverse[1]

    def _refitted(self, weights: Array, kept: Array, steps: int) -> Array:
        """Conjugate gradients on the kept weights, for all columns at once."""
        residual = (self._target - self._hessian @ weights) * kept
        direction, size = residual, _dots(residual, residual)
        for _ in range(steps):
            response = self._hessian @ direction * kept
            length = _ratios(size, _dots(direction, response))
            weights, residual = weights + length * direction, residual - length * response
            previous, size = size, _dots(residual, residual)
            direction = residual + _ratios(size, previous) * direction
        return weights


def _dots(a: Array, b: Array) -> Array:
    dots: Array = np.einsum("ij,ij->j", a, b)
    return dots


def _ratios(a: Array, b: Array) -> Array:
    ratios: Array = np.divide(a, b, out=np.zeros_like(a), where=b > 0)
    return ratios
