"""Choosing each layer's sparsity for the most speed within an error.

Layers are pruned alone to see what each costs at the outputs. That ranks all steps towards more zeros by the cycles
saved for the error added. A search then finds how many of those steps the held-out samples allow.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lissom.calibration.changes import Changes, changed
from lissom.calibration.flow import with_inputs
from lissom.calibration.judge import Judge, worst
from lissom.calibration.layers import Layer
from lissom.pruning.gain import Gains
from lissom.pruning.sweep import LayerSweep

LEVELS = (0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95)
PROBE_LEVEL, PROBE_SAMPLES = 0.7, 8
# A few samples may miss what a layer does, so none counts as less sensitive than this share of the median.
LEAST_SENSITIVITY = 0.05
MOST_ATTEMPTS = 6
# A result this close to the allowed error ends the search.
CLOSE_ENOUGH = 0.95


@dataclass(frozen=True)
class Increment:
    layer: Layer
    sparsity: float
    # What it adds to the squared error, and to the cycles saved.
    harm: float
    saved: float


def prune_within(max_error: float, layers: Sequence[Layer], sweep: LayerSweep, gains: Gains, judge: Judge) -> Changes:
    """The changes that save the most cycles within `max_error`; none, if every attempt exceeds it."""
    steps = [step for layer, harms in _harms(layers, sweep, judge).items() for step in _steps(layer, harms, gains)]
    steps.sort(key=lambda step: step.harm / step.saved)
    predicted = [0.0, *map(math.sqrt, itertools.accumulate(step.harm for step in steps))]
    best: Changes = {}
    # The most steps that are known to pass, and the fewest that are known to fail, with their errors.
    (low, low_error), (high, high_error), guess = (0, 0.0), (len(steps) + 1, math.inf), max_error
    for attempt in range(1, MOST_ATTEMPTS + 1):
        if high - low < 2 or low_error >= CLOSE_ENOUGH * max_error:
            break
        count = min(max(bisect.bisect_right(predicted, guess) - 1, low + 1), high - 1)
        changes = sweep.prune({step.layer: step.sparsity for step in steps[:count]}, f"Pruning, attempt {attempt}")
        error = worst(judge.errors(changed(sweep.graph, changes)))
        if error <= max_error:
            low, low_error, best = count, error, changes
        else:
            high, high_error = count, error
        # Until an attempt has passed, each aims lower than the last.
        aim = max_error * (0.98 if low else 0.9**attempt)
        if high > len(steps):
            guess = predicted[low] * (aim / low_error if low_error else 4)
        else:
            share = (aim - low_error) / (high_error - low_error) if math.isfinite(high_error) else 0.5
            guess = predicted[low] + share * (predicted[high] - predicted[low])
    return best


def _harms(layers: Sequence[Layer], sweep: LayerSweep, judge: Judge) -> dict[Layer, dict[float, float]]:
    """The squared output error from pruning each layer alone: measured at one level, and scaled to the others."""
    constants = {x: x.constant for layer in layers for x in (layer.weights, layer.bias) if x}
    graph, names = with_inputs(sweep.graph, list(constants), sweep.graph.outputs)
    name_of = dict(zip(constants, names, strict=True))
    weights = {name_of[x]: array.copy() for x, array in constants.items() if array is not None}
    probes = list(itertools.islice(sweep.samples, 0, None, max(len(sweep.samples) // PROBE_SAMPLES, 1)))
    error_with = judge.prober(graph, probes, weights)

    departures, sensitivities = {}, {}
    for fit in sweep.fits(layers, {}, "Weighing layers"):
        departures[fit.layer] = curve = dict[float, float]()
        for level in LEVELS:
            curve[level] = fit.problem.departure(matrix := fit.problem.solve(level, rough=True))
            if level == PROBE_LEVEL:
                probed = weights | {name_of[x]: array for x, array in fit.changes(matrix).items()}
        sensitivities[fit.layer] = min(error_with(probed), 1e3) ** 2 / max(curve[PROBE_LEVEL], 1e-6)
    seen = sorted(filter(None, sensitivities.values())) or [1.0]
    least = LEAST_SENSITIVITY * seen[len(seen) // 2]
    return {
        layer: {level: max(sensitivities[layer], least) * max(departure, 0) for level, departure in curve.items()}
        for layer, curve in departures.items()
    }


def _steps(layer: Layer, harms: Mapping[float, float], gains: Gains) -> Iterator[Increment]:
    """The levels on the convex hull of error against cycles saved, so that each step pays less than the last."""
    zeros = layer.sparsity
    savings = {level: gains.saved(layer, level) for level in harms if level > zeros}
    harm, saved = 0.0, gains.saved(layer, zeros)
    while ahead := [
        Increment(layer, level, max(harms[level] - harm, 0), saving - saved)
        for level, saving in savings.items()
        if saving > saved
    ]:
        yield (step := min(ahead, key=lambda step: step.harm / step.saved))
        harm, saved = harm + step.harm, savings[step.sparsity]
