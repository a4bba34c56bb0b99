"""The transforms of Winograd's minimal filtering along one axis.

Data and filter are evaluated as polynomials at 0, infinity and a few pairs of opposite points. A pair's two rows
share their even and their odd part, which halves the work.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from lissom.codegen import Val
from lissom.ir.dtypes import Array

# By the number of points. Points near 1 in both directions keep the rounding error small.
_PAIRS = {4: (1.0,), 6: (0.625, 1.5), 8: (0.5, 1.0, 2.0)}
SIZES = tuple(_PAIRS)
WHOLE_PAIRS = {4: (1.0,), 6: (1.0, 2.0)}


@dataclass(frozen=True)
class Transform:
    """Winograd's F(outputs, taps), which takes `size` products."""

    taps: int
    size: int

    @property
    def outputs(self) -> int:
        return self.size - self.taps + 1

    @cached_property
    def _pairs(self) -> tuple[float, ...]:
        return _PAIRS.get(self.size, ())

    @cached_property
    def _points(self) -> list[float]:
        return [0, *(sign * point for point in self._pairs for sign in (1, -1))]

    def filter_matrix(self) -> Array:
        """The filter transform, [size, taps]. It takes all the divisions, since it is applied once."""
        if self.size == 1:
            return np.ones((1, 1))
        points = self._points
        rows = [p ** np.arange(self.taps) / np.prod([p - q for q in points if q != p]) for p in points]
        return np.array([*rows, np.eye(self.taps)[-1]])

    def forward(self, cells: Sequence[Val]) -> list[Val]:
        if self.size == 1:
            return list(cells)
        # The product of x^2 - p^2 over all pairs gives the rows of 0 and infinity; without one pair, that pair's.
        everyone = polyfromroots([point * point for point in self._pairs])
        rows = [_combination(everyone, cells[0::2])]
        for point in self._pairs:
            others = polyfromroots([other * other for other in self._pairs if other != point])
            even, odd = _combination(others, cells[2::2]), _combination(others, cells[1:-1:2])
            rows += [_combination([sign * point, 1], [odd, even]) for sign in (1, -1)]
        return [*rows, _combination(everyone, cells[1::2])]

    def backward(self, products: Sequence[Val]) -> list[Val]:
        if self.size == 1:
            return list(products)
        pairs = list(zip(products[1:-1:2], products[2::2], strict=True))
        parts = [a + b for a, b in pairs], [a - b for a, b in pairs]
        results = []
        for power in range(self.outputs):
            ends = [products[0]] * (power == 0) + [products[-1]] * (power == self.outputs - 1)
            weights = [point**power for point in self._pairs] + [1.0] * len(ends)
            results.append(_combination(weights, [*parts[power % 2], *ends]))
        return results


@dataclass(frozen=True)
class WholeTransform(Transform):
    """A transform with integer coefficients, whose results are `scale` times too large. Bytes fit 16 bits in 2-D."""

    @cached_property
    def _pairs(self) -> tuple[float, ...]:
        return WHOLE_PAIRS.get(self.size, ())

    @property
    def scale(self) -> int:
        return {1: 1, 4: 2, 6: 24}[self.size]

    @property
    def _deferred(self) -> int:
        """The part of the scale that the last point gets after its product, to keep its weights small."""
        return 4 if self.size == 6 else 1

    def filter_matrix(self) -> Array:
        matrix: Array = np.rint(super().filter_matrix() * self.scale)
        matrix[-1] /= self._deferred
        return matrix

    def backward(self, products: Sequence[Val]) -> list[Val]:
        return super().backward([*products[:-1], products[-1] * self._deferred])


def _combination(weights: Sequence[float] | Array, vectors: Sequence[Val]) -> Val:
    # Starting from a weight of 1 saves a multiplication.
    (weight, total), *rest = sorted(zip(map(float, weights), vectors, strict=True), key=lambda term: term[0] != 1)
    total = total if weight == 1 else total * weight
    for weight, vector in rest:
        total = (
            total + vector if weight == 1 else total - vector if weight == -1 else total.k.fma(vector, weight, total)
        )
    return total
