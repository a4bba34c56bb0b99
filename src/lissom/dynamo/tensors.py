"""Sharing memory between tensors and arrays."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import torch

from lissom.errors import UnsupportedError
from lissom.ir.dtypes import Array, DType

# Axes, from the outermost in memory to the innermost.
Order = Sequence[int]


def memory_of(tensor: Any) -> ctypes.Array[ctypes.c_char]:
    """The bytes from a tensor's first element to its last. They do not keep it alive."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (ctypes.c_char * ((last + 1) * tensor.itemsize if tensor.numel() else 0)).from_address(tensor.data_ptr())


def borrow(tensor: Any, order: Order) -> Array:
    """A view of a tensor, valid while that lives. `Tensor.numpy` would forbid resizing it ever after."""
    dtype = _dtype(tensor.dtype)
    strides = [stride * dtype.itemsize for stride in tensor.stride()]
    return np.ndarray(tensor.shape, dtype, memoryview(memory_of(tensor)), 0, strides).transpose(order)


def adopt(array: Array, dtype: Any, order: Order) -> Any:
    """The tensor whose axes, in this order, are the array's."""
    if array.dtype != _dtype(dtype):
        raise UnsupportedError(f"PyTorch's exporter gives {array.dtype} for a result of {dtype}")
    # `from_numpy` knows neither bfloat16 nor float8.
    tensor = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return torch.empty(0, dtype=dtype, device="cpu").set_(
        tensor.untyped_storage(), 0, *_placed(tensor.shape, tensor.stride(), order)
    )


def _placed(sizes: Sequence[int], strides: Sequence[int], order: Order) -> tuple[list[int], list[int]]:
    places = [order.index(axis) for axis in range(len(order))]
    return [sizes[place] for place in places], [strides[place] for place in places]


@cache
def _dtype(dtype: Any) -> DType:
    name = str(dtype).removeprefix("torch.")
    return np.dtype(getattr(ml_dtypes, name, name))
