"""How far one engine's outputs lie from another's.

A quantised network amplifies a difference of one step, so no two ways of running it meet the tolerance. It is judged
by its mean distance from a reference result, beside that of a peer.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lissom import ops
from lissom.checking.peers import Tensors
from lissom.graph import Graph, Value
from lissom.ir import dtypes
from lissom.ir.dtypes import Array
from lissom.ops.movement import Movement

TOLERANCE = 1e-3
# How many times further from the reference result than the peer an engine may be.
LEEWAY = 1.5


def deviation(actual: Array, expected: Array, usual: Array | None = None) -> float:
    """The largest difference, as a share of the largest expected magnitude. Infinite for NaN or a wrong shape.

    The magnitudes of a `usual` result count too: at the least sizes, an output may be one sum that all but cancels.
    """
    if actual.shape != expected.shape:
        return math.inf
    differing = actual != expected
    if not differing.any():
        return 0.0
    if expected.dtype.kind in "OSU":
        return math.inf
    wide = expected.astype(np.float64)
    gap = float(np.abs(actual[differing].astype(np.float64) - wide[differing]).max())
    both = wide if usual is None else np.append(wide, usual.astype(np.float64))
    scale = float(np.abs(both[np.isfinite(both)]).max(initial=0))
    return gap / scale if scale and math.isfinite(gap) else math.inf


def worst_deviation(actual: Tensors, expected: Tensors) -> float:
    """The largest deviation of any expected output. Infinite if one is missing."""
    return max((deviation(actual[n], array) if n in actual else math.inf for n, array in expected.items()), default=0.0)


@dataclass(frozen=True)
class Gap:
    """One output's mean distance from the reference result, and the most that it may be."""

    distance: float
    allowed: float

    @property
    def share(self) -> float:
        """Of the allowance; at most 1 if the output agrees."""
        return self.distance / self.allowed if 0 < self.allowed < math.inf else math.inf if self.distance else 0.0


def gaps(
    actual: Sequence[Tensors], peer: Sequence[Tensors], reference: Sequence[Tensors], steps: Mapping[str, float]
) -> dict[str, Gap]:
    """Each output over the same samples. It may be LEEWAY times as far off as the peer's, or one of its steps."""
    return {
        name: Gap(
            mean_distance(actual, reference, name),
            max(LEEWAY * mean_distance(peer, reference, name), steps.get(name, 0.0)),
        )
        for name in reference[0]
    }


def mean_distance(actual: Sequence[Tensors], expected: Sequence[Tensors], name: str) -> float:
    """The mean difference in one output, over several samples. Infinite for NaN, a wrong shape or none."""
    total, count = 0.0, 0
    for ours, theirs in zip(actual, expected, strict=True):
        if name not in ours or ours[name].shape != theirs[name].shape:
            return math.inf
        differing = ours[name] != theirs[name]
        if differing.any():
            if theirs[name].dtype.kind in "OSU":
                return math.inf
            total += float(np.abs(ours[name][differing].astype(np.float64) - theirs[name][differing]).sum())
        count += theirs[name].size
    return total / max(count, 1) if math.isfinite(total) else math.inf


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
