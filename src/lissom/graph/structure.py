"""Reading operands that shape the graph: target shapes, axes, conditions."""

from __future__ import annotations

import numpy as np

from lissom import ops
from lissom.errors import UnsupportedError
from lissom.graph.folding import as_sizes
from lissom.graph.graph import Graph
from lissom.graph.ratios import MOST_SIZES
from lissom.graph.value import Value
from lissom.ir import dims
from lissom.ir.dims import Shape
from lissom.ir.dtypes import I64, Array, is_float
from lissom.ir.guards import OpError
from lissom.ir.types import TensorType

# An input larger than this is data: compiling once for each of its values would never end.
MOST_PINNED_ELEMENTS = 64


class BodyGraph(Graph):
    """The body of a branch or loop. Its inputs are no caller's, and may change from turn to turn."""

    # How often it has been read so far, counting the readings of the loops around it.
    readings = 1


class Unpinned(UnsupportedError):  # noqa: N818
    """The graph can only be built once the values, or the shapes, of some inputs are known."""

    def __init__(self, at: Value, values: set[str], shapes: set[str]) -> None:
        graph = at.graph
        needs = [f"the value of {name!r}" for name in sorted(values)] + [f"the shape of {n!r}" for n in sorted(shapes)]
        super().__init__(f"{graph.checks.origin}: the model's structure depends on {' and '.join(needs)}")
        self.values, self.shapes = values, shapes
        self.signature, self.symbols, self.state = graph.signature, graph.symbols, graph.state
        self.metadata = graph.metadata
        # The outputs as far as the file declares them; the reader fills this in.
        self.outputs: dict[str, TensorType | None] = {}


def constant_of(value: Value) -> Array:
    """The contents of an operand that must be known to build the graph."""
    if value.constant is not None:
        return value.constant
    raise _why_unknown(value) or UnsupportedError(
        f"{value.graph.checks.origin}: {value.name or 'an operand'!r} shapes the graph, but depends on the data"
    )


def pin(*values: Value) -> None:
    """Ask for all of these to be constants at once, which saves reading the model again for each."""
    reasons = [reason for x in values if x.constant is None and (reason := _why_unknown(x))]
    if reasons:
        pinned = set[str]().union(*(reason.values for reason in reasons))
        raise Unpinned(values[0], pinned, set[str]().union(*(reason.shapes for reason in reasons)) - pinned)


def ints_of(value: Value) -> tuple[int, ...]:
    array = constant_of(value)
    if array.dtype.kind in "Oc" or (is_float(array.dtype) and not np.isfinite(array).all()):
        raise OpError(f"{value.name or 'an operand'!r} must hold whole numbers")
    return tuple(int(element) for element in array.flat)


def dims_of(value: Value) -> Shape:
    """The elements of an operand that may be symbolic, but not data: shapes, pads, slice bounds."""
    sizes = as_sizes(value)
    return ints_of(value) if sizes is None else tuple(sizes.flat)


def is_known(value: Value) -> bool:
    """Whether `dims_of` can answer now."""
    return value.constant is not None or isinstance(value.op, ops.Sizes)


def can_be_pinned(value: Value) -> bool:
    """Whether fixing small inputs and input shapes would make the value a constant."""
    return value.constant is not None or _why_unknown(value) is not None


def is_input(value: Value) -> bool:
    """Whether the caller hands in this very tensor, and it is small enough to specialise on."""
    return (
        value.producer is None
        and value.constant is None
        and not isinstance(value.graph, BodyGraph)
        and can_be_pinned(value)
    )


def is_switch(condition: Value) -> bool:
    """Whether a condition follows from shapes and from small inputs that are not floats, and so rarely changes."""
    if condition.constant is not None:
        return True
    reason, graph = _why_unknown(condition), condition.graph
    if reason is None or isinstance(graph, BodyGraph):
        return False
    return not any(is_float(graph.inputs[name].dtype) for name in reason.values)


def elements_of(vector: Value) -> list[Value]:
    """A short tensor as vectors of one element. Those that are known stay so, even if others are data."""
    if isinstance(vector.op, ops.Concat) and vector.rank == 1:
        return [element for part in vector.operands for element in elements_of(part)]
    (count,) = ints_of(vector.graph.sizes([vector.type.size]))
    vector.graph.checks.require(count <= 2 * MOST_SIZES, f"{count} elements are too many for a shape")
    return [vector.reshape([count]).narrow(0, position, 1) for position in range(count)]


def shape_from(value: Value) -> Shape:
    """The sizes in an operand. If it is an input they are specialised on, since a 1 among them may broadcast."""
    return dims_of(value) if is_input(value) else measure(value)


def measure(value: Value) -> Shape:
    """The elements of an operand that holds sizes, none negative. Those that are data become fresh symbols."""
    if is_known(value):
        return dims_of(value)
    if isinstance(value.op, ops.Concat) and value.rank == 1:
        return tuple(size for part in value.operands for size in measure(part))
    if isinstance(value.op, ops.Reshape):
        return measure(value.operands[0])
    for user in value.uses:
        if user and isinstance(user.op, ops.Measure):
            return user.op.sizes
    (count,) = ints_of(value.graph.sizes([value.type.size]))
    value.graph.checks.require(count <= MOST_SIZES, f"{count} elements are too many for a shape")
    sizes = tuple(value.graph.symbol() for _ in range(count))
    value.graph.add_many(ops.Measure(sizes), value.cast(I64))
    return sizes


def _why_unknown(value: Value) -> Unpinned | None:
    graph, values, symbols = value.graph, set[str](), set[str]()
    given = dims.symbols(dim for declared in graph.signature.values() for dim in declared.shape)
    pending, seen = [value], {value}
    for x in pending:
        if x.producer:
            if not x.producer.op.foldable:
                return None
        elif x.constant is None:
            if not _is_small(x) or x.name in graph.state:
                return None
            values.add(x.name)
        sources = list(x.operands)
        for name in (dims.symbols(x.shape) | (x.op.symbols if x.op else set())) - symbols:
            symbols.add(name)
            if name not in given:
                if (measured := _measured_from(graph, name)) is None:
                    return None
                sources.append(measured)
        pending += [source for source in dict.fromkeys(sources) if source not in seen]
        seen.update(sources)
    shapes = {name for name, declared in graph.signature.items() if dims.symbols(declared.shape) & symbols}
    return Unpinned(value, values, shapes - values) if values or shapes else None


def _is_small(x: Value) -> bool:
    size = x.type.size
    return not x.dtype.hasobject and (size <= MOST_PINNED_ELEMENTS if isinstance(size, int) else x.rank == 1)


def _measured_from(graph: Graph, name: str) -> Value | None:
    measures = (node for node in reversed(graph.nodes) if isinstance(node.op, ops.Measure))
    return next((node.inputs[0] for node in measures if name in node.op.symbols), None)
