"""Operators that turn dimensions into tensors, and tensors into dimensions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.ir import dims, limits
from lissom.ir.dims import Dim, Expr, Shape
from lissom.ir.dtypes import I64, U8, Array, DType, is_integer
from lissom.ir.guards import Checks, OpError
from lissom.ir.types import TensorType
from lissom.ops.base import Op


@dataclass(frozen=True)
class Sizes(Op):
    """A small tensor whose elements are dimensions."""

    elements: Shape
    shape: tuple[int, ...]
    dtype: DType = I64

    def infer(self, checks: Checks) -> TensorType:
        limits.check_sizes(self.elements)
        if not all(-(1 << 63) <= size < 1 << 63 for size in self.elements if isinstance(size, int)):
            raise OpError(f"the sizes {dims.show(self.elements)} overflow 64 bits")
        return TensorType(self.dtype, self.shape)

    def evaluate(self) -> Array:
        return np.array(self.elements, I64).astype(self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class Iota(Op):
    """The int64 numbers 0, 1, ... below `count`."""

    count: Dim

    def infer(self, checks: Checks) -> TensorType:
        checks.at_least(self.count, 0, "a count of {} is below {}")
        return TensorType(I64, (self.count,))

    def evaluate(self) -> Array:
        return np.arange(dims.static(self.count), dtype=I64)


@dataclass(frozen=True)
class Measure(Op):
    """Give each element of a small tensor to a symbol, by way of an empty result of shape [0, symbol]."""

    sizes: tuple[Expr, ...]

    @property
    def defines(self) -> tuple[Expr, ...]:
        return self.sizes

    def infer(self, checks: Checks, x: TensorType) -> tuple[TensorType, ...]:
        checks.require(is_integer(x.dtype), f"sizes must be integers, not {x.dtype}")
        checks.equal(x.size, len(self.sizes), "{} elements cannot give {} sizes")
        return tuple(TensorType(U8, (0, size)) for size in self.sizes)

    def evaluate(self, x: Array) -> tuple[Array, ...]:
        if (x < 0).any():
            raise OpError(f"sizes {x.tolist()} include a negative one")
        return tuple(np.empty((0, size), U8) for size in x.flat)
