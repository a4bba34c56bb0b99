"""Reading the operands that TFLite uses where other formats have attributes."""

from __future__ import annotations

from lissom.formats.tflite.schema import MOST_AXES
from lissom.graph import Value, build
from lissom.graph.structure import elements_of, ints_of, measure
from lissom.ir import dtypes
from lissom.ir.dims import Dim, Shape
from lissom.ir.guards import OpError
from lissom.ir.padding import Widths
from lissom.ir.types import T

# Of a list whose length the operator leaves open: a shape, or axes that may repeat.
_MOST_SIZES = 2 * MOST_AXES


def static(like: Value, dim: Dim) -> int:
    """A dimension that must be a number to build the graph."""
    return dim if isinstance(dim, int) else ints_of(like.graph.sizes([dim]))[0]


def integers(value: Value) -> tuple[int, ...]:
    """Axes and the like, which must be numbers to build the graph."""
    return ints_of(short_integers(value))


def integer(value: Value) -> int:
    return integers(single(value))[0]


def sizes(value: Value, count: int | None = None) -> Shape:
    """Numbers that are never negative. Those that are data become fresh symbols."""
    return _counted(value, measure(short_integers(value, count)), count)


def bounds(value: Value, count: int | None = None) -> tuple[Value, ...]:
    """Numbers that may be negative, and may be data, each as an int64 vector of one element."""
    return _counted(value, tuple(x.cast(dtypes.I64) for x in elements_of(short_integers(value, count))), count)


def size(value: Value) -> Dim:
    return sizes(value, 1)[0]


def widths(value: Value, axes: int) -> Widths:
    """A [before, after] row for each of some axes."""
    flat = sizes(value, 2 * axes)
    for cells in flat:
        value.graph.checks.at_least(cells, 0, "a pad or crop of {} is below {}")
    return tuple(zip(flat[::2], flat[1::2], strict=True))


def coordinates(indices: Value) -> list[Value]:
    """An index operand for each entry of the last axis."""
    count = static(indices, indices.shape[indices.axis(-1)])
    if count > MOST_AXES:
        raise OpError(f"{indices.type} does not hold coordinates")
    return build.tuple_indices(indices.reshape((*indices.shape[:-1], count)))


def single(value: Value) -> Value:
    """An operand with one element, as a scalar."""
    value.graph.checks.equal(value.type.size, 1, "an operand has {} elements where {} is needed")
    return value.reshape([])


def short_integers(value: Value, count: int | None = None) -> Value:
    if not dtypes.is_integer(value.dtype) or static(value, value.type.size) > max(_MOST_SIZES, count or 0):
        raise OpError(f"{value.name or 'an operand'!r} must be a short list of integers, not {value.type}")
    return value


def _counted(value: Value, found: tuple[T, ...], count: int | None) -> tuple[T, ...]:
    if count not in (None, len(found)):
        raise OpError(f"{value.name or 'an operand'!r} must hold {count} numbers, not {len(found)}")
    return found
