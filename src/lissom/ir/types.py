"""The type of a tensor, and permutations of its axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from lissom.ir import dims
from lissom.ir.dims import Dim, Shape
from lissom.ir.dtypes import DType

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
