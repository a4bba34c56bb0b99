"""Rounding noise: how far a model's outputs move when each of its roundings goes up or down at random."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from lissom import ops
from lissom.graph import Graph, Node, Value, build, pointwise
from lissom.graph.interpreter import interpret
from lissom.ir import dtypes
from lissom.ir.dtypes import F16, F32, Array
from lissom.lowerings.quantization import spread
from lissom.ops.movement import Movement
from lissom.ops.quantize import Affine

TRIALS = 3


class RoundingNoise:
    """How far a few trials move each output. A plain float32 model has no trials."""

    def __init__(self, graph: Graph, feeds: Mapping[str, Array], halve_weights: bool) -> None:
        shaken, seeds = graph.copy(), itertools.count()
        rounds = shaken.rewrite(lambda node: _shaken(node, seeds, halve_weights))
        feeds = {**graph.defaults, **graph.state, **feeds}
        self._plain = interpret(graph, feeds) if rounds else {}
        self._trials = [interpret(shaken, feeds) for _ in range(TRIALS if rounds else 0)]

    def of(self, name: str, index: tuple[slice, ...] = ()) -> float:
        """The largest root-mean-square change in an output, or in a part of it."""
        if (plain := self._plain.get(name)) is None or plain.dtype.kind in "OSU":
            return 0
        return max(rms_distance(trial[name][index or ...], plain[index or ...]) for trial in self._trials)


def differences(a: Array, b: Array) -> Array:
    """The absolute differences of the unequal elements. One NaN stands for unequal shapes or strings."""
    if a.shape != b.shape or ((unequal := a != b).any() and b.dtype.kind in "OSU"):
        return np.array([np.nan])
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(a[unequal].astype(np.float64) - b[unequal].astype(np.float64)))


def rms_distance(a: Array, b: Array) -> float:
    with np.errstate(over="ignore"):
        return float(np.sqrt(np.square(differences(a, b)).sum() / max(a.size, 1)))


def _shaken(node: Node, seeds: Iterator[int], halve_weights: bool) -> Value | tuple[Value, ...] | None:
    """The node with its roundings made random, or None if it has none."""
    op, operands = node.op, list(node.inputs)

    def jitter(x: Value) -> Value:
        return x.graph.add(ops.Random("uniform", F32, next(seeds)), x) - 0.5

    if isinstance(op, ops.Quantize):
        # Up or down at random, and the nearer step the likelier.
        x, scale = operands[0], operands[1]
        step = spread(scale, x, op.blocks.axis, op.blocks.size) if op.blocks else scale
        operands[0] = x + jitter(x).cast(x.dtype) * step
    elif isinstance(op, ops.Conv | ops.MatMul | ops.Recurrent) and _is_hybrid(*operands[:2]):
        # Engines round the float operand to 8 bits as they go.
        x = operands[0]
        operands[0] = x + jitter(x) * (build.reduce("max", pointwise("abs", x), range(x.rank)) / 127)
    elif halve_weights and not isinstance(op, Affine):
        operands = list(map(_halved, operands))
    is_short = len(node.outputs) == 1 and dtypes.is_short_float(node.output.dtype) and not isinstance(op, Movement)
    if is_short:
        y = node.output.graph.add(op, *operands)
        last_place = 2.0**-10 if y.dtype == F16 else 2.0**-7
        return (y.cast(F32) * (jitter(y) * (2 * last_place) + 1)).cast(y.dtype)
    if isinstance(op, ops.Random):
        return node.output.graph.add(ops.Random(op.distribution, op.dtype, next(seeds)), *operands)
    return None if operands == list(node.inputs) else node.outputs[0].graph.add_many(op, *operands)


def _is_hybrid(x: Value, weights: Value) -> bool:
    def is_quantized(value: Value) -> bool:
        return (
            is_quantized(value.operands[0]) if isinstance(value.op, Movement) else isinstance(value.op, ops.Dequantize)
        )

    return x.dtype == F32 and is_quantized(weights) and not is_quantized(x)


def _halved(x: Value) -> Value:
    if x.constant is None or x.dtype != F32 or x.constant.size < 2:
        return x
    with np.errstate(over="ignore"):
        half = x.constant.astype(F16)
    return x.graph.constant(np.where(np.isfinite(half), half, x.constant))
