"""Matrices with zeros."""

import numpy as np

from engine.harness import noise
from lissom import Layout, Tensor


def pruned(shape=(12, 18), dtype="float32", density=0.3):
    """Row 1 and column 2 are empty."""
    kept = np.random.default_rng(shape).random(shape) < density
    kept[1:2], kept[:, 2:3] = False, False
    return np.where(kept, noise(shape, dtype), np.zeros((), dtype))


def stored(array, layout):
    return Tensor(array).to(layout, (2, 3) if layout in (Layout.SPARSE_BSR, Layout.SPARSE_BSC) else None)
