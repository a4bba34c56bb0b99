"""Pruning layer after layer. Each is fitted to give what the dense network has there, from what the pruned one has.

So a layer also makes up for the errors of those before it, even for those that reach its result by a skip connection.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lissom.calibration.changes import Changes
from lissom.calibration.decisions import decided
from lissom.calibration.flow import Flow
from lissom.calibration.layers import Layer, addends
from lissom.calibration.progress import Progress
from lissom.calibration.rows import LayerRows, Pairs, measured
from lissom.calibration.samples import Feeds
from lissom.calibration.spool import Spool
from lissom.graph import Graph, Value
from lissom.ir.dtypes import F32, Array
from lissom.pruning.pattern import Pattern
from lissom.pruning.solve import Problem


@dataclass(frozen=True)
class Fit:
    """One layer's problem, and what its bias is worked out from."""

    layer: Layer
    problem: Problem
    means: tuple[Array, Array]

    def changes(self, matrix: Array) -> Changes:
        inputs, targets = self.means
        return self.layer.changes(matrix, targets - inputs @ matrix.astype(self.layer.weights.dtype).astype(F32))


class LayerSweep:
    def __init__(self, graph: Graph, samples: Spool[Feeds], pattern: Pattern, progress: Progress) -> None:
        self.graph, self.samples, self._pattern, self.progress = graph, samples, pattern, progress
        # The layers that saw fewer rows than they have inputs.
        self.starved: set[Layer] = set()
        self._rows = LayerRows(graph, samples)
        # The tensors whose rows may not match the dense network's.
        self._reordered = decided(graph)

    def prune(self, sparsities: Mapping[Layer, float], title: str) -> Changes:
        changes: dict[Value, Array] = {}
        for fit in self.fits(list(sparsities), changes, title):
            changes.update(fit.changes(fit.problem.solve(sparsities[fit.layer])))
        return changes

    def fits(self, layers: Sequence[Layer], changes: Changes, title: str) -> Iterator[Fit]:
        """Yield each layer's fit in turn. What the caller adds to `changes` holds for the layers that follow."""
        dense, pruned, done = Flow(self.graph, self.samples), Flow(self.graph, self.samples), 0
        self.progress(title, done, len(layers))
        for group in self._rows.groups(layers):
            if group[0].input in self._reordered:
                pairs = self._own_targets(group, pruned, changes)
            else:
                pairs = self._dense_targets(group, dense, pruned, changes)
            moments, start = measured(group[0], pairs, sum(layer.columns for layer in group)), 0
            if moments.rows < group[0].depth:
                self.starved.update(group)
            for layer in group:
                columns = slice(start, start := start + layer.columns)
                xx, xy = moments.products(columns, centred=layer.bias is not None)
                problem = Problem(xx, xy, moments.rows, layer.matrix, layer.channels, self._pattern)
                yield Fit(layer, problem, moments.means(columns))
                self.progress(title, done := done + 1, len(layers))

    def _skip(self, layer: Layer, first: Layer) -> tuple[Value, Value] | None:
        """The sum that a layer's result goes into, and its other term, if that is known before the `first` layer."""
        for addition, x in addends(layer.result):
            if x.producer and x not in self._reordered and x.shape == layer.result.shape == addition.output.shape:
                is_known = self._rows.positions[x.producer] < self._rows.positions[first.node]
                return (addition.output, x) if is_known else None
        return None

    def _dense_targets(self, group: Sequence[Layer], dense: Flow, pruned: Flow, changes: Changes) -> Pairs:
        first = group[0]
        skips = {layer: skip for layer in group if (skip := self._skip(layer, first))}
        goals = [skips[layer][0] if layer in skips else layer.result for layer in group]
        present = pruned.advance([first.input, *(x for _, x in skips.values())], changes)
        for feeds, ideal, actual in zip(self.samples, dense.advance(goals, {}), present, strict=True):
            targets = [
                ideal[goal].astype(F32, copy=False) - actual[skips[layer][1]] if layer in skips else ideal[goal]
                for layer, goal in zip(group, goals, strict=True)
            ]
            x, chosen = self._rows.chosen(first, actual[first.input], feeds)
            yield x, np.hstack([y.reshape(-1, y.shape[-1])[chosen] for y in map(first.to_last, targets)])

    def _own_targets(self, group: Sequence[Layer], pruned: Flow, changes: Changes) -> Pairs:
        """What the layers' own weights make of the pruned network's inputs."""
        first, matrix = group[0], np.hstack([layer.matrix for layer in group])
        offsets = np.hstack([layer.offsets for layer in group])
        for feeds, actual in zip(self.samples, pruned.advance([first.input], changes), strict=True):
            x, _ = self._rows.chosen(first, actual[first.input], feeds)
            yield x, x @ matrix + offsets
