"""Operators that look along whole axes. Reduced axes stay, with length 1."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from lissom.ir import dtypes
from lissom.ir.dtypes import I64, Array, widened
from lissom.ir.guards import Checks
from lissom.ir.types import Perm, T, TensorType, replace_at
from lissom.ops.axis_map import AxisMap, all_but
from lissom.ops.base import AlongAxis, Op, check_axes

Reduction: TypeAlias = Literal["sum", "mean", "prod", "min", "max"]


class AlongAxes(Op):
    """An operator that works across all its `axes` at once."""

    axes: tuple[int, ...]

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return all_but(self.axes, operands[0].rank)

    def permuted(self, perm: Perm) -> Op:
        return replace(self, axes=tuple(sorted(map(perm.index, self.axes))))  # type: ignore[call-arg]


@dataclass(frozen=True)
class Reduce(AlongAxes):
    kind: Reduction
    axes: tuple[int, ...]

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        check_axes(checks, self.axes, x.rank)
        return x.with_shape([1 if axis in self.axes else dim for axis, dim in enumerate(x.shape)])

    def evaluate(self, x: Array) -> Array:
        if self.kind in ("min", "max"):
            lowest, highest = dtypes.limits(x.dtype)
            pick, start = (np.min, highest) if self.kind == "min" else (np.max, lowest)
            return np.asarray(pick(widened(x), self.axes, keepdims=True, initial=start)).astype(x.dtype)
        wide = np.float64 if dtypes.is_float(x.dtype) else None
        total = (np.prod if self.kind == "prod" else np.sum)(widened(x), self.axes, wide, keepdims=True)
        if self.kind == "mean":
            total = total / math.prod(x.shape[axis] for axis in self.axes)
        return np.asarray(total).astype(x.dtype)

    def picks_from(self, operands: tuple[T, ...]) -> tuple[T, ...]:
        return operands if self.kind in ("min", "max") else ()

    def evaluate_sizes(self, *arrays: Array) -> Array | None:
        if self.kind not in ("sum", "prod"):
            return None
        return np.asarray((np.sum if self.kind == "sum" else np.prod)(arrays[0], self.axes, keepdims=True), object)


@dataclass(frozen=True)
class ArgReduce(AlongAxis):
    """The index of the first extreme element along an axis, or of the `last`."""

    kind: Literal["min", "max"]
    axis: int
    last: bool = False

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        check_axes(checks, [self.axis], x.rank)
        checks.at_least(x.shape[self.axis], 1, "an axis of length {} has no extreme: it needs {} element")
        return TensorType(I64, replace_at(x.shape, self.axis, 1))

    def evaluate(self, x: Array) -> Array:
        find = np.argmin if self.kind == "min" else np.argmax
        found: Array = find(np.flip(x, self.axis) if self.last else x, self.axis, keepdims=True).astype(I64)
        return x.shape[self.axis] - 1 - found if self.last else found


@dataclass(frozen=True)
class Softmax(AlongAxis):
    axis: int
    log: bool = False

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        check_axes(checks, [self.axis], x.rank)
        checks.require(dtypes.is_float(x.dtype), f"softmax needs floats, not {x.dtype}")
        return x

    def evaluate(self, x: Array) -> Array:
        shifted = widened(x) - widened(x).max(self.axis, keepdims=True, initial=-np.inf)
        # The total less the peak's own 1, beside which a tiny log-probability would round to 0.
        peaks = (shifted == 0).astype(shifted.dtype)
        rest = (np.exp(shifted) - peaks).sum(self.axis, keepdims=True) + (peaks.sum(self.axis, keepdims=True) - 1)
        result: Array = shifted - np.log1p(rest) if self.log else np.exp(shifted) / (1 + rest)
        return result.astype(x.dtype, copy=False)


@dataclass(frozen=True)
class Norm(AlongAxes):
    """(x - mean) / sqrt(variance + epsilon) over `axes`; the mean is taken as 0 unless `centred`.

    Scale and shift are separate pointwise operators, which the compiler fuses back in.
    """

    axes: tuple[int, ...]
    epsilon: float
    centred: bool = True
    # False leaves x - mean. Only the compiler makes that.
    scaled: bool = True

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        check_axes(checks, self.axes, x.rank)
        checks.require(dtypes.is_float(x.dtype), f"normalisation needs floats, not {x.dtype}")
        return x

    def evaluate(self, x: Array) -> Array:
        mean = Reduce("mean", self.axes).evaluate
        deviation = widened(x) - mean(widened(x)) if self.centred else widened(x)
        spread = np.sqrt(mean(deviation * deviation) + self.epsilon) if self.scaled else 1
        return np.asarray(deviation / spread).astype(x.dtype, copy=False)

    def is_channels_last(self, rank: int) -> bool | None:
        return spatial_format(self.axes, rank)


def spatial_format(axes: tuple[int, ...], rank: int) -> bool | None:
    """Whether an operator on exactly these spatial axes implies channels last, channels first or nothing."""
    formats = {tuple(range(1, rank - 1)): True, tuple(range(2, rank)): False}
    return formats.get(tuple(sorted(axes))) if rank >= 4 else None
