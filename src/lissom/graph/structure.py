"""Reading operands that shape the graph: target shapes, axes, conditions.

Sizes that hang on a call are measured as it runs. Axes and ranks must be known to build the graph. An input that is
such an operand, or part of it, is a setting, and is pinned: the model is read again with it as a constant. Any other
input is data, and only what a probe works out from it is fixed.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from lissom import ops
from lissom.errors import UnsupportedError
from lissom.graph.folding import as_sizes, known_elements
from lissom.graph.graph import Graph
from lissom.graph.probes import fingerprint, probe_for
from lissom.graph.ratios import MOST_SIZES
from lissom.graph.value import Node, Value, pointwise
from lissom.ir import dims
from lissom.ir.dims import Dim, Expr, Shape
from lissom.ir.dtypes import I64, Array, is_float, is_integer
from lissom.ir.guards import OpError, guess_name
from lissom.ir.types import TensorType

# No structure follows from an input larger than this, unless it is a vector of open length.
MOST_PINNED_ELEMENTS = 64


@dataclass
class Closure:
    """The graph around a body, and what stands inside the body for that graph's values and sizes."""

    outer: Graph
    values: dict[Value, Value]
    dims: dict[Dim, Dim]

    def outer_dims(self) -> dict[str, Dim]:
        """The outer graph's size for each symbol that came from there."""
        return {name: outer for outer, inner in self.dims.items() if (name := dims.symbol_name(inner))}


class BodyGraph(Graph):
    """The body of a branch or loop. Its inputs are no caller's, and may change from turn to turn."""

    # How often it has been read so far, counting the readings of the loops around it.
    readings = 1
    # Only while it is being built.
    closure: Closure | None = None


@dataclass
class Lineage:
    """The nodes, input values and input shapes that an operand depends on."""

    operand: Value
    # The outermost graph, and the bodies within it that lead to the operand's own.
    model: Graph
    bodies: dict[Graph, Closure]
    nodes: set[Node] = field(default_factory=set)
    # The model's inputs whose values matter, and those of which only the shapes do.
    values: set[str] = field(default_factory=set)
    shapes: set[str] = field(default_factory=set)

    @property
    def settings(self) -> set[str]:
        """The inputs that are copied whole into the operand."""
        pending = [self.operand]
        seen = set(pending)
        for x in pending:
            sources = x.operands if _only_copies(x) else self.captured_as(x)
            pending += [source for source in dict.fromkeys(sources) if source not in seen]
            seen.update(sources)
        return {name for name, x in self.model.inputs.items() if x in seen}

    def captured_as(self, x: Value) -> list[Value]:
        """The outer value that a body's input stands for, if there is one."""
        closure = None if x.producer else self.bodies.get(x.graph)
        return [outside for outside, inside in closure.values.items() if inside is x] if closure else []


class Unpinned(UnsupportedError):  # noqa: N818
    """The graph can only be built once the values, or the shapes, of some inputs are known."""

    def __init__(self, at: Value, values: set[str], shapes: set[str], lineage: Lineage | None = None) -> None:
        needs = [f"the value of {name!r}" for name in sorted(values)] + [f"the shape of {n!r}" for n in sorted(shapes)]
        graph, _ = _nesting(at.graph)
        super().__init__(f"{at.graph.checks.origin}: the model's structure depends on {' and '.join(needs)}")
        self.values, self.shapes = values, shapes
        # If some of the values are data: how the operand follows from them.
        self.lineage = lineage
        self.signature, self.symbols, self.state = graph.signature, graph.symbols, graph.state
        self.metadata = graph.metadata
        # The outputs as far as the file declares them; the reader fills this in.
        self.outputs: dict[str, TensorType | None] = {}


def constant_of(value: Value) -> Array:
    """The contents of an operand that must be known to build the graph."""
    if value.constant is not None:
        return value.constant
    if (lineage := _lineage(value, through_bodies=True)) is None:
        name = value.name or "an operand"
        raise UnsupportedError(f"{value.graph.checks.origin}: {name!r} shapes the graph, but depends on the data")
    model, is_derived = lineage.model, lineage.values != lineage.settings
    if is_derived and model.answers and (key := fingerprint(probe_for(lineage))) in model.answers:
        return model.answers[key]
    raise Unpinned(value, lineage.values, lineage.shapes, lineage if is_derived else None)


def reads_pinned(graph: Graph) -> bool:
    """Whether a graph computes with a pinned input, which is then data as well as a setting."""
    operands = (x for node in graph.nodes for x in node.inputs)
    bodies = (body for node in graph.nodes for body in _bodies(node))
    return any(x.is_pinned for x in (*operands, *graph.outputs.values())) or any(map(reads_pinned, bodies))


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


def deciding_inputs(value: Value) -> list[Value] | None:
    """The small inputs from whose values, together with shapes, a value follows. None if it needs more."""
    if value.constant is not None:
        return []
    lineage = _lineage(value)
    return [lineage.model.inputs[name] for name in lineage.values] if lineage else None


def elements_of(vector: Value) -> list[Value]:
    """A short tensor as vectors of one element. Those that are known stay so, even if others are data."""
    if isinstance(vector.op, ops.Concat) and vector.rank == 1:
        return [element for part in vector.operands for element in elements_of(part)]
    flat = _flattened(vector, 2 * MOST_SIZES)
    return [
        flat.narrow(0, position, 1) if size is None or is_known(flat) else flat.graph.sizes([size], flat.dtype)
        for position, size in enumerate(known_elements(flat))
    ]


def measure(value: Value) -> Shape:
    """The elements of an operand that holds sizes, none negative. Those that are data become fresh symbols."""
    if is_known(value):
        return dims_of(value)
    if isinstance(value.op, ops.Concat) and value.rank == 1:
        return tuple(size for part in value.operands for size in measure(part))
    if isinstance(value.op, ops.Reshape):
        return measure(value.operands[0])
    known = known_elements(flat := _flattened(value, MOST_SIZES))
    if None not in list(known):
        return tuple(known)
    model, _ = _nesting(value.graph)
    if model.defaults and (lineage := _lineage(value)) and (overridable := lineage.values & model.defaults.keys()):
        # Hardly anyone overrides such an initializer, and the graph would lose every size that follows from it.
        raise Unpinned(value, overridable, set())
    if not (op := next((user.op for user in value.uses if user and isinstance(user.op, ops.Measure)), None)):
        op = ops.Measure(tuple(value.graph.symbol() for _ in known))
        value.graph.add_many(op, value if value.dtype == I64 else flat.cast(I64))
    return tuple(fresh if size is None else size for size, fresh in zip(known, op.sizes, strict=True))


def measure_signed(value: Value) -> Shape:
    """As `measure`, for numbers of either sign. A symbol is never negative, so each is the difference of two."""
    if is_known(value):
        return dims_of(value)
    whole = value.cast(I64)
    above = pointwise("relu", whole)
    return tuple(a - b for a, b in zip(measure(above), measure(above - whole), strict=True))


def axes_of_one(x: Value) -> list[int]:
    """The axes of length 1. Programs differ in which those are, and serve any lengths of the others."""
    graph, checks = x.graph, x.graph.checks
    gaps = [1 if checks.proves(length, 2) else dims.differ(length, 1) for length in x.shape]
    if dims.symbols(gaps) <= checks.examples.keys():
        gaps = [checks.decide(gap, 1, likely=dims.substitute(gap, checks.examples) == 1) for gap in gaps]
    elif checks.general or not checks.is_data(*gaps) or _lineage(graph.sizes(gaps), through_bodies=True):
        gaps = list(constant_of(graph.sizes(gaps) > 0))
    return [axis for axis, gap in enumerate(gaps) if _is_guessed_zero(graph, gap, f"the length of axis {axis}")]


def guess(graph: Graph, left: Dim, right: Dim, complaint: str) -> bool:
    """Whether to go on as if left >= right, for sizes that are data. A call that differs has the model read again."""
    model, _ = _nesting(graph)
    if graph.checks.general or guess_name(graph.checks.origin, complaint) in model.overruled:
        return False
    graph.checks.guess(left, right, complaint)
    return True


def _is_guessed_zero(graph: Graph, gap: Dim, what: str) -> bool:
    if not isinstance(gap, Expr):
        return not gap
    complaint = f"the result's rank depends on whether {what} is 1, which must not change within a call"
    if guess(graph, gap, 1, complaint):
        return False
    graph.checks.guess(0, gap, complaint)
    return True


def _flattened(value: Value, most: int) -> Value:
    (count,) = ints_of(value.graph.sizes([value.type.size]))
    value.graph.checks.require(count <= most, f"{count} elements are too many for a shape")
    return value.reshape([count])


def _lineage(value: Value, through_bodies: bool = False) -> Lineage | None:
    """The value's lineage, or None unless it depends only on shapes and small inputs, alike in every call."""
    model, bodies = _nesting(value.graph)
    lineage = Lineage(value, model, bodies)
    pending, seen, symbols = [value], {value}, set[tuple[Graph, str]]()
    for x in pending:
        sources = [*x.operands, *lineage.captured_as(x)]
        if x.producer:
            if not _is_repeatable(x.producer, through_bodies):
                return None
            lineage.nodes.add(x.producer)
        elif x.constant is None and not sources:
            if x.graph is not model or not _is_small(x) or x.name in model.state:
                return None
            lineage.values.add(x.name)
        sizes = [(x.graph, name) for name in dims.symbols(x.shape) | (x.op.symbols if x.op else set())]
        for graph, name in sizes:
            if (graph, name) in symbols:
                continue
            symbols.add((graph, name))
            if (closure := bodies.get(graph)) and (outside := closure.outer_dims().get(name)) is not None:
                sizes += [(closure.outer, symbol) for symbol in dims.symbols([outside])]
            elif graph is model and (owner := _input_with(model, name)) is not None:
                lineage.shapes.add(owner)
            elif definer := _definer(graph, name, through_bodies):
                sources.append(definer.outputs[0])
            else:
                return None
        pending += [source for source in dict.fromkeys(sources) if source not in seen]
        seen.update(sources)
    lineage.shapes -= lineage.values
    return lineage if lineage.values or lineage.shapes else None


def _nesting(graph: Graph) -> tuple[Graph, dict[Graph, Closure]]:
    """The outermost graph, and the bodies that lead from it down to this one."""
    bodies: dict[Graph, Closure] = {}
    while isinstance(graph, BodyGraph) and (closure := graph.closure):
        bodies = {graph: closure, **bodies}
        graph = closure.outer
    return graph, bodies


def _only_copies(x: Value) -> bool:
    is_cast = isinstance(x.op, ops.Pointwise) and x.op.primitive == "cast"
    return isinstance(x.op, ops.Reshape | ops.Concat) or (
        is_cast and x.dtype == I64 and is_integer(x.operands[0].dtype)
    )


def _is_repeatable(node: Node, through_bodies: bool) -> bool:
    if through_bodies and (bodies := _bodies(node)):
        return all(_is_repeatable(inner, through_bodies) for body in bodies for inner in body.nodes)
    return node.op.foldable


def _bodies(node: Node) -> tuple[Graph, ...]:
    return getattr(node.op, "bodies", ())


def _is_small(x: Value) -> bool:
    size = x.type.size
    return not x.dtype.hasobject and (size <= MOST_PINNED_ELEMENTS if isinstance(size, int) else x.rank == 1)


def _input_with(model: Graph, symbol: str) -> str | None:
    return next((name for name, declared in model.signature.items() if symbol in dims.symbols(declared.shape)), None)


def _definer(graph: Graph, symbol: str, through_bodies: bool) -> Node | None:
    """The node that measures a size, or the branch or loop that settles it."""
    nodes = (x for x in reversed(graph.nodes) if isinstance(x.op, ops.Measure) or (through_bodies and _bodies(x)))
    return next((node for node in nodes if symbol in dims.symbols(node.op.defines)), None)
