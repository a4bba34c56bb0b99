"""Computing results while the graph is built: from constants, and from tensors of dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lissom import ops
from lissom.graph import ratios
from lissom.graph.ratios import MOST_SIZES
from lissom.graph.value import Value
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import BOOL, Array
from lissom.ir.limits import FOLDED_BYTES, MOST_CONJURED_BYTES, MOST_FOLDING_EFFORT, MOST_GROWTH
from lissom.ir.types import TensorType

if TYPE_CHECKING:
    from lissom.graph.graph import Graph

# Shapes, axes and the like are smaller than this, and must fold whatever else has.
_TRIFLING_BYTES = 4096


def fold(graph: Graph, op: ops.Op, inputs: Sequence[Value], types: Sequence[TensorType]) -> tuple[Value, ...] | None:
    if isinstance(op, ops.Pointwise) and (sizes := ratios.rounded(op, inputs[0])) is not None:
        return (graph.sizes(sizes, op.dtype),)
    for x in inputs:
        if x.constant is None and not isinstance(x.op, ops.Sizes):
            return None
    arrays = [x.constant for x in inputs if x.constant is not None]
    if not op.foldable or op.symbols or not all(dims.is_static(result.shape) for result in types):
        return None
    if len(arrays) < len(inputs):
        return _fold_sizes(graph, op, inputs, types[0])
    nbytes, given = sum(dims.static(result.nbytes) for result in types), [array.nbytes for array in arrays]
    roots = [x.root_bytes or size for x, size in zip(inputs, given, strict=True)]
    room = min(max(FOLDED_BYTES, 2 * sum(given)), max([MOST_GROWTH * max(FOLDED_BYTES, sum(roots)), *given]))
    if nbytes > room or op.effort(*(x.type for x in inputs)) > MOST_FOLDING_EFFORT:
        return None
    if nbytes > max(_TRIFLING_BYTES, MOST_GROWTH * sum(roots)):
        if graph.conjured_bytes + nbytes > MOST_CONJURED_BYTES:
            return None
        graph.conjured_bytes += nbytes
    results = tuple(graph.constant(array, t.dtype) for array, t in zip(evaluate(op, arrays), types, strict=True))
    for result in results:
        result.root_bytes = max([1, *roots])
    return results


def evaluate(op: ops.Op, arrays: Sequence[Array]) -> tuple[Array, ...]:
    """An operator's NumPy meaning. Overflow and NaN are results here, not faults."""
    with np.errstate(all="ignore"):
        results = op.evaluate(*arrays)
    return tuple(map(np.asarray, results if isinstance(results, tuple) else (results,)))


def as_sizes(value: Value) -> Array | None:
    """A short tensor's elements as an object array of dimensions, if they are whole and need no data."""
    if isinstance(value.op, ops.Sizes):
        return np.array(value.op.elements, object).reshape(value.op.shape)
    array = value.constant
    if array is None or array.size > MOST_SIZES:
        return None
    whole = dtypes.is_float(array.dtype) and all(float(element).is_integer() for element in array.flat)
    if not (whole or dtypes.is_integer(array.dtype) or array.dtype == BOOL):
        return None
    return np.array([int(element) for element in array.flat], object).reshape(array.shape)


def _fold_sizes(graph: Graph, op: ops.Op, inputs: Sequence[Value], result: TensorType) -> tuple[Value] | None:
    operands = [sizes for sizes in map(as_sizes, inputs) if sizes is not None]
    if len(operands) < len(inputs) or dims.static(result.size) > MOST_SIZES:
        return None
    elements = op.evaluate_sizes(*operands)
    if elements is None or any(isinstance(e, int) and abs(e) >= 1 << 63 for e in elements.flat):
        return None
    return (graph.sizes(elements, result.dtype),)
