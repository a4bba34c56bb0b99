"""The nodes of a graph and the values between them. Arithmetic on a value adds nodes to its graph."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from lissom import ops
from lissom.ir import dims
from lissom.ir.dims import Dim, Expr, Shape
from lissom.ir.dtypes import Array, DType
from lissom.ir.guards import OpError
from lissom.ir.types import TensorType, is_identity, replace_at
from lissom.ops.axis_map import AxisMap

if TYPE_CHECKING:
    from lissom.graph.graph import Graph

Operand: TypeAlias = "Value | float | Expr | Array"


@dataclass(eq=False, repr=False, slots=True)
class Node:
    op: ops.Op
    inputs: tuple[Value, ...]
    # The source nodes that this one stands for, such as "Conv 'stem'".
    origin: tuple[str, ...]
    outputs: tuple[Value, ...] = ()

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    @property
    def label(self) -> str:
        return self.origin[0] if self.origin else self.op.name


@dataclass(eq=False, repr=False, slots=True)
class Value:
    """A tensor: a graph input, a constant, or a node's result."""

    graph: Graph
    type: TensorType
    producer: Node | None = None
    constant: Array | None = None
    # If folding made the constant, the size of the largest original one that went into it.
    root_bytes: int = field(default=0, kw_only=True)
    # Whether a call's input was made this constant, or folded into it.
    is_pinned: bool = field(default=False, kw_only=True)
    name: str = ""
    # An ordered set. A graph output counts as the use `None`.
    uses: dict[Node | None, None] = field(default_factory=dict)

    __array_ufunc__ = None

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def op(self) -> ops.Op | None:
        return self.producer.op if self.producer else None

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.producer.inputs if self.producer else ()

    @property
    def picked_from(self) -> tuple[Value, ...]:
        """The operands whose elements make up this value, if its operator only moves or picks them."""
        return self.producer.op.picks_from(self.producer.inputs) if self.producer else ()

    @property
    def scalar(self) -> float | None:
        """The value of a constant with one element."""
        return self.constant.item() if self.constant is not None and self.constant.size == 1 else None

    def axis_map(self) -> AxisMap:
        """The axes that pass through this value's operator. Empty unless the value is a node's only result."""
        node = self.producer
        return node.op.axis_map(*(x.type for x in node.inputs)) if node and len(node.outputs) == 1 else {}

    def axis(self, axis: int, extra: int = 0) -> int:
        """Count a negative axis from the end, in a rank larger by `extra`."""
        rank = self.rank + extra
        if not -rank <= axis < rank:
            raise OpError(f"axis {axis} is out of range for rank {rank}")
        return operator.index(axis) % rank

    def axes(self, axes: Iterable[int], extra: int = 0) -> tuple[int, ...]:
        return tuple(self.axis(axis, extra) for axis in axes)

    def reshape(self, shape: Iterable[Dim]) -> Value:
        """As in NumPy, one dimension may be -1."""
        shape = tuple(dim if isinstance(dim, Expr) else operator.index(dim) for dim in shape)
        if shape.count(-1) == 1:
            rest = dims.product(dim for dim in shape if dim != -1)
            shape = replace_at(shape, shape.index(-1), dims.floordiv(self.type.size, rest))
        return self if shape == self.shape else self.graph.add(ops.Reshape(shape), self)

    def with_rank(self, rank: int) -> Value:
        """Prepend axes of length 1, as broadcasting does."""
        return self.reshape((1,) * (rank - self.rank) + self.shape) if rank > self.rank else self

    def unsqueeze(self, *axes: int) -> Value:
        added, kept = set(self.axes(axes, len(axes))), iter(self.shape)
        self.graph.checks.require(len(added) == len(axes), f"axes {list(axes)} repeat")
        return self.reshape([1 if axis in added else next(kept) for axis in range(self.rank + len(axes))])

    def squeeze(self, *axes: int) -> Value:
        dropped = self.axes(axes)
        for axis in dropped:
            self.graph.checks.equal(self.shape[axis], 1, "cannot drop an axis of length {}: it must be {}")
        return self.reshape([dim for axis, dim in enumerate(self.shape) if axis not in dropped])

    def transpose(self, perm: Iterable[int]) -> Value:
        perm = self.axes(perm)
        return self if is_identity(perm) and len(perm) == self.rank else self.graph.add(ops.Transpose(perm), self)

    def move_axis(self, source: int, destination: int) -> Value:
        perm = [axis for axis in range(self.rank) if axis != self.axis(source)]
        perm.insert(self.axis(destination), self.axis(source))
        return self.transpose(perm)

    def expand(self, shape: Sequence[Dim]) -> Value:
        x = self.with_rank(len(shape))
        return x if x.shape == tuple(shape) else self.graph.add(ops.Expand(tuple(shape)), x)

    def narrow(self, axis: int, start: Dim, count: Dim, step: int = 1) -> Value:
        """`count` elements of one axis, all of which must exist."""
        axis = self.axis(axis)
        if (start, count, step) == (0, self.shape[axis], 1):
            return self
        starts: Shape = replace_at([0] * self.rank, axis, start)
        cut = ops.Slice(starts, replace_at(self.shape, axis, count), replace_at([1] * self.rank, axis, step))
        return self.graph.add(cut, self)

    def cast(self, dtype: DType) -> Value:
        return self if dtype == self.dtype else self.graph.add(ops.Pointwise("cast", dtype), self)

    def __add__(self, other: Operand) -> Value:
        return pointwise("add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return pointwise("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return pointwise("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return pointwise("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return pointwise("mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return pointwise("mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return pointwise("div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return pointwise("div", other, self)

    def __neg__(self) -> Value:
        return pointwise("neg", self)

    def __lt__(self, other: Operand) -> Value:
        return pointwise("less", self, other)

    def __le__(self, other: Operand) -> Value:
        return pointwise("less_equal", self, other)

    def __gt__(self, other: Operand) -> Value:
        return pointwise("less", other, self)

    def __ge__(self, other: Operand) -> Value:
        return pointwise("less_equal", other, self)

    def __and__(self, other: Operand) -> Value:
        return pointwise("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return pointwise("or", self, other)

    def __invert__(self) -> Value:
        return pointwise("not", self)

    def __matmul__(self, other: Value) -> Value:
        """As in NumPy, a vector counts as a matrix for the moment."""
        if self.rank == 1:
            return (self.unsqueeze(0) @ other).squeeze(-min(other.rank, 2))
        if other.rank == 1:
            return (self @ other.unsqueeze(1)).squeeze(-1)
        return self.graph.add(ops.MatMul(), self, other)

    def __repr__(self) -> str:
        return f"<{self.name or 'value'}: {self.type}>"


def pointwise(primitive: str, *operands: Operand) -> Value:
    """Apply a primitive with NumPy's broadcasting. Numbers and arrays take the dtype of the values beside them."""
    values = [x for x in operands if isinstance(x, Value)]
    typed = [x for x in operands[primitive == "where" :] if isinstance(x, Value)]
    graph, dtype = values[0].graph, typed[0].dtype

    def lifted(x: Operand) -> Value:
        if isinstance(x, Value):
            return x
        try:
            return graph.sizes(np.array(x, object), dtype) if isinstance(x, Expr) else graph.constant(x, dtype)
        except (OverflowError, ValueError):
            raise OpError(f"{dtype} cannot hold {x}") from None

    inputs = [lifted(x) for x in operands]
    rank = max(x.rank for x in inputs)
    return graph.add(ops.Pointwise(primitive, dtype), *(x.with_rank(rank) for x in inputs))
