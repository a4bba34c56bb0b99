"""Matrix products, and distances, which have the same shape."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.ir.dtypes import F32, F64, Array, widened
from lissom.ir.guards import Checks
from lissom.ir.types import TensorType
from lissom.ops.axis_map import AxisMap, Link, broadcasting
from lissom.ops.base import Op, check_numbers, check_same_dtype


@dataclass(frozen=True)
class MatMul(Op):
    """`a @ b` for operands of rank 2 or more. Leading axes broadcast."""

    def infer(self, checks: Checks, a: TensorType, b: TensorType) -> TensorType:
        check_same_dtype(checks, a, b)
        check_numbers(checks, a)
        checks.require(a.rank >= 2 and b.rank >= 2, f"cannot multiply {a} by {b}: both must be matrices")
        checks.equal(a.shape[-1], b.shape[-2], "cannot multiply rows of length {} by columns of length {}")
        return a.with_shape((*checks.broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))

    def evaluate(self, a: Array, b: Array) -> Array:
        product: Array = widened(a) @ widened(b)
        return product.astype(a.dtype, copy=False)

    def axis_map(self, *operands: TensorType) -> AxisMap:
        a, b = operands
        links = broadcasting(a.shape[:-2], b.shape[:-2])
        return links | {len(links): Link((a.rank - 2, None)), len(links) + 1: Link((None, b.rank - 1))}


@dataclass(frozen=True)
class SquaredDistances(Op):
    """|row - column|^2 for each row of `a` and each column of `b`.

    It subtracts first. The expansion into products would cancel for points that are near each other and far from 0.
    """

    def infer(self, checks: Checks, a: TensorType, b: TensorType) -> TensorType:
        check_same_dtype(checks, a, b)
        checks.require(a.rank == b.rank == 2 and a.dtype in (F32, F64), f"expected matrices of floats, not {a} and {b}")
        checks.equal(a.shape[1], b.shape[0], "points with {} and {} coordinates have no distance")
        return a.with_shape((a.shape[0], b.shape[1]))

    def evaluate(self, a: Array, b: Array) -> Array:
        totals = np.zeros((a.shape[0], b.shape[1]), a.dtype)
        for left, right in zip(a.T, b, strict=True):
            totals += np.square(left[:, None] - right)
        return totals

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return MatMul().axis_map(*operands)
