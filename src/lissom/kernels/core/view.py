"""Where a tensor lives: a buffer, and strides into it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lissom.codegen.target import CACHE_LINE
from lissom.ir import dims
from lissom.ir.dims import Dim, Shape
from lissom.ir.dtypes import Array, DType
from lissom.ir.types import Perm, TensorType, permute, replace_at
from lissom.runtime.weights import Weight


@dataclass(eq=False)
class Buffer:
    """Memory in the arena, unless it is the caller's, which is `external`, or a constant."""

    nbytes: Dim
    data: Array | None = None
    external: bool = False
    # Where a constant is stored, once a kernel reads it.
    weight: Weight | None = None

    @property
    def is_constant(self) -> bool:
        return self.data is not None or self.weight is not None


@dataclass(frozen=True)
class View:
    buffer: Buffer
    dtype: DType
    shape: Shape
    # Strides and offset count elements. An axis of length 1 has stride 0.
    strides: Shape
    offset: Dim = 0

    def __post_init__(self) -> None:
        strides = tuple(0 if length == 1 else stride for length, stride in zip(self.shape, self.strides, strict=True))
        object.__setattr__(self, "strides", strides)

    @classmethod
    def new(cls, kind: TensorType, external: bool = False) -> View:
        return cls(Buffer(kind.nbytes, external=external), kind.dtype, kind.shape, dense_strides(kind.shape))

    @classmethod
    def staggered(cls, kind: TensorType) -> View:
        length = kind.shape[-1]
        return cls.new(kind.with_shape((*kind.shape[:-1], length + stagger(kind)))).narrow(-1, 0, length)

    @classmethod
    def of(cls, array: Array) -> View:
        """A constant. Its elements are only gathered into one piece if a kernel turns out to read them."""
        return cls(Buffer(array.nbytes, data=array), array.dtype, array.shape, dense_strides(array.shape))

    @classmethod
    def stored(cls, weight: Weight, dtype: DType, shape: Shape) -> View:
        return cls(Buffer(weight.nbytes, weight=weight), dtype, shape, dense_strides(shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def distinct(self) -> Dim:
        """The size, without the repeats of broadcasting."""
        return dims.product(length for length, stride in zip(self.shape, self.strides, strict=True) if stride != 0)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def is_dense(self) -> bool:
        return self == replace(self, strides=dense_strides(self.shape))

    @property
    def has_dense_rows(self) -> bool:
        return not self.shape or self.shape[-1] == 1 or self.strides[-1] == 1

    @property
    def constant(self) -> Array | None:
        data = self.buffer.data
        if data is None or not dims.is_static((*self.shape, *self.strides, self.offset)):
            return None
        if self.is_dense and self.shape == data.shape:
            return data
        first = np.ascontiguousarray(data).reshape(-1)[dims.static(self.offset) :]
        strides = [stride * data.itemsize for stride in dims.static_shape(self.strides)]
        return np.lib.stride_tricks.as_strided(first, dims.static_shape(self.shape), strides, writeable=False).view(
            self.dtype
        )

    def bits(self) -> View:
        """The same memory as unsigned integers, which is all that moving it needs."""
        return replace(self, dtype=np.dtype(f"u{self.dtype.itemsize}"))

    def transpose(self, perm: Perm) -> View:
        return replace(self, shape=permute(self.shape, perm), strides=permute(self.strides, perm))

    def move_axis(self, source: int, destination: int) -> View:
        perm = [axis for axis in range(self.rank) if axis != source % self.rank]
        perm.insert(destination % self.rank, source % self.rank)
        return self.transpose(tuple(perm))

    def narrow(self, axis: int, start: Dim, count: Dim, step: int = 1) -> View:
        axis %= self.rank
        stride = self.strides[axis]
        shape, strides = replace_at(self.shape, axis, count), replace_at(self.strides, axis, stride * step)
        return replace(self, shape=shape, strides=strides, offset=self.offset + start * stride)

    def reversed(self, axis: int) -> View:
        return self.narrow(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def split_axis(self, axis: int, *lengths: Dim) -> View:
        """One axis as several, the first outermost."""
        axis %= self.rank
        strides = [self.strides[axis] * stride for stride in dense_strides(lengths)]
        return replace(
            self, shape=replace_at(self.shape, axis, *lengths), strides=replace_at(self.strides, axis, *strides)
        )

    def new_axis(self, axis: int) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape.insert(axis, 1)
        strides.insert(axis, 0)
        return replace(self, shape=tuple(shape), strides=tuple(strides))

    def drop_axis(self, axis: int) -> View:
        """Keep only the first index of an axis."""
        axis %= self.rank
        return replace(self, shape=replace_at(self.shape, axis), strides=replace_at(self.strides, axis))

    def expand(self, shape: Shape) -> View:
        """Broadcast. Where the lengths differ and neither is 1, a guard has shown them to be equal."""
        return replace(self, shape=shape, strides=(0,) * (len(shape) - self.rank) + self.strides)

    def as_dense(self, shape: Shape) -> View:
        """A dense view's elements in another shape."""
        assert self.is_dense
        return replace(self, shape=shape, strides=dense_strides(shape))

    def reshape(self, shape: Shape) -> View | None:
        """The same elements in another shape, if strides can express that."""
        if self.is_dense:
            return self.as_dense(shape)
        (runs,) = collapse([self])
        pending, strides = list(zip(runs.shape, runs.strides, strict=True)), []
        covered: Dim = 1
        for length in reversed(shape):
            strides.append(pending[-1][1] * covered if pending else 0)
            covered = covered * length
            if pending and covered == pending[-1][0]:
                covered = 1
                pending.pop()
        return None if pending or covered != 1 else replace(self, shape=shape, strides=tuple(reversed(strides)))


def stagger(kind: TensorType) -> int:
    """The elements to add to each row, where rows would otherwise crowd into a few sets of the cache."""
    return CACHE_LINE // kind.dtype.itemsize if kind.shape[-1] * kind.dtype.itemsize % (8 * CACHE_LINE) == 0 else 0


def dense_strides(shape: Sequence[Dim]) -> Shape:
    return tuple(dims.product(shape[axis + 1 :]) for axis in range(len(shape)))


def collapse(views: Sequence[View], start: int = 0, stop: int | None = None) -> list[View]:
    """Merge the axes from `start` to `stop` as far as all the views allow, into no fewer than one."""
    stop = views[0].rank if stop is None else stop
    lengths: list[Dim] = []
    strides: list[list[Dim]] = []
    for axis in range(start, stop):
        length, inner = views[0].shape[axis], [view.strides[axis] for view in views]
        if length == 1:
            continue
        if lengths and strides[-1] == [stride * length for stride in inner]:
            lengths[-1], strides[-1] = lengths[-1] * length, inner
        else:
            lengths.append(length)
            strides.append(inner)
    lengths, strides = lengths or [1], strides or [[0] * len(views)]
    return [
        replace(
            view,
            shape=(*view.shape[:start], *lengths, *view.shape[stop:]),
            strides=(*view.strides[:start], *(merged[which] for merged in strides), *view.strides[stop:]),
        )
        for which, view in enumerate(views)
    ]
