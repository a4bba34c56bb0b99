"""Between real numbers and the integers that stand for them: real = (stored - zero point) * scale.

The operands are the tensor, the scale and the zero point, all of one rank. Scale and zero point broadcast
against the tensor, except that with `blocks` each of their elements serves a run of elements on one axis.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np

from lissom.ir import dims, dtypes
from lissom.ir.dtypes import F64, I32, I64, Array, DType, widened
from lissom.ir.guards import Checks
from lissom.ir.types import Perm, TensorType
from lissom.ops.axis_map import AxisMap, broadcasting
from lissom.ops.base import Op, check_axes, check_same_dtype

# Where a tie goes. ONNX rounds to even, TFLite away from zero.
Rounding: TypeAlias = Literal["half_even", "half_away"]


@dataclass(frozen=True)
class Blocks:
    axis: int
    size: int


@dataclass(frozen=True)
class Affine(Op):
    blocks: Blocks | None = field(default=None, kw_only=True)

    def check_parameters(self, checks: Checks, x: TensorType, scale: TensorType, zero: TensorType) -> None:
        if self.blocks:
            check_axes(checks, [self.blocks.axis], x.rank)
            checks.require(self.blocks.size > 0, f"a block cannot hold {self.blocks.size} elements")
        for parameter in (scale, zero):
            checks.require(parameter.rank == x.rank, f"a scale or zero point {parameter} does not fit {x}")
            for axis, (given, length) in enumerate(zip(parameter.shape, x.shape, strict=True)):
                if given != 1:
                    run = self.blocks.size if self.blocks and self.blocks.axis == axis else 1
                    checks.equal(given, dims.ceildiv(length, run), "{} scales or zero points are given for {}")

    def spread(self, parameter: Array, x: Array) -> Array:
        """A scale or zero point that broadcasts against x."""
        if self.blocks is None or parameter.shape[axis := self.blocks.axis] == 1:
            return parameter
        return parameter.take(np.arange(x.shape[axis]) // self.blocks.size, axis)

    def axis_map(self, *operands: TensorType) -> AxisMap:
        links = broadcasting(*(x.shape for x in operands))
        return {axis: link for axis, link in links.items() if not self.blocks or axis != self.blocks.axis}

    def permuted(self, perm: Perm) -> Op:
        return replace(self, blocks=Blocks(perm.index(self.blocks.axis), self.blocks.size)) if self.blocks else self


@dataclass(frozen=True)
class Quantize(Affine):
    """round(x / scale) + zero point, saturated to the zero point's dtype. NaN gives the zero point."""

    rounding: Rounding

    def infer(self, checks: Checks, x: TensorType, scale: TensorType, zero: TensorType) -> TensorType:
        self.check_parameters(checks, x, scale, zero)
        check_same_dtype(checks, x, scale)
        checks.require(dtypes.is_float(scale.dtype), f"a scale must be a float, not {scale.dtype}")
        fits = dtypes.is_integer(zero.dtype) and zero.dtype.itemsize <= 4
        checks.require(fits, f"cannot quantise to {zero.dtype}")
        return TensorType(zero.dtype, x.shape)

    def evaluate(self, x: Array, scale: Array, zero: Array) -> Array:
        ratio = np.nan_to_num((widened(x) / widened(self.spread(scale, x))).astype(x.dtype).astype(F64))
        steps = np.rint(ratio) if self.rounding == "half_even" else np.trunc(ratio + np.copysign(0.5, ratio))
        stored: Array = np.clip(steps + self.spread(zero, x).astype(F64), *integer_range(zero.dtype))
        return stored.astype(I64).astype(zero.dtype)


@dataclass(frozen=True)
class Dequantize(Affine):
    """The real numbers, in the scale's dtype. What is stored may also be a narrow float.

    A scale of int32 gives integers, for a product whose sums are to stay integers.
    """

    foldable = False

    # Whether a product with these weights may round its other operand to 8 bits, in the same blocks.
    allows_rounding: bool = field(default=False, kw_only=True)

    def infer(self, checks: Checks, x: TensorType, scale: TensorType, zero: TensorType) -> TensorType:
        self.check_parameters(checks, x, scale, zero)
        check_same_dtype(checks, x, zero)
        fits = dtypes.is_float(scale.dtype) or (scale.dtype == I32 and dtypes.is_integer(x.dtype))
        checks.require(fits, f"{x.dtype} cannot have a scale of {scale.dtype}")
        return TensorType(scale.dtype, x.shape)

    def evaluate(self, x: Array, scale: Array, zero: Array) -> Array:
        factor = widened(self.spread(scale, x))
        exact = factor.dtype if x.dtype.itemsize <= 2 else F64
        steps = x.astype(exact) - self.spread(zero, x).astype(exact)
        return np.asarray(steps.astype(factor.dtype) * factor).astype(scale.dtype, copy=False)


def integer_range(dtype: DType) -> tuple[int, int]:
    """The least and greatest value of an integer type, also of one narrower than a byte."""
    low, high = dtypes.limits(dtype)
    return int(low), int(high)
