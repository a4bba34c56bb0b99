"""`lissom.Tensor`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lissom.errors import InputError, UnsupportedError
from lissom.ir.dtypes import Array, DType
from lissom.ir.padding import whole_number
from lissom.tensor import interop
from lissom.tensor.layout import BLOCKED, Layout
from lissom.tensor.products import Product
from lissom.tensor.storage import Block, Storage, block_counts


class Tensor:
    """An array, or a sparse matrix, made from a NumPy, SciPy or PyTorch one whose layout and buffers it keeps.

    Entries that are out of order or repeated are sorted and summed, in a copy. `@` compiles the contents on first
    use, and again after they change.
    """

    # Makes `array @ tensor` come here.
    __array_ufunc__ = None

    def __init__(self, data: Any) -> None:
        data = data._storage if isinstance(data, Tensor) else data
        self._storage: Storage = data if isinstance(data, Storage) else interop.storage_of(data)

    @property
    def layout(self) -> Layout:
        return self._storage.layout

    @property
    def shape(self) -> tuple[int, ...]:
        return self._storage.shape

    @property
    def dtype(self) -> DType:
        return self._storage.values.dtype

    @property
    def nnz(self) -> int:
        """How many elements are not zero, which no conversion changes."""
        return int(np.count_nonzero(self._storage.values))

    @cached_property
    def T(self) -> Tensor:  # noqa: N802
        """The transpose, on the same buffers: CSR becomes CSC, and BSR becomes BSC."""
        return Tensor(self._storage.transposed())

    def to(self, layout: Layout | str, block: int | Sequence[int] | None = None) -> Tensor:
        """This tensor in another layout. `block` is the side, or the height and width, of BSR's or BSC's blocks."""
        try:
            layout = Layout(layout)
        except ValueError:
            raise InputError(f"{layout!r} is none of the layouts {[known.value for known in Layout]}") from None
        if layout not in BLOCKED and block is not None:
            raise InputError(f"{layout.name} has no blocks")
        sides = self._storage.block if block is None else _block(block, self.shape)
        if layout is self.layout and sides == self._storage.block:
            return self
        return Tensor(self.numpy() if layout is Layout.STRIDED else self._storage.converted(layout, sides))

    def numpy(self) -> Array:
        """The elements as a dense array: a strided tensor's own, and otherwise a new one."""
        return self._storage.dense()

    def to_scipy(self) -> Any:
        """A SciPy sparse array. SciPy lacks some forms, so strided becomes COO, BSC BSR, and float16 float32."""
        return self._storage.scipy()

    def to_torch(self) -> Any:
        """A PyTorch tensor in the same layout."""
        return interop.to_torch(self._storage)

    def __matmul__(self, other: Any) -> Array:
        if isinstance(other, Tensor):
            if other.layout is Layout.STRIDED:
                return self @ other.numpy()
            if self.layout is Layout.STRIDED:
                return other._on_right(self.numpy())
            raise UnsupportedError("one operand of @ must be dense")
        # As NumPy does, give way to an operand that wants to handle operators itself.
        defers = getattr(other, "__array_ufunc__", True) is None
        return NotImplemented if defers else self._on_left(interop.numbers(other))

    def __rmatmul__(self, other: Any) -> Array:
        return self._on_right(interop.numbers(other))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __reduce__(self) -> tuple[type[Tensor], tuple[Storage]]:
        return Tensor, (self._storage,)

    def __repr__(self) -> str:
        return f"<lissom.Tensor {self.dtype}{list(self.shape)} {self.layout.name} nnz={self.nnz}>"

    @cached_property
    def _on_left(self) -> Product:
        return Product(self._storage, on_left=True)

    @cached_property
    def _on_right(self) -> Product:
        return Product(self._storage, on_left=False)


def _block(block: Any, shape: tuple[int, ...]) -> Block:
    sides = list(block) if isinstance(block, list | tuple) else [block, block]
    if len(sides) != 2:
        raise InputError(f"a block has a height and a width, not {block!r}")
    height, width = (whole_number(side, "a block's side", 1) for side in sides)
    block_counts(shape, (height, width))
    return height, width
