"""Matrix products."""

from __future__ import annotations

from dataclasses import dataclass

from lissom.ir.dtypes import Array, widened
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
