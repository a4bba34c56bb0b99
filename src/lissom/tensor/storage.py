"""The arrays behind a tensor, and conversions between layouts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from lissom.errors import InputError
from lissom.ir.dtypes import Array, widened
from lissom.tensor.layout import BLOCKED, BY_COLUMN, Layout

Block = tuple[int, int]

_MIRRORED = {Layout.SPARSE_CSR: Layout.SPARSE_CSC, Layout.SPARSE_BSR: Layout.SPARSE_BSC}
_MIRRORED |= {by_column: by_row for by_row, by_column in _MIRRORED.items()}


@dataclass(frozen=True, eq=False)
class Storage:
    """A tensor's arrays. They may belong to the user and change at any time, so each use checks them again."""

    layout: Layout
    shape: tuple[int, ...]
    # The whole array, the stored elements, or the stored blocks as [count, height, width].
    values: Array
    # Nothing, the rows and columns, or the pointers and indices.
    structure: tuple[Array, ...] = ()

    @classmethod
    def of_scipy(cls, matrix: Any) -> Storage:
        matrix = matrix if matrix.format in ("csr", "csc", "bsr") else matrix.tocoo()
        structure = matrix.coords if matrix.format == "coo" else (matrix.indptr, matrix.indices)
        return cls(Layout(f"sparse_{matrix.format}"), tuple(map(int, matrix.shape)), matrix.data, tuple(structure))

    @property
    def block(self) -> Block | None:
        return (self.values.shape[1], self.values.shape[2]) if self.layout in BLOCKED else None

    def digest(self) -> bytes:
        """A hash of what the arrays hold now."""
        return b"".join(xxh3_128_digest(array.ravel("K").data) for array in (self.values, *self.structure))

    def transposed(self) -> Storage:
        """The transpose as a view: CSR's rows are CSC's columns."""
        values = self.values.mT if self.layout in BLOCKED else self.values.T
        structure = self.structure[::-1] if self.layout is Layout.SPARSE_COO else self.structure
        return Storage(_MIRRORED.get(self.layout, self.layout), self.shape[::-1], values, structure)

    def canonical(self) -> Storage:
        """This storage if its entries are in order and unique, and otherwise a copy in which they are."""
        if self.layout is Layout.STRIDED:
            return self
        self.check()
        outer, inner = self.structure
        if self.layout is not Layout.SPARSE_COO:
            outer = np.repeat(np.arange(len(outer) - 1), np.diff(outer))
        ascends = (outer[1:] > outer[:-1]) | ((outer[1:] == outer[:-1]) & (inner[1:] > inner[:-1]))
        return self if ascends.all() else self.converted(self.layout, self.block)

    def converted(self, layout: Layout, block: Block | None = None) -> Storage:
        """A sparse copy, in order and without duplicates or zeros, bar those that fill out a block."""
        if layout is Layout.SPARSE_BSC:
            return self.transposed().converted(Layout.SPARSE_BSR, block and (block[1], block[0])).transposed()
        scipy_format = "csr" if layout in BLOCKED else layout.value.removeprefix("sparse_")
        matrix = self.scipy().asformat(scipy_format, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        if layout in BLOCKED:
            matrix = matrix.tobsr(block)
            matrix.sort_indices()
        return replace(Storage.of_scipy(matrix), values=matrix.data.astype(self.values.dtype, copy=False))

    def dense(self) -> Array:
        if self.layout is Layout.STRIDED:
            return self.values
        entries = self.converted(Layout.SPARSE_COO)
        try:
            array = np.zeros(self.shape, self.values.dtype)
        except (MemoryError, ValueError):
            raise InputError(f"a dense array of {list(self.shape)} needs more memory than there is") from None
        array[entries.structure] = entries.values
        return array

    def scipy(self) -> Any:
        """A SciPy array, on the same buffers if SciPy has this layout and dtype."""
        from scipy import sparse

        self.check()
        values = widened(self.values)
        match self.layout:
            case Layout.STRIDED:
                return sparse.coo_array(values)
            case Layout.SPARSE_COO:
                return sparse.coo_array((values, self.structure), self.shape)
            case Layout.SPARSE_BSC:
                return self.transposed().scipy().T
        kind = getattr(sparse, f"{self.layout.value.removeprefix('sparse_')}_array")
        return kind((values, *self.structure[::-1]), self.shape)

    def check(self) -> None:
        """Raise unless this is a matrix whose pointers and indices are all in range."""
        _require(len(self.shape) == 2, f"sparse layouts hold matrices, not the shape {list(self.shape)}")
        if self.layout is Layout.STRIDED:
            return
        rank = 3 if self.layout in BLOCKED else 1
        _require(self.values.ndim == rank, f"{self.layout.name} cannot have values of {list(self.values.shape)}")
        _require(all(a.ndim == 1 and a.dtype.kind == "i" for a in self.structure), "indices must be integer vectors")
        axes = list(zip(("row", "column"), block_counts(self.shape, self.block or (1, 1)), strict=True))
        if self.layout is Layout.SPARSE_COO:
            for indices, axis in zip(self.structure, axes, strict=True):
                self._check_indices(indices, *axis)
            return
        (name, count), inner = axes[::-1] if self.layout in BY_COLUMN else axes
        pointers, indices = self.structure
        _require(len(pointers) == count + 1, f"{count} {name}s need {count + 1} pointers, not {len(pointers)}")
        ends = (int(pointers[0]), int(pointers[-1]))
        _require(ends == (0, len(indices)), f"pointers must run from 0 to {len(indices)}, not {ends[0]} to {ends[1]}")
        _require((pointers[1:] >= pointers[:-1]).all(), "pointers must not decrease")
        self._check_indices(indices, *inner)

    def _check_indices(self, indices: Array, name: str, count: int) -> None:
        _require(len(indices) == len(self.values), f"there are {len(indices)} indices for {len(self.values)} values")
        for index in (indices.min(), indices.max()) if len(indices) else ():
            _require(0 <= index < count, f"{name} index {index} is out of range for {count} {name}s")


def block_counts(shape: tuple[int, ...], block: Block) -> list[int]:
    tiles = len(shape) == 2 and all(side > 0 and n % side == 0 for n, side in zip(shape, block, strict=True))
    _require(tiles, f"blocks of {list(block)} do not tile the shape {list(shape)}")
    return [n // side for n, side in zip(shape, block, strict=True)]


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise InputError(complaint)
