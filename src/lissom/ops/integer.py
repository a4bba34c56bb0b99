"""Products with quantised weights, and tables of bytes. Only the compiler's private copy of a graph holds them."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from lissom.ir.dtypes import F32, F64, I8, I32, I64, U8, Array, DType
from lissom.ir.guards import Checks
from lissom.ir.types import TensorType
from lissom.ops.axis_map import AxisMap, all_but
from lissom.ops.base import Op
from lissom.ops.conv import Conv
from lissom.ops.matmul import MatMul
from lissom.ops.pointwise import Pointwise
from lissom.ops.quantize import Blocks, Dequantize, integer_range

# float32 holds every whole number up to this.
WHOLE_FLOATS = 1 << 24
# The zero point of symmetric 4-bit weights.
USUAL_ZERO = 8
# A smaller block is scaled as if it reached this far, so that its scale is no denormal and has a finite inverse.
LEAST_RANGE = 2.0**-119
ENTRIES = 256


@dataclass(frozen=True)
class Lookup(Pointwise):
    """The entry of a table of bytes that each byte's unsigned bits pick."""

    table: bytes = field(repr=False)

    @classmethod
    def of(cls, table: Array) -> Lookup:
        return cls("lookup", table.dtype, table.tobytes())

    @property
    def result_dtype(self) -> DType:
        return self.dtype

    def infer(self, checks: Checks, *operands: TensorType) -> TensorType:
        return TensorType(self.dtype, operands[0].shape)

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(np.frombuffer(self.table, self.dtype)[operands[0].view(U8)])

    def evaluate_sizes(self, *arrays: Array) -> None:
        return None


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


@dataclass(frozen=True)
class RoundBlocks(Op):
    """Each `block` of a float32 row as int8 with a scale, in a record of 32-bit words. The last is padded with zeros.

    A record holds the bytes, the scale, and the block's sum times `-USUAL_ZERO`, which makes up for the weights' zero
    point. A block that is not all finite has the scale NaN.
    """

    block: int
    depth: int

    @property
    def words(self) -> int:
        return record_words(self.block)

    @property
    def count(self) -> int:
        return -(-self.depth // self.block)

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        checks.equal(x.shape[-1], self.depth, "cannot multiply rows of length {} by columns of length {}")
        return TensorType(I32, (*x.shape[:-1], self.count * self.words))

    def evaluate(self, x: Array) -> Array:
        batch = x.shape[:-1]
        blocks = np.pad(x, [(0, 0)] * len(batch) + [(0, -self.depth % self.block)]).reshape(-1, self.block)
        with np.errstate(all="ignore"):
            largest = np.maximum(np.abs(blocks).max(-1, keepdims=True), F32.type(LEAST_RANGE))
            steps = np.rint(blocks * (127 / largest)).astype(I8, "C")
            scale = largest / 127 + (largest - largest)
            offset = (-USUAL_ZERO * steps.sum(-1, I32, keepdims=True)).astype(F32) * scale
        return np.hstack([part.view(I32) for part in (steps, scale, offset)]).reshape(*batch, self.count * self.words)

    def restored(self, records: Array) -> Array:
        """The rounded rows as float32."""
        each = np.ascontiguousarray(records).reshape(-1, self.words)
        blocks: Array = each[:, :-2].view(I8) * each[:, -2:-1].view(F32)
        return blocks.reshape(*records.shape[:-1], self.count * self.block)[..., : self.depth]

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return all_but([operands[0].rank - 1], operands[0].rank)


@dataclass(frozen=True)
class RoundedMatMul(DequantizingMatMul):
    """The same product, of rows that have been through RoundBlocks."""

    def infer(self, checks: Checks, x: TensorType, weights: TensorType, *_: TensorType) -> TensorType:
        return TensorType(F32, (*x.shape[:-1], weights.shape[1]))

    def evaluate(self, x: Array, *weights: Array) -> Array:
        return super().evaluate(RoundBlocks(self.block, len(weights[0])).restored(x), *weights)


def record_words(block: int) -> int:
    """The length of one of RoundBlocks' records."""
    return block // 4 + 2


def largest_sum(inputs: DType, zero: int | None, weights: Array, depth_axes: int | tuple[int, ...]) -> int:
    """A bound on the magnitude of every partial sum."""
    low, high = integer_range(inputs)
    reach = high - low if zero is None else max(high - zero, zero - low)
    return reach * int(np.abs(weights, dtype=I32).sum(depth_axes, I64).max(initial=0))


def _sums(dtype: DType) -> DType:
    return F32 if dtype == F32 else I32
