"""One pruning, from its arguments to the pruned graph and an account of each layer."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lissom import passes
from lissom.calibration.changes import Changes, changed
from lissom.calibration.decisions import decided
from lissom.calibration.error import check_max_error
from lissom.calibration.flow import with_states
from lissom.calibration.judge import Judge
from lissom.calibration.layers import Layer, find_layers, has_quantised_layers, matching, with_constant_weights
from lissom.calibration.moments import DEEPEST
from lissom.calibration.progress import Progress
from lissom.calibration.samples import Calibration, read_samples
from lissom.calibration.spool import Spool
from lissom.errors import InputError, UnsupportedError
from lissom.graph import Graph
from lissom.graph.weights import are_written
from lissom.ir import dims
from lissom.ir.pictures import Levels
from lissom.pruning.budget import LEVELS, prune_within
from lissom.pruning.gain import Gains
from lissom.pruning.pattern import Pattern
from lissom.pruning.sweep import LayerSweep

NO_GAIN = "no gain"
# A saving below this share of the mean layer's cycles is not worth any error. A small head is often the most sensitive.
NEGLIGIBLE = 0.005


@dataclass(frozen=True)
class Account:
    name: str
    inputs: int
    outputs: int
    zeros: float
    # The cost model's estimate of its speed over the dense layer's.
    speed: float
    # Why the layer was left alone, if it was.
    left: str | None


@dataclass(frozen=True)
class Outcome:
    graph: Graph
    layers: list[Account]
    warnings: list[str]
    # The judge's, where a decision makes those of the outputs mislead.
    errors: dict[str, float]


class Job:
    """One run of pruning. Construction checks the arguments and all the samples, and takes over the graph."""

    def __init__(
        self,
        graph: Graph,
        sparsity: float | None,
        calibration: Calibration | None,
        block: Sequence[int] | None,
        skip: str | Iterable[str],
        max_error: float | None,
        mean: Levels = None,
        std: Levels = None,
    ) -> None:
        _check_goal(sparsity, max_error, calibration is not None)
        graph = with_constant_weights(graph)
        self._graph, self._pattern = graph, _pattern(block)
        self._sparsity, self._max_error = LEVELS[-1] if sparsity is None else float(sparsity), max_error
        passes.simplify(graph)
        self._layers, self._is_quantised = find_layers(graph), has_quantised_layers(graph)
        if self._is_quantised and not self._layers:
            raise UnsupportedError("the model's weights are quantised, and only floats are pruned: use the float model")
        self._skipped = matching(self._layers, skip)
        self._gains = Gains(graph)
        self._least_saving = NEGLIGIBLE * sum(map(self._gains.dense, self._layers)) / max(len(self._layers), 1)
        self.samples = read_samples(graph, calibration, mean, std)

    def run(self, progress: Progress) -> Outcome:
        left = {layer: reason for layer in self._layers if (reason := self._reason_to_leave(layer))}
        chosen = [layer for layer in self._layers if layer not in left]
        warnings = ["the model's quantised layers are left as they are"] if self._is_quantised else []
        changes: Changes = {}
        judge = None
        if not chosen:
            hint = ": Lissom would run none faster for it, at these sizes" if NO_GAIN in left.values() else ""
            warnings.append(f"no layer is pruned{hint}")
        elif self.samples is None:
            warnings.append("without calibration data, weights are pruned by magnitude, which often ruins a model")
            changes = {x: array for layer in chosen for x, array in self._by_magnitude(layer).items()}
        else:
            fitting = Spool(with_states(self._graph, self.samples)) if self._graph.state else self.samples.fitting
            judge = Judge(self._graph, self.samples) if self._max_error or decided(self._graph) else None
            sweep = LayerSweep(self._graph, fitting, self._pattern, progress)
            if judge is None or self._max_error is None:
                changes = sweep.prune(dict.fromkeys(chosen, self._sparsity), "Pruning")
            else:
                changes = prune_within(self._max_error, chosen, sweep, self._gains, judge)
                left |= {layer: "too sensitive" for layer in chosen if layer.weights not in changes}
                if not changes:
                    warnings.append(f"no layer is pruned: every attempt had an error above {self._max_error:g}")
            if starved := len(sweep.starved - left.keys()):
                warnings.append(f"more samples would help: {starved} of the layers saw fewer rows than inputs")
        accounts = [self._account(layer, changes, left.get(layer)) for layer in self._layers]
        graph = changed(self._graph, changes)
        errors = judge.errors(graph) if judge and decided(graph) else {}
        return Outcome(judge.with_own_outputs(graph) if judge else graph, accounts, warnings, errors)

    def _reason_to_leave(self, layer: Layer) -> str | None:
        if layer in self._skipped:
            return "skipped"
        if layer.sparsity >= self._sparsity:
            return "sparse enough"
        if not np.isfinite(layer.matrix).all():
            return "not finite"
        if are_written(layer.matrix, -1):
            return "not learned"
        if self._gains.saved(layer, self._sparsity) <= self._least_saving:
            return NO_GAIN
        known = dims.symbols(dim for kind in self._graph.signature.values() for dim in kind.shape)
        if self.samples is not None and (layer.depth > DEEPEST or not layer.node.op.symbols <= known):
            return "cannot be fitted"
        return None

    def _by_magnitude(self, layer: Layer) -> Changes:
        matrix = layer.matrix
        return layer.changes(np.where(self._pattern.keep(np.square(matrix), layer.channels, self._sparsity), matrix, 0))

    def _account(self, layer: Layer, changes: Changes, left: str | None) -> Account:
        zeros = float(np.mean(changes[layer.weights] == 0)) if layer.weights in changes else layer.sparsity
        dense, saved = self._gains.dense(layer), self._gains.saved(layer, zeros)
        return Account(layer.node.label, layer.depth, layer.columns, zeros, dense / (dense - saved), left)


def _check_goal(sparsity: Any, max_error: Any, has_data: bool) -> None:
    if (sparsity is None) == (max_error is None):
        raise InputError("give either a sparsity or a maximum error")
    if sparsity is not None and not (isinstance(sparsity, numbers.Real) and 0 <= float(sparsity) < 1):
        raise InputError(f"sparsity is the share of zeros, at least 0 and below 1, not {sparsity!r}")
    check_max_error(max_error, has_data)


def _pattern(block: Any) -> Pattern:
    if block is None:
        return Pattern()
    sides = block if isinstance(block, tuple | list) else ()
    if len(sides) != 2 or not all(isinstance(side, int | np.integer) and side > 0 for side in sides):
        raise InputError(f"block must be two positive integers, outputs and inputs, such as (4, 1), not {block!r}")
    return Pattern(*map(int, sides))
