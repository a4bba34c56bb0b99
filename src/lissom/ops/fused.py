"""Operators merged by the compiler. Only its private copy of a graph holds them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from lissom.ir.dtypes import BOOL, F32, I64, Array, DType
from lissom.ir.guards import Checks
from lissom.ir.types import Perm, TensorType, replace_at
from lissom.ops.axis_map import AxisMap, Link, all_but, broadcasting
from lissom.ops.base import Op
from lissom.ops.matmul import MatMul
from lissom.ops.pointwise import Pointwise
from lissom.ops.reduce import Norm, Softmax
from lissom.ops.resize import Resize

T = TypeVar("T")

# A score this low leaves a weight of exactly 0 beside any ordinary one.
HIDING = -1e30


@dataclass(frozen=True)
class Literal:
    value: Any
    dtype: DType


@dataclass(frozen=True)
class Term:
    op: Pointwise
    # A number picks one of the formula's arguments or, counting on from those, of its earlier terms.
    operands: tuple[int | Literal, ...]


@dataclass(frozen=True)
class Formula:
    """A scalar expression. Its result is the last term's, or the first argument if there is no term."""

    terms: tuple[Term, ...] = ()

    def compute(self, arguments: Sequence[T], literal: Callable[[Literal], T], apply: Callable[..., T]) -> T:
        slots = list(arguments)
        for term in self.terms:
            slots.append(apply(term.op, *(slots[x] if isinstance(x, int) else literal(x) for x in term.operands)))
        return slots[-1] if self.terms else slots[0]

    def evaluate(self, arguments: Sequence[Array]) -> Array:
        return self.compute(arguments, lambda x: np.array(x.value, x.dtype), lambda op, *xs: op.evaluate(*xs))

    def __str__(self) -> str:
        return " ".join(term.op.primitive for term in self.terms)


def clears_nan(formula: Formula) -> bool:
    """Whether a formula only turns NaN into 0, as PyTorch's attention does for a query that sees no key."""
    match [(term.op.primitive, *term.operands) for term in formula.terms]:
        case [("is_nan", 0), ("where", 1, Literal(value=0), 0)]:
            return True
    return False


@dataclass(frozen=True)
class Fused(Op):
    """A formula over the result of `head`, if there is one, and the operands that follow the head's own."""

    head: Op | None
    head_operands: int
    formula: Formula

    @property
    def name(self) -> str:
        return f"Fused{self.head.name}" if self.head else "Fused"

    def infer(self, checks: Checks, *operands: TensorType) -> TensorType:
        arguments: list[Any] = list(operands[self.head_operands :])
        if self.head:
            arguments.insert(0, self.head.infer(checks, *operands[: self.head_operands]))
        return TensorType(self.formula.terms[-1].op.result_dtype, checks.broadcast(*(x.shape for x in arguments)))

    def evaluate(self, *operands: Array) -> Array:
        arguments: list[Any] = list(operands[self.head_operands :])
        if self.head:
            arguments.insert(0, self.head.evaluate(*operands[: self.head_operands]))
        return self.formula.evaluate(arguments)

    def axis_map(self, *operands: TensorType) -> AxisMap:
        own, others = operands[: self.head_operands], operands[self.head_operands :]
        if self.head is None:
            return broadcasting(*(x.shape for x in others))
        return _beside(self.head.axis_map(*own), self.head.infer(Checks(), *own), others)

    def describe(self) -> str:
        return f"{self.head.describe()} then {self.formula}".lstrip() if self.head else str(self.formula)


@dataclass(frozen=True)
class WideningMatMul(Op):
    """Float32 times a constant matrix of 16-bit floats, of which no wide copy is made."""

    def infer(self, checks: Checks, x: TensorType, weights: TensorType) -> TensorType:
        return MatMul().infer(checks, x, TensorType(x.dtype, weights.shape))

    def evaluate(self, x: Array, weights: Array) -> Array:
        return MatMul().evaluate(x, weights.astype(x.dtype))

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return all_but([operands[0].rank - 1], operands[0].rank, 1)


@dataclass(frozen=True)
class WideningResize(Resize):
    """Bytes interpolated as float32, with no wide copy of them."""

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        return super().infer(checks, TensorType(F32, x.shape))

    def evaluate(self, x: Array) -> Array:
        return super().evaluate(x.astype(F32))


@dataclass(frozen=True)
class GroupNorm(Op):
    """A Norm of each of `groups` equal runs of the channels on `axis`, over every other axis but the first."""

    axis: int
    groups: int
    epsilon: float

    def on_groups(self, rank: int) -> Norm:
        """The same on an operand of this rank, whose `axis` counts groups and is followed by each one's channels."""
        return Norm(tuple(axis for axis in range(1, rank) if axis != self.axis), self.epsilon)

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        grouped = x.reshape(replace_at(x.shape, self.axis, self.groups, x.shape[self.axis] // self.groups))
        return self.on_groups(grouped.ndim).evaluate(grouped).reshape(x.shape)

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return {0: Link((0,))}

    def permuted(self, perm: Perm) -> Op | None:
        return None if perm[0] else replace(self, axis=perm.index(self.axis))


@dataclass(frozen=True)
class Attention(Op):
    """after(softmax(before(queries @ keys))) @ values, along the last axis.

    Operands: queries, keys (transposed, as the product takes them), values, and then those of the two formulas. If it
    `has_ranges`, a last one says which keys each query can see; see `VisibleRange`. The others may be skipped.
    """

    before: Formula
    before_operands: int
    after: Formula
    has_ranges: bool = False

    def infer(
        self, checks: Checks, queries: TensorType, keys: TensorType, values: TensorType, *_: TensorType
    ) -> TensorType:
        return MatMul().infer(checks, MatMul().infer(checks, queries, keys), values)

    def evaluate(self, queries: Array, keys: Array, values: Array, *operands: Array) -> Array:
        scores = self.before.evaluate([queries @ keys, *operands[: self.before_operands]])
        weights = Softmax(scores.ndim - 1).evaluate(scores)
        return MatMul().evaluate(
            self.after.evaluate([weights, *operands[self.before_operands : len(operands) - self.has_ranges]]), values
        )

    def axis_map(self, *operands: TensorType) -> AxisMap:
        queries, keys, values, *others = operands
        links = broadcasting(*(x.shape[:-2] for x in (queries, keys, values)))
        links[len(links)] = Link((queries.rank - 2, None, None))
        return _beside(links, self.infer(Checks(), *operands), others)

    def describe(self) -> str:
        return " ".join(filter(None, [str(self.before), "softmax", str(self.after)]))


@dataclass(frozen=True)
class VisibleRange(Op):
    """For each row of a mask, the first key that it shows and the one after the last. All keys, if it shows none.

    A bool shows a key if it is `shown_by`. A float is added to the key's score, and hides it if that is `HIDING`.
    """

    shown_by: bool = True

    def infer(self, checks: Checks, mask: TensorType) -> TensorType:
        return TensorType(I64, (*mask.shape[:-1], 2))

    def evaluate(self, mask: Array) -> Array:
        shown = mask == self.shown_by if mask.dtype == BOOL else ~(mask <= HIDING)
        if not shown.size:
            return np.zeros((*mask.shape[:-1], 2), I64)
        return np.stack([shown.argmax(-1), mask.shape[-1] - shown[..., ::-1].argmax(-1)], -1).astype(I64)

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return all_but([operands[0].rank - 1], operands[0].rank)


def _beside(links: AxisMap, result: Any, others: Sequence[TensorType]) -> AxisMap:
    """Extend the map of a `result` to further operands, which broadcast against it and never stretch it."""
    beside = broadcasting(result.shape, *(x.shape for x in others))
    return {axis: Link(link.sources + beside[axis].sources[1:], link.regrouped) for axis, link in links.items()}
