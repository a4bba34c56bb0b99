"""Handles on the tensors of a graph. Arithmetic on them adds operators to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal, NoReturn, TypeAlias

from numpy.typing import ArrayLike, DTypeLike

from lissom import ops
from lissom.builder.draft import Draft, Size, element_type, integer, is_sparse, listed
from lissom.errors import ModelError
from lissom.graph import Value, build, pointwise
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import DType
from lissom.ir.guards import OpError
from lissom.ops.reduce import Reduction
from lissom.tensor import Tensor
from lissom.tensor.products import add_product

Operand: TypeAlias = "GraphTensor | ArrayLike"
Axes: TypeAlias = int | Sequence[int] | None
Operator: TypeAlias = "Callable[[GraphTensor, Operand], GraphTensor]"


def _operator(primitive: str, swapped: bool = False) -> Operator:
    def method(self: GraphTensor, other: Operand) -> GraphTensor:
        return elementwise(self._draft, primitive, *((other, self) if swapped else (self, other)))

    return method


class GraphTensor:
    """A tensor in a `Graph`. It has a shape and a dtype, but no contents until the graph is loaded and run."""

    __slots__ = ("_draft", "_value")
    # Makes `array + tensor` come here.
    __array_ufunc__ = None

    def __init__(self, draft: Draft, value: Value) -> None:
        self._draft, self._value = draft, value

    @property
    def shape(self) -> tuple[Size, ...]:
        """The shape. A size that varies is a string, which `reshape` accepts."""
        return tuple(map(self._draft.size, self._value.shape))

    @property
    def dtype(self) -> DType:
        return self._value.dtype

    @property
    def ndim(self) -> int:
        return self._value.rank

    @property
    def T(self) -> GraphTensor:  # noqa: N802
        return self.transpose()

    def reshape(self, *shape: Size | Sequence[Size]) -> GraphTensor:
        """The same elements in another shape, in which one size may be -1."""
        with self._draft.step("reshape"):
            return self._beside(self._value.reshape(map(self._draft.dim, _unpacked(shape))))

    def transpose(self, *axes: int | Sequence[int]) -> GraphTensor:
        """Reorder the axes; by default, reverse them."""
        with self._draft.step("transpose"):
            order = [integer(axis, "an axis") for axis in _unpacked(axes)] if axes else range(self.ndim)[::-1]
            return self._beside(self._value.transpose(order))

    def astype(self, dtype: DTypeLike) -> GraphTensor:
        with self._draft.step("cast"):
            return self._beside(self._value.cast(element_type(dtype)))

    def sum(self, axis: Axes = None, keepdims: bool = False) -> GraphTensor:
        return self._reduce("sum", axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> GraphTensor:
        return self._reduce("mean", axis, keepdims)

    def prod(self, axis: Axes = None, keepdims: bool = False) -> GraphTensor:
        return self._reduce("prod", axis, keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> GraphTensor:
        return self._reduce("max", axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> GraphTensor:
        return self._reduce("min", axis, keepdims)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> GraphTensor:
        return self._find("max", axis, keepdims)

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> GraphTensor:
        return self._find("min", axis, keepdims)

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("floor_div"), _operator("floor_div", swapped=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", swapped=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swapped=True)
    __and__, __rand__ = _operator("and"), _operator("and", swapped=True)
    __or__, __ror__ = _operator("or"), _operator("or", swapped=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", swapped=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)

    def __eq__(self, other: Operand) -> GraphTensor:  # type: ignore[override]
        return elementwise(self._draft, "equal", self, other)

    def __ne__(self, other: Operand) -> GraphTensor:  # type: ignore[override]
        return ~(self == other)

    __hash__ = object.__hash__

    def __neg__(self) -> GraphTensor:
        return elementwise(self._draft, "neg", self)

    def __abs__(self) -> GraphTensor:
        return elementwise(self._draft, "abs", self)

    def __invert__(self) -> GraphTensor:
        return elementwise(self._draft, "not", self)

    def __matmul__(self, other: Operand) -> GraphTensor:
        return matmul(self._draft, self, other)

    def __rmatmul__(self, other: Operand) -> GraphTensor:
        return matmul(self._draft, other, self)

    def __getitem__(self, key: Any) -> GraphTensor:
        """NumPy's basic indexing: integers, slices, `...` and None."""
        with self._draft.step("slice"):
            return self._beside(_indexed(self._value, key if isinstance(key, tuple) else (key,)))

    def __bool__(self) -> NoReturn:
        raise ModelError("a graph's tensor has no truth value until the graph runs; choose with Graph.where")

    def __iter__(self) -> NoReturn:
        # Python would otherwise index for ever along an axis whose length varies.
        raise TypeError("a graph's tensor is not iterable; index it")

    def __repr__(self) -> str:
        return f"<tensor {self.dtype}{dims.show(self.shape)}>"

    def _beside(self, value: Value) -> GraphTensor:
        return GraphTensor(self._draft, value)

    def _reduce(self, kind: Reduction, axis: Axes, keepdims: bool) -> GraphTensor:
        with self._draft.step(kind):
            x = self._value
            if kind == "mean":
                _require_floats(x, "a mean")
            if x.dtype == dtypes.BOOL and kind in ("sum", "prod"):
                x = x.cast(dtypes.I64)
            axes = range(x.rank) if axis is None else [integer(each, "an axis") for each in listed(axis)]
            return self._beside(build.reduce(kind, x, axes, keepdims))

    def _find(self, kind: Literal["min", "max"], axis: int | None, keepdims: bool) -> GraphTensor:
        with self._draft.step(f"arg{kind}"):
            x = self._value if axis is not None else self._value.reshape([self._value.type.size])
            along = 0 if axis is None else x.axis(integer(axis, "an axis"))
            found = x.graph.add(ops.ArgReduce(kind, along), x.cast(dtypes.U8) if x.dtype == dtypes.BOOL else x)
            return self._beside(found.with_rank(self.ndim) if keepdims and self.ndim else found.squeeze(along))


class SparseConstant(GraphTensor):
    """A constant that stays sparse in matrix products, and is made dense only once something else reads it."""

    def __init__(self, draft: Draft, tensor: Tensor) -> None:
        self._draft, self._tensor = draft, tensor

    @property
    def shape(self) -> tuple[Size, ...]:
        return self._tensor.shape

    @property
    def dtype(self) -> DType:
        return self._tensor.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def transpose(self, *axes: int | Sequence[int]) -> GraphTensor:
        swaps = not axes or _unpacked(axes) in ([1, 0], [-1, -2])
        return SparseConstant(self._draft, self._tensor.T) if swaps else super().transpose(*axes)

    @cached_property
    def _value(self) -> Value:  # type: ignore[override]
        return self._draft.constant(self._tensor, None)


def values_of(draft: Draft, *operands: Operand) -> list[Value]:
    """The operands as values. Numbers and arrays take the dtype of the first tensor, or else of the first float."""
    dtype = next((x.dtype for x in operands if isinstance(x, GraphTensor)), None)
    if dtype is None:
        own = [draft.constant(x, None).dtype for x in operands if not isinstance(x, GraphTensor)]
        dtype = max(own, key=dtypes.is_float)
    values = []
    for x in operands:
        if isinstance(x, GraphTensor) and x._draft is not draft:
            raise OpError(f"{x} belongs to another graph")
        values.append(x._value if isinstance(x, GraphTensor) else draft.constant(x, dtype))
    return values


def elementwise(draft: Draft, primitive: str, *operands: Operand) -> GraphTensor:
    with draft.step(primitive):
        values = values_of(draft, *operands)
        if primitive == "div":
            _require_floats(values[0], "true division")
        return GraphTensor(draft, pointwise(primitive, *values))


def matmul(draft: Draft, a: Operand, b: Operand) -> GraphTensor:
    with draft.step("matmul"):
        for matrix, other, on_left in ((b, a, False), (a, b, True)):
            if is_sparse(matrix) or (isinstance(matrix, SparseConstant) and matrix._draft is draft):
                return GraphTensor(draft, _sparse_product(draft, matrix, other, on_left))
        left, right = values_of(draft, a, b)
        draft.graph.checks.require(min(left.rank, right.rank) > 0, "a scalar has no matrix product; use *")
        return GraphTensor(draft, left @ right)


def _sparse_product(draft: Draft, matrix: Tensor | SparseConstant, other: Operand, on_left: bool) -> Value:
    x = values_of(draft, other)[0] if isinstance(other, GraphTensor) else draft.constant(other, matrix.dtype)
    draft.graph.checks.require(x.rank > 0, "a scalar has no matrix product; use *")
    if isinstance(matrix, Tensor):
        return add_product(draft.sparse_constant(matrix, x.dtype), x, on_left)
    draft.graph.checks.require(x.dtype == matrix.dtype, f"operands must share a dtype, but are {x.type}, {matrix}")
    return add_product(matrix._tensor._storage, x, on_left)


def _require_floats(x: Value, what: str) -> None:
    x.graph.checks.require(dtypes.is_float(x.dtype), f"{what} needs floats, not {x.dtype}; cast the tensor first")


def _unpacked(arguments: tuple[Any, ...]) -> list[Any]:
    """Arguments given one by one, or as one sequence."""
    return listed(arguments[0] if len(arguments) == 1 else arguments)


def _indexed(x: Value, key: tuple[Any, ...]) -> Value:
    checks = x.graph.checks
    skipped = x.rank - sum(part is not None and part is not ... for part in key)
    checks.require(skipped >= 0, f"too many indices for {x.type}")
    checks.require(sum(part is ... for part in key) <= 1, "an index can hold only one ellipsis")
    axis = 0
    for part in key:
        if part is ...:
            axis += skipped
        elif part is None:
            x, axis = x.unsqueeze(axis), axis + 1
        elif isinstance(part, slice):
            start, stop, step = (n if n is None else integer(n, "a bound") for n in (part.start, part.stop, part.step))
            x, axis = build.slice_axis(x, axis, start, stop, 1 if step is None else step), axis + 1
        else:
            index, length = integer(part, "an index"), x.shape[axis]
            needed = index + 1 if index >= 0 else -index
            checks.at_least(length, needed, f"index {index} is outside an axis of length {{}}")
            x = x.narrow(axis, index if index >= 0 else length + index, 1).squeeze(axis)
    return x
