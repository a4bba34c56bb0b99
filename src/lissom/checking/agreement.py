"""The rule for whether outputs agree.

An output agrees if its `deviation` is within TOLERANCE, or if rounding explains the difference. A network amplifies a
difference of one step, so no two ways of running a quantised one meet the tolerance. What rounding explains is a `Gap`:
`peer_gaps` measures it with another engine, and a `Judge` derives it from the graph. A run of channels that is far
smaller than the rest of its output is held to the same rule, on its own scale.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lissom import ops
from lissom.checking.channels import Run, runs_of
from lissom.checking.noise import RoundingNoise, differences, rms_distance
from lissom.checking.peers import Tensors
from lissom.graph import Graph, Value
from lissom.graph.grids import grid_before
from lissom.ir import dtypes
from lissom.ir.dtypes import Array
from lissom.ops.movement import Movement
from lissom.passes.rules import primitive

TOLERANCE = 1e-3
# For a model that was loaded with precision="half".
HALF_TOLERANCE = 1e-2
# How many times further from the reference result than the peer an engine may be.
LEEWAY = 1.5
# Two right ways of running a model differ by less than this many times its rounding noise.
NOISE_FACTOR = 2
# A run of channels is allowed this many times as much of either: a few scores make up most of its difference.
RUN_LEEWAY = 2
# Engines approximate a sigmoid to this absolute error, however small its value.
SIGMOID_ACCURACY = 1e-6
WITHIN_NOISE = "within its rounding noise"
# Worst last.
VERDICTS = ("agrees", "inconclusive", "differs")


@dataclass(frozen=True)
class Gap:
    """An output's distance from the expected one, and the most that rounding explains."""

    distance: float
    allowed: float

    @property
    def share(self) -> float:
        """The distance as a share of what is allowed."""
        return self.distance / self.allowed if 0 < self.allowed < math.inf else math.inf if self.distance else 0.0


def tolerance(is_half: bool) -> float:
    return HALF_TOLERANCE if is_half else TOLERANCE


def agrees(error: float, gap: Gap | None = None, is_half: bool = False) -> bool:
    """Whether a deviation is within the tolerance, or else rounding explains it."""
    return error <= tolerance(is_half) or (gap is not None and gap.share <= 1)


@dataclass(frozen=True)
class Verdict:
    output: str
    # The deviation.
    error: float
    agrees: bool
    rule: str


@dataclass(frozen=True)
class Judge:
    """Applies the rule to a graph's outputs for one set of feeds."""

    graph: Graph
    feeds: Tensors
    # The results at the first sizes, which say how large each output usually is.
    usual: Tensors
    # A converted file runs other operators in another engine, so more of its arithmetic may round differently.
    is_conversion: bool = False
    halve_weights: bool = False
    is_half: bool = False

    def __call__(self, name: str, actual: Array | None, expected: Array | None) -> Verdict:
        if actual is None or expected is None or not self._is_comparable(actual, expected):
            return Verdict(name, math.inf, False, "missing, or of another type or shape")
        if self.is_conversion:
            actual, expected = _without_shared_nans(actual, expected)
        if agrees(error := deviation(actual, expected, self.usual.get(name)), is_half=self.is_half):
            return Verdict(name, error, True, f"within {tolerance(self.is_half):g}")
        for gap, rule in self._output_gaps(name, actual, expected):
            if agrees(error, gap):
                return Verdict(name, error, True, rule)
        if not 0 < (noise := self._noise_of(name)) < math.inf:
            return Verdict(name, error, False, f"beyond {tolerance(self.is_half):g}")
        gap = Gap(rms_distance(actual, expected) / noise, math.nextafter(NOISE_FACTOR, 0))
        rule = f"{gap.distance:.2f} times the rounding noise, of {NOISE_FACTOR} allowed"
        return Verdict(name, error, agrees(error, gap), rule)

    def of_runs(self, name: str, actual: Array, expected: Array | None) -> Iterator[Finding]:
        """A finding for each run of an output's channels."""
        if expected is None or not self._is_comparable(actual, expected):
            return
        for run in runs_of(expected):
            error = run_deviation(actual, expected, run)
            if agrees(error / RUN_LEEWAY, is_half=self.is_half):
                yield Finding(run.name(name), "agrees", error, "")
                continue
            noise = RUN_LEEWAY * NOISE_FACTOR * self._noise_of(name, run.index)
            is_noise = Gap(rms_distance(actual[run.index], expected[run.index]), noise).share < 1
            yield Finding(run.name(name), "agrees" if is_noise else "differs", error, WITHIN_NOISE * is_noise)

    def _is_comparable(self, a: Array, b: Array) -> bool:
        return a.shape == b.shape and (a.dtype == b.dtype or not self.is_conversion)

    def _output_gaps(self, name: str, actual: Array, expected: Array) -> Iterator[tuple[Gap, str]]:
        """The gaps that an output's own operator explains, each with its wording."""
        if self.is_conversion and (output := self.graph.outputs.get(name)):
            largest = float(differences(actual, expected).max())
            if grid := grid_before(output):
                # Half a step more allows for the rounding of the floats themselves.
                step = grid.scale if dtypes.is_float(actual.dtype) else 1
                yield Gap(largest, math.nextafter(1.5 * step, 0)), "within one step"
            if is_sigmoid(output):
                yield Gap(largest, SIGMOID_ACCURACY), "all but zero in both; a real input (-i) would tell more"

    def _noise_of(self, name: str, index: tuple[slice, ...] = ()) -> float:
        return self._noise.of(name, index) if self.is_conversion or is_quantized(self.graph) else 0

    @cached_property
    def _noise(self) -> RoundingNoise:
        return RoundingNoise(self.graph, self.feeds, self.halve_weights)


@dataclass(frozen=True)
class Finding:
    name: str
    verdict: str
    deviation: float
    remark: str


@dataclass(frozen=True)
class Trial:
    """Both results for one set of inputs. A constant output proves nothing, so it is inconclusive."""

    judge: Judge
    peer_feeds: Tensors
    actual: Tensors
    expected: Tensors

    @cached_property
    def findings(self) -> list[Finding]:
        return [
            finding
            for name, array in self.actual.items()
            for finding in (self._finding(name, array), *self.judge.of_runs(name, array, self.expected.get(name)))
        ]

    @property
    def verdict(self) -> str:
        return max((finding.verdict for finding in self.findings), key=VERDICTS.index, default="inconclusive")

    def _finding(self, name: str, actual: Array) -> Finding:
        judged, output = self.judge(name, actual, self.expected.get(name)), self.judge.graph.outputs.get(name)
        if not judged.agrees:
            verdict, remark = "differs", "NaN" if has_nan(actual) else ""
        elif not agrees(judged.error, is_half=self.judge.is_half):
            verdict, remark = "agrees", WITHIN_NOISE
        elif not actual.size:
            verdict, remark = "agrees" if any(x.size for x in self.actual.values()) else "inconclusive", "empty"
        elif (output and output.constant is not None) or (actual.size > 1 and np.all(actual == actual.ravel()[:1])):
            verdict, remark = "inconclusive", "constant"
        else:
            verdict, remark = "agrees", ""
        return Finding(name, verdict, judged.error, remark)


def deviation(actual: Array, expected: Array, usual: Array | None = None) -> float:
    """The largest difference, as a share of the largest expected magnitude. Infinite for NaN or a wrong shape.

    The magnitudes of a `usual` result count too: at the least sizes, an output may be one sum that all but cancels.
    """
    if not 0 < (gap := float(differences(actual, expected).max(initial=0))) < math.inf:
        return math.inf if gap else 0.0
    both = np.append(expected.astype(np.float64), () if usual is None else usual.astype(np.float64))
    scale = float(np.abs(both[np.isfinite(both)]).max(initial=0))
    return gap / scale if scale else math.inf


def run_deviation(actual: Array, expected: Array, run: Run) -> float:
    """The deviation of a run of channels. Unless they are scores, they may be what is left of far larger terms."""
    floor = run.floor or TOLERANCE * float(np.abs(expected[np.isfinite(expected)]).max())
    return deviation(actual[run.index], expected[run.index], np.array(floor))


def worst_deviation(actual: Tensors, expected: Tensors) -> float:
    """The largest deviation of any expected output. Infinite if one is missing."""
    return max((deviation(actual[n], array) if n in actual else math.inf for n, array in expected.items()), default=0.0)


def peer_gaps(
    actual: Sequence[Tensors], peer: Sequence[Tensors], reference: Sequence[Tensors], steps: Mapping[str, float]
) -> dict[str, Gap]:
    """Each output's mean distance from the reference. It may be LEEWAY times the peer's, or one step."""
    return {
        name: Gap(
            mean_distance(actual, reference, name),
            max(LEEWAY * mean_distance(peer, reference, name), steps.get(name, 0.0)),
        )
        for name in reference[0]
    }


def mean_distance(actual: Sequence[Tensors], expected: Sequence[Tensors], name: str) -> float:
    """The mean difference in one output, over several samples. Infinite for NaN, a wrong shape or a missing output."""
    pairs = zip(actual, expected, strict=True)
    total = sum(float(differences(a[name], b[name]).sum()) if name in a else math.inf for a, b in pairs)
    return total / max(sum(b[name].size for b in expected), 1) if math.isfinite(total) else math.inf


def has_nan(array: Array) -> bool:
    return dtypes.is_float(array.dtype) and bool(np.isnan(array).any())


def is_quantized(graph: Graph) -> bool:
    return any(
        isinstance(node.op, ops.Quantize | ops.Dequantize) and dtypes.is_integer(node.inputs[2].dtype)
        for node in graph.nodes
    )


def output_steps(graph: Graph) -> dict[str, float]:
    """How far apart each output's possible values lie; 0 for one that is not quantised."""
    return {name: _step(output) for name, output in graph.outputs.items()}


def _step(x: Value) -> float:
    while isinstance(x.op, Movement) and len(x.operands) == 1:
        (x,) = x.operands
    if isinstance(x.op, ops.Dequantize) and (scale := x.operands[1].constant) is not None:
        return float(np.abs(scale).mean())
    # Wider integers are labels and indices.
    return 1.0 if dtypes.is_integer(x.dtype) and x.dtype.itemsize <= 2 else 0.0


def is_sigmoid(x: Value) -> bool:
    return is_sigmoid(x.operands[0]) if isinstance(x.op, ops.Reshape | ops.Transpose) else primitive(x) == "sigmoid"


def _without_shared_nans(a: Array, b: Array) -> tuple[Array, Array]:
    """The two arrays less the elements that are NaN in both, unless none would be left."""
    if not dtypes.is_float(a.dtype) or (shared := np.isnan(a) & np.isnan(b)).all():
        return a, b
    return a[~shared], b[~shared]
