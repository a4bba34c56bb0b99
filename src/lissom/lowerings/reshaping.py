"""Reshaping to a target in which -1 and 0 have meanings of their own, and which may be data."""

from __future__ import annotations

from lissom.graph import build, structure
from lissom.graph.value import Value, pointwise
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import I64


def reshaped(x: Value, shape: Value, zero_copies: bool) -> Value:
    """`x` in a shape where -1 stands for the rest. With `zero_copies`, 0 keeps the length of an axis, as in ONNX."""
    graph = x.graph
    if structure.is_known(shape):
        target = structure.dims_of(shape)
        if all(isinstance(dim, int) or build.is_negative(graph, dim) == 0 for dim in target):
            return x.reshape(_or_own(x, axis, dim) if zero_copies else dim for axis, dim in enumerate(target))
    parts = [part.cast(I64) for part in structure.elements_of(shape)]
    for axis, part in enumerate(parts[: x.rank if zero_copies else 0]):
        if structure.is_known(part):
            parts[axis] = graph.sizes([_or_own(x, axis, *structure.dims_of(part))])
        else:
            parts[axis] = build.where(pointwise("equal", part, 0), graph.sizes([x.shape[axis]]), part)
    if any(part.scalar == -1 for part in parts):
        return x.reshape(structure.measure(build.concat(parts, 0)))
    rest = graph.sizes([x.type.size]) / pointwise("abs", build.reduce("prod", build.concat(parts, 0), [0]))
    return x.reshape(size_or(part, rest) for part in parts)


def size_or(part: Value, rest: Value) -> Dim:
    """The size that `part` holds, or that of `rest` where it is -1. Both have one element."""
    if part.scalar == -1:
        return structure.measure(rest)[0]
    if structure.is_known(part):
        (dim,) = structure.dims_of(part)
        if isinstance(dim, int) or build.is_negative(part.graph, dim) == 0:
            return dim
    return structure.measure(build.where(pointwise("equal", part, -1), rest, part.cast(I64)))[0]


def _or_own(x: Value, axis: int, dim: Dim) -> Dim:
    """The length that a target size asks for, where 0 means that of the operand's own axis."""
    if isinstance(dim, int):
        return dim or x.shape[x.axis(axis)]
    checks, magnitude = x.graph.checks, dims.maximum(dim, -dim)
    if axis >= x.rank or _is_zero_only_if_empty(dim, x) or checks.can_assume(magnitude, dims.minimum(x.type.size, 1)):
        return dim
    return dim + x.shape[axis] * (1 - dims.minimum(magnitude, 1))


def _is_zero_only_if_empty(dim: Dim, x: Value) -> bool:
    """Whether `dim` is provably positive while `x` has elements. Most sizes are, and so keep their short formulas."""
    size = x.type.size
    needed = [name for name in dims.symbols([dim]) if dims.substitute(size, {name: 0}) == 0]
    shifted = dims.substitute(dim, {name: dims.symbol(name) + 1 for name in needed})
    return size % dim == 0 or dims.at_least(shifted, 1) or x.graph.checks.proves(dim, 1)
