"""Operators that follow the order of the elements along one axis."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lissom.ir import dims, dtypes
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, F64, I64, Array, DType, widened
from lissom.ir.guards import Checks
from lissom.ir.types import TensorType, replace_at
from lissom.ops.base import AlongAxis, check_axes


@dataclass(frozen=True)
class Cumulative(AlongAxis):
    """Running sums or products, from the far end if `reverse`. If `exclusive`, an element is not in its own."""

    kind: Literal["sum", "prod"]
    axis: int
    exclusive: bool = False
    reverse: bool = False

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        check_axes(checks, [self.axis], x.rank)
        checks.require(dtypes.is_float(x.dtype) or dtypes.is_integer(x.dtype), f"cannot accumulate {x.dtype}")
        return x

    def accumulator(self, dtype: DType) -> DType:
        """The dtype of the running total. A float32 sum would drift."""
        return F64 if self.kind == "sum" and dtype == F32 else dtype

    def evaluate(self, x: Array) -> Array:
        combine = np.add if self.kind == "sum" else np.multiply
        direction = -1 if self.reverse else 1
        rows = np.moveaxis(widened(x), self.axis, 0)[::direction]
        totals = combine.accumulate(rows, dtype=self.accumulator(rows.dtype))
        if self.exclusive:
            totals = np.concatenate([np.full_like(totals[:1], combine.identity), totals[:-1]])
        return np.moveaxis(totals[::direction], 0, self.axis).astype(x.dtype, copy=False)


@dataclass(frozen=True)
class TopK(AlongAxis):
    """The `count` largest or smallest elements, best first, and their indices.

    Of equal elements the earlier comes first. NaN is larger than any number.
    """

    count: Dim
    axis: int
    largest: bool = True

    def infer(self, checks: Checks, x: TensorType) -> tuple[TensorType, ...]:
        check_axes(checks, [self.axis], x.rank)
        checks.at_least(self.count, 0, "a count of {} is below {}")
        checks.at_least(x.shape[self.axis], self.count, "an axis of length {} has no top {}")
        shape = replace_at(x.shape, self.axis, self.count)
        return x.with_shape(shape), TensorType(I64, shape)

    def evaluate(self, x: Array) -> tuple[Array, ...]:
        rows = np.moveaxis(widened(x), self.axis, -1)
        if self.largest:
            order = rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(rows, kind="stable")
        indices = np.moveaxis(order[..., : dims.static(self.count)], -1, self.axis).astype(I64)
        return np.take_along_axis(x, indices, self.axis), indices
