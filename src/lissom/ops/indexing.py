"""Reading and writing at indices that are data. Both follow NumPy's advanced indexing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from lissom.ir.dims import Shape
from lissom.ir.dtypes import I64, Array, is_integer, widened
from lissom.ir.guards import Checks, OpError
from lissom.ir.types import T, TensorType
from lissom.ops.axis_map import AxisMap, all_but, broadcasting
from lissom.ops.base import Op, check_axes, check_same_dtype


@dataclass(frozen=True)
class Gather(Op):
    """`data[:, ..., i, j, ...]`, with one index operand for each axis from `axis` on. Indices broadcast."""

    axis: int

    def infer(self, checks: Checks, data: TensorType, *indices: TensorType) -> TensorType:
        picked = _index_shape(checks, data, self.axis, indices)
        return data.with_shape((*data.shape[: self.axis], *picked, *data.shape[self.axis + len(indices) :]))

    def evaluate(self, data: Array, *indices: Array) -> Array:
        key: Any = (*[slice(None)] * self.axis, *_checked(indices, data.shape[self.axis :]), Ellipsis)
        return np.asarray(data[key], data.dtype)

    def picks_from(self, operands: tuple[T, ...]) -> tuple[T, ...]:
        return operands[:1]

    def axis_map(self, *operands: TensorType) -> AxisMap:
        data, *indices = operands
        picked = broadcasting((), *(index.shape for index in indices)).values()
        kept = [*all_but((), data.rank, len(indices)).values()]
        return dict(enumerate([*kept[: self.axis], *picked, *kept[self.axis + len(indices) :]]))

    def evaluate_sizes(self, *arrays: Array) -> Array | None:
        data, *indices = arrays
        if all(isinstance(element, int) for index in indices for element in index.flat):
            return self.evaluate(data, *(index.astype(I64) for index in indices))
        return None


@dataclass(frozen=True)
class Scatter(Op):
    """A copy of data after `data[i, j, ...] = updates`, in index order. Operands: data, updates, indices."""

    combine: Literal["replace", "add", "mul", "min", "max"] = "replace"

    def infer(self, checks: Checks, data: TensorType, updates: TensorType, *indices: TensorType) -> TensorType:
        check_same_dtype(checks, data, updates)
        checks.require(self.combine == "replace" or not data.dtype.hasobject, f"strings have no {self.combine!r}")
        expected = (*_index_shape(checks, data, 0, indices), *data.shape[len(indices) :])
        checks.require(updates.rank == len(expected), f"updates {updates} must have rank {len(expected)}")
        for given, wanted in zip(updates.shape, expected, strict=True):
            checks.equal(given, wanted, "updates have an axis of length {} where the indices need {}")
        return data

    def evaluate(self, data: Array, updates: Array, *indices: Array) -> Array:
        result, key = data.copy(), _checked(indices, data.shape)
        if self.combine == "replace":
            result[key] = updates
            return result
        combine = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}[self.combine]
        combine.at(result := widened(result), key, widened(updates))
        return result.astype(data.dtype, copy=False)


def _index_shape(checks: Checks, data: TensorType, axis: int, indices: Sequence[TensorType]) -> Shape:
    checks.require(bool(indices), "at least one index is needed")
    check_axes(checks, range(axis, axis + len(indices)), data.rank)
    for index in indices:
        checks.require(is_integer(index.dtype), f"indices must be integers, not {index.dtype}")
    return checks.broadcast(*(index.shape for index in indices))


def _checked(indices: Sequence[Array], lengths: Sequence[int]) -> tuple[Array, ...]:
    for index, length in zip(indices, lengths, strict=False):
        outside = index[(index < -length) | (index >= length)]
        if outside.size:
            raise OpError(f"index {outside.flat[0]} is out of range for an axis of length {length}")
    return tuple(index.astype(I64) for index in indices)
