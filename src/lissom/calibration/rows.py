"""The rows that a layer's matrix multiplies, tokens or patches of pixels, and their moments over all samples."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from lissom import ops
from lissom.calibration.layers import Layer
from lissom.calibration.moments import Moments
from lissom.calibration.samples import Feeds, sizes_of, without_padding
from lissom.calibration.spool import Spool
from lissom.errors import InputError
from lissom.graph import Graph, Value
from lissom.ir.dtypes import Array

# For each sample, some rows of a layer's inputs and their targets.
Pairs: TypeAlias = Iterator[tuple[Array, Array]]

# A layer is fitted on a random choice of tokens or pixels: this many, or more if it is deep.
ROWS, ROWS_PER_INPUT = 32768, 8


class LayerRows:
    def __init__(self, graph: Graph, samples: Spool[Feeds]) -> None:
        self._graph, self._samples, self._random = graph, samples, np.random.default_rng(0)
        self.positions = {node: position for position, node in enumerate(graph.nodes)}

    def groups(self, layers: Sequence[Layer]) -> Iterable[list[Layer]]:
        """The layers in order, grouped by the rows that they read, since those share a covariance."""
        groups: dict[tuple[Value, ops.Op], list[Layer]] = {}
        for layer in sorted(layers, key=lambda layer: self.positions[layer.node]):
            groups.setdefault((layer.input, layer.node.op), []).append(layer)
        return groups.values()

    def chosen(self, layer: Layer, x: Array, feeds: Feeds) -> tuple[Array, Array]:
        """A sample's share of the rows that the layer's matrix multiplies, and their numbers."""
        most = math.ceil(max(ROWS, ROWS_PER_INPUT * layer.depth) / len(self._samples))

        def some_of(numbers: Array) -> Array:
            return np.sort(self._random.choice(numbers, most, replace=False)) if len(numbers) > most else numbers

        if not layer.conv:
            numbers = np.arange(x.size // layer.depth).reshape(*x.shape[:-1], 1)
            chosen = some_of(without_padding(numbers, feeds).ravel())
            return x.reshape(-1, layer.depth)[chosen], chosen
        conv = layer.conv.bound(sizes_of(self._graph, feeds)) if layer.conv.symbols else layer.conv
        taps = [cells for _, cells in conv.window.taps(conv.to_last(x), 0)]
        chosen = some_of(np.arange(math.prod(pixels := taps[0].shape[:-1])))
        places = np.unravel_index(chosen, [max(length, 1) for length in pixels])
        return np.hstack([cells[places] for cells in taps]), chosen


def measured(layer: Layer, pairs: Pairs, columns: int) -> Moments:
    """The moments of a layer's rows, and of their targets, which have so many columns."""
    moments = Moments(layer.depth, columns)
    for x, y in pairs:
        moments.add(x, y)
    moments.flush()
    if not moments.rows or not moments.is_finite:
        found = "infinities or NaN" if moments.rows else "no data"
        raise InputError(f"the calibration samples bring {found} to {layer.node.label}; mend them, or skip it")
    return moments
