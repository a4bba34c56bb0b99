"""Which weights to keep."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.ir.dtypes import Array


@dataclass(frozen=True)
class Pattern:
    """Weights go in blocks of so many outputs by so many input channels. A block at an edge may be smaller."""

    outputs: int = 1
    inputs: int = 1

    def keep(self, scores: Array, channels: int, sparsity: float) -> Array:
        """The mask of the weights to keep, from scores of shape [taps * channels, columns]."""
        if self.outputs == self.inputs == 1:
            return _best(scores, sparsity)
        depth, columns = scores.shape
        tops = np.add.outer(np.arange(0, depth, channels), np.arange(0, channels, min(self.inputs, channels))).ravel()
        lefts = np.arange(0, columns, min(self.outputs, columns))
        heights, widths = np.diff(tops, append=depth), np.diff(lefts, append=columns)
        means = np.add.reduceat(np.add.reduceat(scores, tops, 0), lefts, 1) / np.outer(heights, widths)
        return _best(means, sparsity).repeat(heights, 0).repeat(widths, 1)


def _best(scores: Array, sparsity: float) -> Array:
    dropped = min(int(np.ceil(sparsity * scores.size)), scores.size - 1)
    threshold = np.partition(scores, dropped, axis=None)[dropped]
    kept: Array = scores >= threshold
    if surplus := np.count_nonzero(kept) - (scores.size - dropped):
        kept.flat[np.flatnonzero(scores == threshold)[:surplus]] = False
    return kept
