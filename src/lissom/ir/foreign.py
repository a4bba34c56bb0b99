"""Arrays from other libraries."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from lissom.ir.dtypes import Array, DType

# What `as_array` raises for something that is no array in this machine's memory.
NOT_AN_ARRAY = (TypeError, ValueError, RuntimeError, BufferError)
_PLAIN = (bool, int, float, list, tuple, range)
_NUMPYS_OWN = ("__array__", "__array_interface__", "__array_struct__")


def as_array(data: Any) -> Array:
    """As `numpy.asarray`, but also for whatever has DLPack, and for the PyTorch tensors that refuse NumPy."""
    if type(data) is list:
        return np.array(data)
    # Whoever holds a PyTorch tensor has imported PyTorch.
    if (torch := sys.modules.get("torch")) and isinstance(data, torch.Tensor):
        return _of_torch(torch, data.detach().resolve_conj().resolve_neg())
    # DLPack comes last, since it knows fewer dtypes.
    is_dlpack = hasattr(data, "__dlpack__") and not any(hasattr(data, name) for name in _NUMPYS_OWN)
    return np.from_dlpack(data) if is_dlpack else np.asarray(data)


def is_plain(data: Any) -> bool:
    """Whether this is a Python number or list, which has no dtype of its own."""
    return type(data) is list or (isinstance(data, _PLAIN) and not isinstance(data, np.generic))


def are_strings(things: list[Any]) -> bool:
    try:
        # Several times as fast as asking each.
        "".join(things)
    except TypeError:
        return False
    return True


def _of_torch(torch: Any, tensor: Any) -> Array:
    name = str(tensor.dtype).removeprefix("torch.")
    if not name.startswith(("bfloat", "float8")):
        return np.asarray(tensor)
    import ml_dtypes

    bits = tensor.view(torch.int16 if name == "bfloat16" else torch.int8)
    narrow: DType = np.dtype(getattr(ml_dtypes, name))
    return np.asarray(bits).view(narrow)
