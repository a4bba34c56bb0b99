"""Products with quantised weights. Only the compiler's private copy of a graph holds them."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from lissom.ir.dtypes import F32, F64, I32, I64, Array, DType
from lissom.ir.guards import Checks
from lissom.ir.types import TensorType
from lissom.ops.axis_map import AxisMap, all_but
from lissom.ops.base import Op
from lissom.ops.conv import Conv
from lissom.ops.matmul import MatMul
from lissom.ops.quantize import Blocks, Dequantize, integer_range

# float32 holds every whole number up to this.
WHOLE_FLOATS = 1 << 24


@dataclass(frozen=True)
class IntegerProduct(Op):
    """Exact sums of (x - zero) times integer weights, in int32. If x is whole numbers in float32, so are the sums."""

    zero: int = field(default=0, kw_only=True)

    def infer(self, checks: Checks, x: TensorType, w: TensorType) -> TensorType:
        sums = _sums(x.dtype)
        result: TensorType = super().infer(checks, TensorType(sums, x.shape), TensorType(sums, w.shape))  # type: ignore[assignment]
        return result

    def evaluate(self, x: Array, w: Array) -> Array:
        sums: Array = super().evaluate(x.astype(F64) - self.zero, w.astype(F64))  # type: ignore[assignment]
        return sums.astype(I64).astype(_sums(x.dtype))


@dataclass(frozen=True)
class IntegerMatMul(IntegerProduct, MatMul):
    pass


@dataclass(frozen=True)
class IntegerConv(IntegerProduct, Conv):
    pass


@dataclass(frozen=True)
class DequantizingMatMul(Op):
    """x @ Dequantize(weights, scale, zero), where each scale and zero point serves `block` rows of one column."""

    block: int

    def infer(self, checks: Checks, x: TensorType, weights: TensorType, *_: TensorType) -> TensorType:
        return MatMul().infer(checks, x, TensorType(x.dtype, weights.shape))

    def evaluate(self, x: Array, *weights: Array) -> Array:
        return MatMul().evaluate(x, Dequantize(blocks=Blocks(0, self.block)).evaluate(*weights))

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return all_but([operands[0].rank - 1], operands[0].rank, len(operands) - 1)


def largest_sum(inputs: DType, zero: int | None, weights: Array, depth_axes: int | tuple[int, ...]) -> int:
    """A bound on the magnitude of every partial sum."""
    low, high = integer_range(inputs)
    reach = high - low if zero is None else max(high - zero, zero - low)
    return reach * int(np.abs(weights, dtype=I32).sum(depth_axes, I64).max(initial=0))


def _sums(dtype: DType) -> DType:
    return F32 if dtype == F32 else I32
