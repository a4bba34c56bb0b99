"""Products with a matrix that is never held dense."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.ir.dtypes import Array, widened
from lissom.ir.guards import Checks
from lissom.ir.types import TensorType, replace_at
from lissom.ops.axis_map import AxisMap, all_but
from lissom.ops.base import Op, check_same_dtype


@dataclass(frozen=True)
class SparseMatMul(Op):
    """`x @ w` for a constant `w` of [depth, columns], given as the CSR arrays of its transpose.

    The kernel follows pointers and indices unchecked, so they must be validated constants that nobody else holds.
    """

    depth: int
    columns: int
    # Whether the last two axes of `x`, and of the result, are swapped: `w.T @ x`, which is the faster form.
    transposed: bool = False

    def infer(
        self, checks: Checks, x: TensorType, pointers: TensorType, indices: TensorType, values: TensorType
    ) -> TensorType:
        check_same_dtype(checks, x, values)
        checks.require(x.rank > self.transposed, f"cannot multiply {x} by a matrix")
        fits = pointers.shape == (self.columns + 1,) and indices.shape == values.shape and values.rank == 1
        checks.require(fits, f"{pointers}, {indices} and {values} are not {self.columns} compressed columns")
        axis = x.rank - 1 - self.transposed
        checks.equal(x.shape[axis], self.depth, "cannot multiply rows of length {} by columns of length {}")
        return x.with_shape(replace_at(x.shape, axis, self.columns))

    def evaluate(self, x: Array, pointers: Array, indices: Array, values: Array) -> Array:
        x = x.mT if self.transposed else x
        weights, filled = widened(values), np.flatnonzero(np.diff(pointers))
        product = np.zeros((*x.shape[:-1], self.columns), x.dtype)
        for row in np.ndindex(x.shape[:-1]):
            product[row][filled] = np.add.reduceat(x[row][indices] * weights, pointers[filled])
        return product.mT if self.transposed else product

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return all_but([operands[0].rank - 1 - self.transposed], operands[0].rank, len(operands) - 1)
