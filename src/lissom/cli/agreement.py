"""How far one engine's outputs lie from another's."""

from __future__ import annotations

import math

import numpy as np

from lissom.cli.peers import Tensors
from lissom.ir.dtypes import Array

TOLERANCE = 1e-3


def deviation(actual: Array, expected: Array) -> float:
    """The largest difference, as a share of the largest expected magnitude. Infinite for NaN or a wrong shape."""
    if actual.shape != expected.shape:
        return math.inf
    differing = actual != expected
    if not differing.any():
        return 0.0
    if expected.dtype.kind in "OSU":
        return math.inf
    wide = expected.astype(np.float64)
    gap = float(np.abs(actual[differing].astype(np.float64) - wide[differing]).max())
    scale = float(np.abs(wide[np.isfinite(wide)]).max(initial=0))
    return gap / scale if scale and math.isfinite(gap) else math.inf


def worst_deviation(actual: Tensors, expected: Tensors) -> float:
    """The largest deviation of any expected output. Infinite if one is missing."""
    return max((deviation(actual[n], array) if n in actual else math.inf for n, array in expected.items()), default=0.0)
