"""Computing results while the graph is built: from constants, and from tensors of dimensions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from lissom import ops
from lissom.graph import ratios
from lissom.graph.ratios import MOST_SIZES
from lissom.graph.value import Value
from lissom.ir import dims, dtypes
from lissom.ir.dims import Dim
from lissom.ir.dtypes import BOOL, Array
from lissom.ir.limits import FOLDED_BYTES, MOST_CONJURED_BYTES, MOST_FOLDING_EFFORT, MOST_GROWTH
from lissom.ir.types import TensorType

if TYPE_CHECKING:
    from lissom.graph.graph import Graph

# Shapes, axes and the like are smaller than this, and must fold whatever else has.
_TRIFLING_BYTES = 4096
_LONGEST_DETOUR = 12
_ROUNDING_DOWN = {"div": "floor_div", "fmod": "mod"}
# A division that allows for either sign repeats its operands, so a chain of them would grow exponentially.
_LONGEST_SIGNED = 100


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
    elements = _on_sizes(graph, op, operands)
    return None if elements is None else (graph.sizes(elements, result.dtype),)


def _on_sizes(graph: Graph, op: ops.Op, operands: Sequence[Array]) -> Array | None:
    if isinstance(op, ops.Pointwise) and op.primitive in _ROUNDING_DOWN and dtypes.is_integer(op.dtype):
        sizes = [size for x in operands for size in x.flat]
        if all(_is_natural(graph, size) for size in sizes):
            # Windows round down too, so PyTorch's `(W - 1) / 2 + 1` is then seen to equal a convolution's size.
            op = replace(op, primitive=_ROUNDING_DOWN[op.primitive])
        elif any(len(str(size)) > _LONGEST_SIGNED for size in sizes):
            return None
    elif isinstance(op, ops.Pointwise) and op.result_dtype == BOOL:
        # A comparison sees only formulas, so they must show what the graph knows of their signs.
        signed = np.frompyfunc(lambda size: dims.maximum(size, 0) if graph.checks.proves(size, 0) else size, 1, 1)
        if (outcomes := op.evaluate_sizes(*map(signed, operands))) is not None:
            return outcomes
    elements = op.evaluate_sizes(*operands)
    overflows = elements is not None and any(isinstance(e, int) and abs(e) >= 1 << 63 for e in elements.flat)
    return None if overflows else elements


def _is_natural(graph: Graph, size: Dim) -> bool:
    """Whether a size is not negative. If only an empty input could make it so, that gets a program of its own."""
    if graph.checks.proves(size, 0):
        return True
    unless_empty = dims.substitute(size, {name: dims.symbol(name) + 1 for name in dims.symbols([size])})
    return dims.at_least(unless_empty, 0) and graph.checks.can_assume(size, 0)


def known_elements(value: Value) -> Array:
    """A short tensor of static shape as an object array: a dimension for each element that needs no data, or None."""

    @cache
    def traced(x: Value, effort: int) -> Array:
        if (sizes := as_sizes(x)) is not None:
            return sizes
        result, op = np.full(dims.static_shape(x.shape), None), x.op
        if op is None or op.symbols or not effort or not all(map(is_short, x.operands)):
            return result
        if isinstance(op, ops.Movement):
            return np.asarray(op.evaluate(*(traced(y, effort - 1) for y in x.operands)), object)
        if isinstance(op, ops.Pointwise):
            operands = np.broadcast_arrays(*(traced(y, effort - 1) for y in x.operands))
            for at in np.ndindex(result.shape):
                result[at] = _known_element(x.graph, op, [y.item(at) for y in operands])
        return result

    return traced(value, _LONGEST_DETOUR)


def is_short(x: Value) -> bool:
    return dims.is_static(x.shape) and dims.static(x.type.size) <= MOST_SIZES


def _known_element(graph: Graph, op: ops.Pointwise, operands: Sequence[Dim | None]) -> Dim | None:
    if op.primitive == "where" and operands[0] in (0, 1):
        return operands[1] if operands[0] == 1 else operands[2]
    known = None if None in operands else _on_sizes(graph, op, [np.array(y, object) for y in operands])
    return None if known is None else known.item()
