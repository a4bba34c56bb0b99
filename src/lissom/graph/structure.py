"""Reading operands that shape the graph: target shapes, axes, conditions."""

from __future__ import annotations

from lissom import ops
from lissom.errors import UnsupportedError
from lissom.graph.folding import as_sizes
from lissom.graph.value import Value
from lissom.ir import dims
from lissom.ir.dims import Shape
from lissom.ir.dtypes import I64, Array
from lissom.ir.types import TensorType

# An input larger than this is data: compiling once for each of its values would never end.
MOST_PINNED_ELEMENTS = 64


class Unpinned(UnsupportedError):  # noqa: N818
    """The graph can only be built once the values, or the shapes, of some inputs are known."""

    def __init__(self, at: Value, values: set[str], shapes: set[str]) -> None:
        graph = at.graph
        needs = [f"the value of {name!r}" for name in sorted(values)] + [f"the shape of {n!r}" for n in sorted(shapes)]
        super().__init__(f"{graph.checks.origin}: the model's structure depends on {' and '.join(needs)}")
        self.values, self.shapes = values, shapes
        self.signature, self.symbols = graph.signature, graph.symbols
        # The outputs as far as the file declares them; the reader fills this in.
        self.outputs: dict[str, TensorType | None] = {}


def constant_of(value: Value) -> Array:
    """The contents of an operand that must be known to build the graph."""
    if value.constant is not None:
        return value.constant
    raise _why_unknown(value) or UnsupportedError(
        f"{value.graph.checks.origin}: {value.name or 'an operand'!r} shapes the graph, but depends on the data"
    )


def ints_of(value: Value) -> tuple[int, ...]:
    return tuple(int(element) for element in constant_of(value).flat)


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


def measure(value: Value) -> Shape:
    """The elements of an operand that holds sizes, none negative. Those that are data become fresh symbols."""
    if is_known(value):
        return dims_of(value)
    count = value.type.size
    if not isinstance(count, int):
        (count,) = ints_of(value.graph.sizes([count]))
    sizes = tuple(value.graph.symbol() for _ in range(count))
    value.graph.add_many(ops.Measure(sizes), value.cast(I64))
    return sizes


def _why_unknown(value: Value) -> Unpinned | None:
    graph, values, symbols = value.graph, set(), set[str]()
    pending, seen = [value], {value}
    for x in pending:
        symbols |= dims.symbols(x.shape)
        if x.producer:
            if not x.producer.op.foldable:
                return None
            symbols |= x.producer.op.symbols
            fresh = [operand for operand in dict.fromkeys(x.operands) if operand not in seen]
            seen.update(fresh)
            pending += fresh
        elif x.constant is None:
            if x.name not in graph.inputs or (isinstance(x.type.size, int) and x.type.size > MOST_PINNED_ELEMENTS):
                return None
            if x.rank > 1 and not dims.is_static(x.shape):
                return None
            values.add(x.name)
    shapes = {name for name, declared in graph.signature.items() if dims.symbols(declared.shape) & symbols}
    measured = symbols - dims.symbols(dim for declared in graph.signature.values() for dim in declared.shape)
    return Unpinned(value, values, shapes - values) if (values or shapes) and not measured else None
