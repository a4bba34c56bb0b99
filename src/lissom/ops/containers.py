"""Sequences and optionals. They are Python objects, so these operators always run on the host."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from lissom.ir import dims
from lissom.ir.dims import Dim, Expr
from lissom.ir.dtypes import Array
from lissom.ir.guards import Checks, OpError
from lissom.ir.types import TensorType, boxed, unboxed
from lissom.ops.base import Op


@dataclass(frozen=True)
class ContainerOp(Op):
    """An operator on containers. Its builder gives the result's type, whose symbols are read off the result."""

    foldable: ClassVar[bool] = False

    result: TensorType = field(repr=False)

    @property
    def defines(self) -> tuple[Expr, ...]:
        return tuple(dim for dim in self.result.shape if isinstance(dim, Expr))

    def infer(self, checks: Checks, *operands: TensorType) -> TensorType:
        return self.result

    def checked(self, thing: object) -> Array:
        """An element of a container as this operator's result. The container's type may have come from a file."""
        array, expected = boxed(thing, self.result), self.result
        sizes: list[tuple[int, Dim]] = list(zip(array.shape, expected.shape, strict=False))
        if (array.dtype, array.ndim) != (expected.dtype, expected.rank) or any(
            isinstance(wanted, int) and given != wanted for given, wanted in sizes
        ):
            raise OpError(f"expected {expected}, not {array.dtype}{dims.show(array.shape)}")
        return array


@dataclass(frozen=True)
class MakeSequence(ContainerOp):
    def evaluate(self, *elements: Array) -> Array:
        # Copies, because a container outlives the buffers that its elements arrive in.
        return boxed([element.copy() for element in elements], self.result)


@dataclass(frozen=True)
class SequenceLength(ContainerOp):
    def evaluate(self, sequence: Array) -> Array:
        return np.array(len(sequence[()]), self.result.dtype)


@dataclass(frozen=True)
class SequenceAt(ContainerOp):
    def evaluate(self, sequence: Array, position: Array) -> Array:
        elements = sequence[()]
        return self.checked(elements[place(position.item(), len(elements))])


@dataclass(frozen=True)
class SequenceInsert(ContainerOp):
    def evaluate(self, sequence: Array, element: Array, position: Array | None = None) -> Array:
        elements = list(sequence[()])
        at = len(elements) if position is None else place(position.item(), len(elements), is_gap=True)
        elements.insert(at, element.copy())
        return boxed(elements, self.result)


@dataclass(frozen=True)
class SequenceErase(ContainerOp):
    def evaluate(self, sequence: Array, position: Array) -> Array:
        elements = list(sequence[()])
        del elements[place(position.item(), len(elements))]
        return boxed(elements, self.result)


@dataclass(frozen=True)
class SplitToSequence(ContainerOp):
    """Cut an axis into parts of given lengths, or of one length if that is a scalar."""

    axis: int
    keep_axis: bool

    def evaluate(self, x: Array, lengths: Array) -> Array:
        total = x.shape[self.axis]
        if lengths.ndim == 0 and lengths > 0:
            lengths = np.diff([*range(0, total, int(lengths)), total])
        if lengths.ndim != 1 or lengths.sum() != total or (lengths < 0).any():
            raise OpError(f"cannot split an axis of length {total} into {lengths.tolist()}")
        parts = np.split(x.copy(), np.cumsum(lengths, dtype=int), self.axis)[:-1]
        return boxed([part if self.keep_axis else part.squeeze(self.axis) for part in parts], self.result)


@dataclass(frozen=True)
class ConcatSequence(ContainerOp):
    axis: int
    new_axis: bool

    def evaluate(self, sequence: Array) -> Array:
        parts = list(sequence[()])
        try:
            return self.checked(np.stack(parts, self.axis) if self.new_axis else np.concatenate(parts, self.axis))
        except ValueError as error:
            raise OpError(str(error)) from None


@dataclass(frozen=True)
class MakeOptional(ContainerOp):
    """An optional of one operand, or an empty one."""

    operands: tuple[TensorType, ...] = field(repr=False)

    def evaluate(self, *present: Array) -> Array:
        return boxed(unboxed(present[0].copy(), self.operands[0]) if present else None, self.result)


@dataclass(frozen=True)
class HasElement(ContainerOp):
    def evaluate(self, optional: Array) -> Array:
        return np.array(optional[()] is not None)


@dataclass(frozen=True)
class GetElement(ContainerOp):
    def evaluate(self, optional: Array) -> Array:
        if optional[()] is None:
            raise OpError("the optional is empty")
        return self.checked(optional[()])


def place(position: int, length: int, is_gap: bool = False) -> int:
    """The index of an element, or of the gap before it. A negative position counts from the end."""
    if not -length <= position < length + is_gap:
        raise OpError(f"position {position} is out of range for a sequence of {length}")
    return position + length if position < 0 else position
