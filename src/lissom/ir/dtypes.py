"""Element types. They are NumPy's, with those of ml_dtypes for the narrow formats."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BOOL = np.dtype(np.bool_)
I8, I16, I32, I64 = (np.dtype(f"i{size}") for size in (1, 2, 4, 8))
U8, U16, U32, U64 = (np.dtype(f"u{size}") for size in (1, 2, 4, 8))
F16, F32, F64 = (np.dtype(f"f{size}") for size in (2, 4, 8))
# Python's own strings: NumPy's drop trailing NULs.
STRING = np.dtype(object)


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or "float" in dtype.type.__name__


def is_short_float(dtype: DType) -> bool:
    """Whether this is float16 or bfloat16."""
    return dtype.itemsize == 2 and is_float(dtype)


def is_narrow(dtype: DType) -> bool:
    """Whether this is a float of 8 bits or fewer, or an integer of fewer than 8. Either takes a byte in memory."""
    return dtype.itemsize == 1 and dtype.type.__module__ == "ml_dtypes"


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu" or dtype.type.__name__.startswith(("int", "uint"))


def is_signed(dtype: DType) -> bool:
    return is_float(dtype) or (is_integer(dtype) and not dtype.type.__name__.startswith("u"))


def widened(array: Array) -> Array:
    """The array in a type that is fit for long sums: floats narrower than float32 are widened."""
    return array.astype(F32) if is_float(array.dtype) and array.dtype.itemsize < 4 else array


def limits(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest value of a dtype."""
    if dtype == BOOL:
        return False, True
    if is_float(dtype):
        return -np.inf, np.inf
    # NumPy's iinfo knows no type narrower than a byte.
    bits = int(dtype.name.rpartition("int")[2])
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if is_signed(dtype) else (0, (1 << bits) - 1)


def converted(array: Array, dtype: DType) -> Array:
    """The array in another dtype, rounded once. Some releases of ml_dtypes round float64 twice."""
    if is_narrow(array.dtype) and array.dtype != dtype:
        # ml_dtypes does not convert between all of its own types.
        array = array.astype(F32 if is_float(array.dtype) else I32)
    if array.dtype == F64 and is_float(dtype) and dtype not in (F16, F32, F64):
        # A last bit that says that more was dropped keeps the second rounding from finding a false tie.
        nearest = array.astype(F32)
        truncated = nearest.view(U32) - (np.abs(nearest) > np.abs(array))
        array = np.asarray(truncated | (nearest != array)).view(F32)
    return array.astype(dtype, copy=False)
