"""The types of tensors and of their containers, and permutations of axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from lissom.ir import dims
from lissom.ir.dims import Dim, Shape
from lissom.ir.dtypes import Array, DType
from lissom.ir.guards import OpError

T = TypeVar("T")

# As in numpy.transpose: axis i of the result is axis perm[i] of the source.
Perm: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def nbytes(self) -> Dim:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Sequence[Dim]) -> TensorType:
        return TensorType(self.dtype, tuple(shape))

    def __str__(self) -> str:
        return f"{self.dtype}{dims.show(self.shape)}"


@dataclass(frozen=True)
class UnrankedType(TensorType):
    """An input that a file gives no shape at all. No graph is built before a caller supplies one."""

    shape: Shape = ()

    def __str__(self) -> str:
        return f"{self.dtype}[...]"


@dataclass(frozen=True)
class Outline:
    """What the tensors in a container have in common. None stands for a size, or a rank, that varies."""

    dtype: DType
    shape: tuple[int | None, ...] | None
    # True for a container that is certainly empty, so that any shape can still join it.
    is_vacant: bool = False

    def __str__(self) -> str:
        shape = ["..."] if self.shape is None else ["?" if dim is None else dim for dim in self.shape]
        return f"{self.dtype}{dims.show(shape)}"


@dataclass(frozen=True)
class ContainerType(TensorType):
    """A Python object that holds tensors. It travels `boxed`, as a scalar of dtype object."""

    dtype: DType = field(default=np.dtype(object))
    shape: Shape = ()
    content: Outline | TensorType = field(kw_only=True)

    def with_shape(self, shape: Sequence[Dim]) -> TensorType:
        return super().with_shape(shape) if shape else self

    def __str__(self) -> str:
        return f"{type(self).__name__.removesuffix('Type').lower()}({self.content})"


@dataclass(frozen=True)
class SequenceType(ContainerType):
    """A list."""


@dataclass(frozen=True)
class OptionalType(ContainerType):
    """The content itself, or None."""


@dataclass(frozen=True)
class MapType(ContainerType):
    """A dict."""

    key: DType = field(kw_only=True)


def bind_sizes(sizes: dict[str, int], declared: TensorType, array: Array) -> None:
    for dim, length in zip(declared.shape, array.shape, strict=True):
        if name := dims.symbol_name(dim):
            sizes.setdefault(name, length)


def boxed(thing: Any, known: TensorType) -> Array:
    """The array that stands for a tensor or a container inside a graph."""
    if not isinstance(known, ContainerType):
        return np.asarray(thing)
    box = np.empty((), object)
    box[()] = thing
    return box


def is_box(array: Array) -> bool:
    return array.dtype.hasobject and array.ndim == 0 and not isinstance(array[()], str)


def unboxed(array: Array, known: TensorType) -> Any:
    return array[()] if isinstance(known, ContainerType) else array


def content_of(known: TensorType) -> Outline | TensorType:
    """How a container describes an element of this type."""
    if isinstance(known, ContainerType):
        return known
    return Outline(known.dtype, tuple(dim if isinstance(dim, int) else None for dim in known.shape))


def common_content(a: Outline | TensorType, b: Outline | TensorType) -> Outline | TensorType:
    """The narrowest description that fits the elements of two containers."""
    if isinstance(a, ContainerType) and isinstance(b, ContainerType) and type(a) is type(b):
        return replace(a, content=common_content(a.content, b.content))
    if not (isinstance(a, Outline) and isinstance(b, Outline) and a.dtype == b.dtype):
        raise OpError(f"the types {a} and {b} do not match")
    if a.is_vacant or b.is_vacant:
        return b if a.is_vacant else a
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Outline(a.dtype, None)
    return Outline(a.dtype, tuple(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True)))


def permute(items: Sequence[T], perm: Perm) -> tuple[T, ...]:
    return tuple(items[axis] for axis in perm)


def inverse(perm: Perm) -> Perm:
    return tuple(perm.index(axis) for axis in range(len(perm)))


def is_identity(perm: Perm) -> bool:
    return perm == tuple(range(len(perm)))


def to_channels_last(rank: int) -> Perm:
    return (0, *range(2, rank), 1)


def to_channels_first(rank: int) -> Perm:
    return (0, rank - 1, *range(1, rank - 1))


def replace_at(items: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    return (*items[:axis], *new, *items[axis + 1 :])
