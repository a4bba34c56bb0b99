"""Storage from NumPy, SciPy and PyTorch, and back to PyTorch."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from lissom.errors import InputError
from lissom.ir.dtypes import I64, Array
from lissom.ir.foreign import NOT_AN_ARRAY, as_array
from lissom.tensor.layout import BY_COLUMN, Layout
from lissom.tensor.storage import Storage


def storage_of(data: Any) -> Storage:
    # Whoever holds another library's tensor has imported that library.
    sparse, torch = sys.modules.get("scipy.sparse"), sys.modules.get("torch")
    if sparse and sparse.issparse(data):
        storage = Storage.of_scipy(data)
    elif torch and isinstance(data, torch.Tensor):
        storage = _of_torch(data.detach())
    else:
        array = numbers(data)
        storage = Storage(Layout.STRIDED, array.shape, array)
    return replace(storage, values=numbers(storage.values)).canonical()


def numbers(data: Any) -> Array:
    try:
        array = as_array(data)
    except NOT_AN_ARRAY as error:
        raise InputError(f"cannot make an array of this {type(data).__name__}: {error}") from None
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise InputError(f"a Tensor works with bools, integers and floats of up to 64 bits, not {array.dtype}")
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def to_torch(storage: Storage) -> Any:
    import torch

    def shared(array: Array) -> Any:
        # PyTorch has neither read-only tensors nor negative strides.
        is_fit = array.flags.writeable and min(array.strides, default=0) >= 0
        return torch.from_numpy(array if is_fit else array.copy())

    values = shared(storage.values)
    if storage.layout is Layout.STRIDED:
        return values
    storage.check()
    if storage.layout is Layout.SPARSE_COO:
        coordinates = shared(np.stack(storage.structure, dtype=I64))
        return torch.sparse_coo_tensor(coordinates, values, storage.shape, check_invariants=False)
    index_type, layout = np.result_type(*storage.structure), getattr(torch, storage.layout.value)
    pointers, indices = (shared(np.ascontiguousarray(array, index_type)) for array in storage.structure)
    return torch.sparse_compressed_tensor(
        pointers, indices, values, storage.shape, layout=layout, check_invariants=False
    )


def _of_torch(tensor: Any) -> Storage:
    try:
        layout = Layout(str(tensor.layout).removeprefix("torch."))
    except ValueError:
        raise InputError(f"a Tensor has no layout like {tensor.layout}") from None
    if layout is Layout.STRIDED:
        parts = [tensor]
    elif layout is Layout.SPARSE_COO:
        # The public accessors refuse a tensor that is not coalesced.
        parts = [tensor._values(), *tensor._indices()]
    elif layout in BY_COLUMN:
        parts = [tensor.values(), tensor.ccol_indices(), tensor.row_indices()]
    else:
        parts = [tensor.values(), tensor.crow_indices(), tensor.col_indices()]
    values, *structure = map(numbers, parts)
    return Storage(layout, tuple(tensor.shape), values, tuple(structure))
