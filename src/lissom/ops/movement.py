"""Operators that move elements without looking at them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from lissom.ir import dims
from lissom.ir.dims import Dim, Shape
from lissom.ir.dtypes import Array
from lissom.ir.guards import Checks
from lissom.ir.padding import Padding, PaddingMode
from lissom.ir.types import Perm, T, TensorType, permute, replace_at
from lissom.ops.axis_map import AxisMap, Link, all_but, broadcasting, reshaping
from lissom.ops.base import AlongAxis, Op, check_axes, check_same_dtype


@dataclass(frozen=True)
class Movement(Op):
    """An operator that only rearranges elements, in a way that shapes alone decide. It can be a view."""

    def picks_from(self, operands: tuple[T, ...]) -> tuple[T, ...]:
        return operands

    def evaluate_sizes(self, *arrays: Array) -> Array | None:
        return np.asarray(self.evaluate(*arrays), object)


@dataclass(frozen=True)
class Reshape(Movement):
    shape: Shape

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        for dim in self.shape:
            checks.at_least(dim, 0, "a dimension of {} is below {}")
        checks.equal(
            x.size, dims.product(self.shape), f"cannot reshape {{}} elements to {dims.show(self.shape)} ({{}})"
        )
        return x.with_shape(self.shape)

    def evaluate(self, x: Array) -> Array:
        return x.reshape(dims.static_shape(self.shape))

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return reshaping(operands[0].shape, self.shape)

    def resized(self, shape: Shape) -> Op:
        return Reshape(shape)


@dataclass(frozen=True)
class Transpose(Movement):
    perm: Perm

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        checks.require(sorted(self.perm) == list(range(x.rank)), f"{list(self.perm)} does not permute {x.rank} axes")
        return x.with_shape(permute(x.shape, self.perm))

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.perm)

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return {axis: Link((source,)) for axis, source in enumerate(self.perm)}


@dataclass(frozen=True)
class Slice(Movement):
    """On each axis, `shape` elements from `starts` on, `steps` apart. All of them must exist."""

    starts: Shape
    shape: Shape
    steps: tuple[int, ...]

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        checks.require(len(self.starts) == len(self.shape) == len(self.steps) == x.rank, "one slice per axis is needed")
        checks.require(0 not in self.steps, "a slice's step cannot be 0")
        for axis, (start, count, step) in self.cuts(x).items():
            length = x.shape[axis]
            checks.at_least(count, 0, "a slice of {} elements is below {}")
            low, high = (start, start + (count - 1) * step)[:: 1 if step > 0 else -1]
            # An empty slice reads nothing, wherever it starts.
            reads = dims.minimum(count, 1)
            if not dims.at_least(low, 0):
                checks.at_least(reads * low, 0, "a slice reaches index {}, below {}")
            if not dims.at_least(length, high + 1):
                checks.at_least(length, reads * (high + 1), "an axis of length {} is too short for a slice up to {}")
        return x.with_shape(self.shape)

    def evaluate(self, x: Array) -> Array:
        cuts = zip(dims.static_shape(self.starts), dims.static_shape(self.shape), self.steps, strict=True)
        for axis, (start, count, step) in enumerate(cuts):
            before = (slice(None),) * axis
            x = x[(*before, slice(start, None, step))][(*before, slice(count))]
        return x

    def cuts(self, x: TensorType) -> dict[int, tuple[Dim, Dim, int]]:
        """The start, count and step for each axis that is not kept whole."""
        every = enumerate(zip(self.starts, self.shape, self.steps, strict=True))
        return {axis: cut for axis, cut in every if cut != (0, x.shape[axis], 1)}

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return all_but(self.cuts(*operands), len(self.shape))

    def resized(self, shape: Shape) -> Op:
        return replace(self, shape=shape)

    def permuted(self, perm: Perm) -> Op:
        return Slice(permute(self.starts, perm), permute(self.shape, perm), permute(self.steps, perm))


@dataclass(frozen=True)
class Expand(Movement):
    """Repeat the axes of length 1 until the operand has `shape`, which has its rank."""

    shape: Shape

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        checks.require(x.rank == len(self.shape), f"cannot expand {x} to {dims.show(self.shape)}")
        for dim in self.shape:
            checks.at_least(dim, 0, "a dimension of {} is below {}")
        checks.broadcast(self.shape, x.shape)
        for old, new in zip(x.shape, self.shape, strict=True):
            if new == 1:
                checks.equal(old, 1, "cannot expand an axis of length {} to {}")
        return x.with_shape(self.shape)

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, dims.static_shape(self.shape))

    def axis_map(self, *operands: TensorType) -> AxisMap:
        (x,) = operands
        return {axis: link for axis, link in broadcasting(x.shape).items() if x.shape[axis] in (1, self.shape[axis])}

    def resized(self, shape: Shape) -> Op:
        return Expand(shape)

    def permuted(self, perm: Perm) -> Op:
        return Expand(permute(self.shape, perm))


@dataclass(frozen=True)
class Concat(Movement, AlongAxis):
    axis: int

    def infer(self, checks: Checks, *parts: TensorType) -> TensorType:
        checks.require(bool(parts), "there is nothing to concatenate")
        check_same_dtype(checks, *parts)
        check_axes(checks, [self.axis], parts[0].rank)
        shape = list(parts[0].shape)
        for part in parts[1:]:
            checks.require(part.rank == len(shape), f"cannot concatenate {parts[0]} and {part}")
            for axis, dim in enumerate(part.shape):
                if axis != self.axis:
                    shape[axis] = checks.equal(shape[axis], dim, "cannot concatenate parts of sizes {} and {}")
        return parts[0].with_shape(replace_at(shape, self.axis, sum(part.shape[self.axis] for part in parts)))

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)


@dataclass(frozen=True)
class Pad(Op):
    """A second operand, of the first's rank and one element, takes the place of a CONSTANT padding's value."""

    padding: Padding

    def infer(self, checks: Checks, x: TensorType, fill: TensorType | None = None) -> TensorType:
        checks.require(fill in (None, x.with_shape([1] * x.rank)), f"cannot pad {x} with {fill}")
        return x.with_shape(self.padding.padded_shape(checks, x.dtype, x.shape))

    def evaluate(self, x: Array, fill: Array | None = None) -> Array:
        padding = self.padding if fill is None else replace(self.padding, value=fill.item())
        return padding.apply(x, range(x.ndim))

    def picks_from(self, operands: tuple[T, ...]) -> tuple[T, ...]:
        return () if self.padding.mode is PaddingMode.ANTI_PERIODIC else operands

    def axis_map(self, *operands: TensorType) -> AxisMap:
        padded = [axis for axis, pair in enumerate(self.padding.widths) if pair != (0, 0)]
        return all_but(padded, operands[0].rank, len(operands) - 1)

    def permuted(self, perm: Perm) -> Op:
        return Pad(replace(self.padding, widths=permute(self.padding.widths, perm)))

    def describe(self) -> str:
        return str(self.padding)
