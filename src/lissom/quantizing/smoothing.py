"""Choosing a web's grid, and how much of its outlier channels to move into the weights, as SmoothQuant does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from lissom.calibration.layers import Layer
from lissom.graph import Value
from lissom.ir.dtypes import F32, Array
from lissom.quantizing.activations import Activations, best_grid
from lissom.quantizing.gptq import largest_of
from lissom.quantizing.integers import Grid, fast_bits, filters_of
from lissom.quantizing.webs import Web

# Only channels above this quantile are outliers. A quiet one may just not have met what it looks for in the samples.
ORDINARY = 0.9
# How much of an outlier's excess goes into the weights.
STRENGTHS = (0.5, 0.75, 1)
# Smoothing costs a product for each element, so it must cut the squared error to this share.
WORTH_IT = 0.8


@dataclass(frozen=True, eq=False)
class Encoding:
    """Each source is divided by a factor for each channel, and then rounded to the grid."""

    grid: Grid
    factors: Mapping[Value, Array]


def best_encoding(web: Web, seen: Mapping[Value, Activations]) -> Encoding:
    widths = [seen[x].rows.shape[1] for x in web.sources]
    cuts = list(accumulate(widths))[:-1]
    # All the sources' channels are numbered through.
    numbers = dict(zip(web.sources, np.split(np.arange(sum(widths)), cuts), strict=True))
    variances = np.concatenate([seen[x].rows.var(0) for x in web.sources])
    readers = [_Reader(layer, web.reaching(layer.input, numbers), variances) for layer in web.layers]
    importances = np.zeros(len(variances))
    for reader in readers:
        np.add.at(importances, reader.channels, reader.importances)
    peaks = np.concatenate([np.abs(seen[x].extremes).max(0) for x in web.sources])

    def tried(factors: Array) -> tuple[float, Encoding]:
        by_source = dict(zip(web.sources, np.split(factors.astype(F32), cuts), strict=True))
        smoothed, weights = [seen[x].thinned(by_source[x]) for x in web.sources], importances * factors**2
        grid = best_grid(smoothed, np.split(weights, cuts))
        error = float(np.concatenate([x.noise(grid) for x in smoothed]) @ weights)
        return error + sum(reader.weight_error(factors) for reader in readers), Encoding(grid, by_source)

    plain = tried(np.ones(len(peaks)))
    excesses = np.maximum(peaks / (np.quantile(peaks, ORDINARY) or peaks.max() or 1), 1)
    error, smooth = min((tried(excesses**strength) for strength in STRENGTHS), key=lambda found: found[0])
    if not error < WORTH_IT * plain[0]:
        return plain[1]
    # With the scale in the factors, rounding needs no division.
    scale = F32.type(smooth.grid.scale)
    return Encoding(Grid(1, smooth.grid.zero), {x: factors * scale for x, factors in smooth.factors.items()})


class _Reader:
    """How noise in a layer's input and weights reaches its result, as a share of that's variance."""

    def __init__(self, layer: Layer, channels: Array, variances: Array) -> None:
        filters, self._levels = filters_of(layer), largest_of(fast_bits(layer))
        self.channels, self._variances = channels, variances[channels].reshape(layer.groups, -1)
        # For each group, output and channel.
        self._largest, self._counts = np.abs(filters).max(2), np.count_nonzero(filters, 2).astype(F32)
        energies = np.square(filters).sum((1, 2))
        self._total = float(np.vdot(energies, self._variances)) or 1
        self.importances = energies.ravel() / self._total

    def weight_error(self, factors: Array) -> float:
        own = factors[self.channels].reshape(self._variances.shape).astype(F32)
        steps = (self._largest * own[:, None]).max(2) / self._levels
        return float(np.vdot(steps**2 / 12, self._counts @ (self._variances / own**2)[..., None])) / self._total
