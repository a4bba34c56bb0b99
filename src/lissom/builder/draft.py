"""A graph under construction, and the translation between a user's terms and its own."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lissom.errors import InputError
from lissom.graph import Graph, Value
from lissom.ir import dims, dtypes
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, DType
from lissom.ir.foreign import NOT_AN_ARRAY, as_array, is_plain
from lissom.ir.guards import OpError
from lissom.ir.padding import whole_number
from lissom.tensor import Layout, Tensor
from lissom.tensor.storage import Storage

# A number, or the name of a size that is only known at run time.
Size: TypeAlias = int | str
MOST_DENSIFIED_BYTES = 1 << 31


class Draft:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._sizes: dict[str, Dim] = {}
        self._name_new_symbols()

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Attribute nodes, guards and errors to the user's line. A step that fails leaves no guard behind."""
        guards = self.graph.checks.guards
        before = len(guards)
        with self.graph.at(f"{name} at {_calling_line()}"):
            try:
                yield
            except (OpError, InputError) as error:
                while len(guards) > before:
                    guards.popitem()
                raise OpError(str(error)) from None

    def input(self, name: str, dtype: DType, shape: list[Size | None]) -> Value:
        graph = self.graph
        graph.checks.require(name not in graph.inputs, f"there is already an input named {name!r}")
        declared = [n if n is None or isinstance(n, str) else whole_number(n, "a size", 0) for n in shape]
        value = graph.input(name, dtype, declared)
        self._name_new_symbols()
        # Callers bind each symbol of the signature once, so a repeated name becomes a new symbol and a guard.
        shared = [self._sizes[n] if isinstance(n, str) else dim for n, dim in zip(declared, value.shape, strict=True)]
        for axis, (own, first) in enumerate(zip(value.shape, shared, strict=True)):
            label = str(declared[axis]).replace("{", "{{").replace("}", "}}")
            graph.checks.equal(own, first, f"axis {axis} has length {{}}, but {label!r} is {{}}")
        value.type = value.type.with_shape(shared)
        return value

    def constant(self, data: ArrayLike, dtype: DType | None) -> Value:
        """A copy of `data`. Floats may be rounded to fit `dtype`; nothing else may change."""
        if is_sparse(data) and math.prod(data.shape) * (dtype or data.dtype).itemsize > MOST_DENSIFIED_BYTES:
            raise OpError(f"{data} is too large to make dense; only a matrix product keeps it sparse")
        try:
            given = as_array(data)
        except NOT_AN_ARRAY as error:
            raise OpError(f"a constant must be an array: {error}") from None
        if not _is_numeric(given.dtype):
            raise OpError(f"a constant must hold real numbers or bools, not {given.dtype}")
        if dtype is None:
            dtype = F32 if is_plain(data) and given.dtype.kind == "f" else given.dtype.newbyteorder("=")
        with np.errstate(all="ignore"):
            array = given.astype(dtype, order="C")
        if not dtypes.is_float(dtype) and not np.array_equal(array, given):
            raise OpError(f"{dtype} cannot hold {given if given.size == 1 else 'these values'}; cast the tensor first")
        return self.graph.constant(array)

    def sparse_constant(self, tensor: Tensor, dtype: DType | None) -> Storage:
        """A copy of a sparse tensor, with its values cast as by `constant`."""
        entries = tensor._storage.converted(Layout.SPARSE_COO)
        return replace(entries, values=np.asarray(self.constant(entries.values, dtype).constant))

    def size(self, dim: Dim) -> Size:
        if isinstance(dim, int):
            return dim
        name = next((name for name, known in self._sizes.items() if known == dim), str(dim))
        self._sizes.setdefault(name, dim)
        return name

    def dim(self, size: Size) -> Dim:
        if not isinstance(size, str):
            return integer(size, "a size")
        if size not in self._sizes:
            raise OpError(f"no size is named {size!r}")
        return self._sizes[size]

    def _name_new_symbols(self) -> None:
        for symbol, declared in self.graph.symbols.items():
            if (dim := dims.symbol(symbol)) not in self._sizes.values():
                self._sizes[f"?{symbol}" if declared is None or declared in self._sizes else declared] = dim


def is_sparse(data: object) -> TypeGuard[Tensor]:
    return isinstance(data, Tensor) and data.layout is not Layout.STRIDED


def element_type(dtype: DTypeLike) -> DType:
    try:
        parsed = np.dtype(dtype).newbyteorder("=")
    except TypeError:
        raise OpError(f"{dtype!r} is not a dtype") from None
    if not _is_numeric(parsed):
        raise OpError(f"a tensor holds real numbers or bools, not {parsed}")
    return parsed


def integer(value: Any, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise OpError(f"{what} must be an integer, not {value!r}")
    return operator.index(value)


def listed(items: Any) -> list[Any]:
    """The items of a sequence, or a lone item."""
    return list(items) if isinstance(items, list | tuple | range) or np.ndim(items) else [items]


def _is_numeric(dtype: DType) -> bool:
    return dtype == dtypes.BOOL or dtypes.is_float(dtype) or dtypes.is_integer(dtype)


def _calling_line() -> str:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith((f"{__package__}.", "contextlib")):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
