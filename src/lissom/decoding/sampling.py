"""Choosing the next token from its logits. A vocabulary is large, so nothing here sorts all of it by index."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from lissom.ir.dtypes import Array

# A running sum is serial, so it is taken over blocks first, and then within one.
BLOCK = 256
# Beyond these, float32 cannot tell one temperature from another.
COLDEST, HOTTEST = 1e-30, 1e30


@dataclass(frozen=True)
class Sampler:
    """Divides by the temperature, keeps the `top_k` likeliest tokens, and of those the fewest that make up `top_p`."""

    temperature: float = 0.0
    top_p: float = 1.0
    # 0 keeps all.
    top_k: int = 0

    def __call__(self, logits: Array, chance: float) -> int:
        """The token that a number in [0, 1) picks. Among equally likely tokens, the first are kept."""
        best = int(logits.argmax())
        if self.temperature < COLDEST or not math.isfinite(logits[best]):
            return best
        is_cut = 0 < self.top_k < len(logits)
        if not is_cut and self.top_p == 1:
            return _draw(self._weights(logits, logits[best]), chance)
        if is_cut:
            ranked = np.sort(np.partition(logits, -self.top_k)[-self.top_k :])[::-1]
            sums = self._weights(ranked, logits[best]).cumsum(dtype=np.float64)
            total = sums[-1]
        else:
            weights = self._weights(logits, logits[best])
            total = weights.sum()
            # All the lighter tokens together weigh less than what `top_p` leaves out.
            ranked = np.sort(logits.compress(weights >= (1 - self.top_p) * total / len(weights) / 2))[::-1]
            sums = self._weights(ranked, logits[best]).cumsum(dtype=np.float64)
        sums = sums[: sums.searchsorted(self.top_p * total) + 1]
        rank = _place(sums, chance * sums[-1])
        return int(np.flatnonzero(logits == ranked[rank])[np.count_nonzero(ranked[:rank] == ranked[rank])])

    def _weights(self, logits: Array, largest: np.float32) -> Array:
        with np.errstate(over="ignore", under="ignore"):
            weights: Array = logits - largest
            weights /= np.float32(min(self.temperature, HOTTEST))
            np.exp(weights, out=weights)
        return weights


def _draw(weights: Array, chance: float) -> int:
    sums = np.add.reduceat(weights, np.arange(0, len(weights), BLOCK)).cumsum(dtype=np.float64)
    block = _place(sums, share := chance * sums[-1])
    within = weights[block * BLOCK :][:BLOCK].cumsum(dtype=np.float64)
    return block * BLOCK + _place(within, share - (sums[block - 1] if block else 0))


def _place(sums: Array, share: float) -> int:
    """The first running sum above `share`. Where rounding leaves none, it is the last that added anything."""
    return int(min(sums.searchsorted(share, side="right"), sums.searchsorted(sums[-1])))
