"""What every operator has."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cache
from typing import Any, ClassVar, Self

from lissom.ir import dims
from lissom.ir.dims import Dim, Expr, Shape
from lissom.ir.dtypes import Array, is_float, is_integer
from lissom.ir.guards import Checks
from lissom.ir.types import Perm, T, TensorType
from lissom.ops.axis_map import AxisMap, Link


@dataclass(frozen=True)
class Op:
    """An operator with its attributes: an immutable value that knows nothing of graphs.

    A subclass defines `infer(checks, *types)`, which validates operands and attributes and gives the result's
    type, and `evaluate(*arrays)`, which computes the result once every symbol is bound. Both give a tuple when
    there are several results. Axes in attributes are never negative.
    """

    # False where computing the result at load would be wrong (random numbers) or wasteful (dequantising).
    foldable: ClassVar[bool] = True

    infer: ClassVar[Callable[..., TensorType | tuple[TensorType, ...]]]
    evaluate: ClassVar[Callable[..., Array | tuple[Array, ...]]]

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def fallback_for(self) -> str:
        """The file's name for the operator, if this is a node that no importer could lower."""
        return ""

    @property
    def defines(self) -> tuple[Expr, ...]:
        """Symbols that get their values from the shapes of this operator's results."""
        return ()

    def evaluate_sizes(self, *arrays: Array) -> Array | None:
        """The result for object arrays of dimensions, if it can be written in dimensions."""
        return None

    def effort(self, *operands: TensorType) -> int:
        """How many elements `evaluate` works through, if attributes can make that far more than go in and out."""
        return 0

    def picks_from(self, operands: tuple[T, ...]) -> tuple[T, ...]:
        """The operands whose elements make up the result, with any constant of a Pad. Empty if there is arithmetic.

        Such an operator commutes with an increasing function of the elements, such as a change of scale or of dtype.
        They are always the leading operands.
        """
        return ()

    def axis_map(self, *operands: TensorType) -> AxisMap:
        """The axes of the result that pass through independently, and where each comes from."""
        return {}

    def resized(self, shape: Shape) -> Op:
        """This operator for a result of `shape`, which differs from its own only along axes that pass through."""
        return self

    def permuted(self, perm: Perm) -> Op | None:
        """The operator that turns operands transposed by `perm` into the result transposed by `perm`.

        Operands of another rank, such as a list of boxes, stay as they are.
        """
        return None

    def is_channels_last(self, rank: int) -> bool | None:
        """The image format that this operator takes its operand to be in, or None if it implies none."""
        return None

    def bound(self, sizes: Mapping[str, Dim]) -> Self:
        """This operator with symbols replaced throughout its attributes."""
        return self.map_sizes(lambda dim: dims.substitute(dim, sizes))

    def map_sizes(self, function: Callable[[Dim], Dim]) -> Self:
        """This operator with `function` applied to each symbolic size in its attributes."""
        mapped: Self = _mapped(self, function)
        return mapped

    @property
    def symbols(self) -> frozenset[str]:
        return dims.symbols(_expressions(self))

    def describe(self) -> str:
        """The attributes that differ from their defaults."""
        shown = ((f.name, getattr(self, f.name)) for f in fields(self) if f.repr and getattr(self, f.name) != f.default)
        return " ".join(f"{name}={dims.show(value) if isinstance(value, tuple) else value}" for name, value in shown)


class AlongAxis(Op):
    """An operator that works along its `axis`, on each line of its operands alone."""

    axis: int

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return {axis: Link((axis,) * len(operands)) for axis in range(operands[0].rank) if axis != self.axis}

    def permuted(self, perm: Perm) -> Op:
        return replace(self, axis=perm.index(self.axis))  # type: ignore[call-arg]


def check_axes(checks: Checks, axes: Sequence[int], rank: int) -> None:
    checks.require(all(0 <= axis < rank for axis in axes), f"axes {list(axes)} do not fit rank {rank}")
    checks.require(len(set(axes)) == len(axes), f"axes {list(axes)} repeat")


def check_numbers(checks: Checks, x: TensorType) -> None:
    checks.require(is_float(x.dtype) or is_integer(x.dtype), f"expected numbers, not {x.dtype}")


def check_same_dtype(checks: Checks, *types: TensorType) -> None:
    if any(t.dtype != types[0].dtype for t in types):
        checks.require(False, f"operands must share a dtype, but are {', '.join(map(str, types))}")


def _mapped(thing: Any, function: Callable[[Dim], Dim]) -> Any:
    if isinstance(thing, Expr):
        return function(thing)
    if isinstance(thing, tuple):
        return tuple(_mapped(item, function) for item in thing)
    if (names := _field_names(thing.__class__)) and any(True for _ in _expressions(thing)):
        return replace(thing, **{name: _mapped(getattr(thing, name), function) for name in names})
    return thing


def _expressions(thing: Any) -> Iterator[Expr]:
    parts = thing if isinstance(thing, tuple) else [getattr(thing, name) for name in _field_names(thing.__class__)]
    for part in parts:
        if isinstance(part, Expr):
            yield part
        elif not isinstance(part, int | str):
            yield from _expressions(part)


@cache
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind)) if is_dataclass(kind) else ()
