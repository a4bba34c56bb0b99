"""Bounds on the floats that come from integers. Those are finite, so quantising them needs no guard against NaN."""

from __future__ import annotations

import math

import numpy as np

from lissom import ops
from lissom.graph import Graph, Value
from lissom.ir import dims
from lissom.ir.dtypes import F32, I32, is_integer
from lissom.ops.integer import WHOLE_FLOATS, IntegerProduct
from lissom.passes.rules import primitive

# No rounding error takes a number below this to infinity.
LARGEST = 2.0**100

# No result of these is larger than their largest operand.
NEVER_GROW = {"min", "max", "clip", "cast", "neg", "abs", "relu", "gelu", "gelu_tanh", "hard_swish"}


def magnitudes(graph: Graph) -> dict[Value, float]:
    """For the tensors that provably have one, a bound on the magnitude of their elements."""
    bounds: dict[Value, float] = {}
    for node in graph.nodes:
        if len(node.outputs) == 1 and (bound := _bound(node.output, bounds)) < LARGEST:
            bounds[node.output] = bound
    return bounds


def _bound(value: Value, bounds: dict[Value, float]) -> float:
    op, operands = value.op, value.operands

    def known(x: Value) -> float:
        if x.constant is not None and x.dtype == F32:
            return float(np.abs(x.constant).max(initial=0))
        return bounds.get(x, math.inf)

    if isinstance(op, IntegerProduct):
        x, w = operands
        return _span(x) * _span(w) * _depth(op, w) if value.dtype == I32 else WHOLE_FLOATS
    if value.dtype != F32:
        return math.inf
    if isinstance(op, ops.Dequantize):
        return _span(operands[0]) * known(operands[1]) if is_integer(operands[0].dtype) else math.inf
    if bounds.keys().isdisjoint(operands):
        return math.inf
    if isinstance(op, ops.Conv) and not op.window.border and operands[1].constant is not None:
        return known(operands[0]) * known(operands[1]) * _depth(op, operands[1])
    if not isinstance(op, ops.Movement | ops.Pointwise) or not all(known(x) < LARGEST for x in operands):
        return math.inf
    match primitive(value), [known(x) for x in operands]:
        case "add" | "sub", [a, b]:
            return a + b
        case "mul", [a, b]:
            return a * b
        case "prelu", [a, slope]:
            return a * max(slope, 1)
        case "sigmoid" | "tanh" | "erf", _:
            return 1
        case name, given if name is None or name in NEVER_GROW:
            return max(given)
    return math.inf


def _span(whole: Value) -> float:
    """More than any difference between two integers of this type."""
    return 2.0 ** (8 * whole.dtype.itemsize)


def _depth(op: ops.Op, weights: Value) -> float:
    shape = dims.static_shape(weights.shape)
    return math.prod(shape[1:]) if isinstance(op, ops.Conv) else shape[-2]
