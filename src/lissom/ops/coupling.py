"""Each class's probability from those of the pairs of classes, by the second method of Wu, Lin and Weng (2004)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.ir.dtypes import F32, Array
from lissom.ir.guards import Checks
from lissom.ir.types import TensorType
from lissom.ops.axis_map import AxisMap, all_but
from lissom.ops.base import Op

MOST_SWEEPS = 100


@dataclass(frozen=True)
class PairwiseCoupling(Op):
    """[samples, pairs] to [samples, classes]. Each of the pairs (0, 1), (0, 2) ... has the chance that its first wins.

    It minimises p Q p by Gauss-Seidel sweeps. A sample stops as early as in LIBSVM, since that result, and not the
    exact solution, is what users know.
    """

    classes: int

    @property
    def tolerance(self) -> float:
        """The residual below which a sample stops."""
        return 0.005 / self.classes

    def infer(self, checks: Checks, wins: TensorType) -> TensorType:
        checks.require(wins.rank == 2 and wins.dtype == F32, f"expected a row of float32 for each sample, not {wins}")
        checks.equal(wins.shape[1], self.classes * (self.classes - 1) // 2, "{} probabilities do not fit {} pairs")
        return wins.with_shape((wins.shape[0], self.classes))

    def evaluate(self, wins: Array) -> Array:
        classes, (first, second) = self.classes, np.triu_indices(self.classes, 1)
        beats = np.zeros((classes, classes, len(wins)), F32)
        beats[first, second], beats[second, first] = wins.T, 1 - wins.T
        q = -beats * beats.swapaxes(0, 1)
        q[np.diag_indices(classes)] = np.square(beats).sum(0)
        p = np.full((classes, len(wins)), 1 / classes, F32)
        for _ in range(MOST_SWEEPS):
            pqp = (p * (qp := (q * p).sum(1))).sum(0)
            if not (is_open := abs(qp - pqp).max(0) >= self.tolerance).any():
                break
            for i in range(classes):
                change = np.where(is_open, (pqp - qp[i]) / q[i, i], 0)
                p[i] += change
                pqp = (pqp + change * (change * q[i, i] + 2 * qp[i])) / (1 + change) ** 2
                p, qp = p / (1 + change), (qp + change * q[i]) / (1 + change)
        return p.T

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return all_but([1], 2)
