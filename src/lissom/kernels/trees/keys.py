"""Floats as integers of the same order, so that `key > cut` serves every comparison and NaN can sort at either end."""

from __future__ import annotations

import numpy as np

from lissom.codegen import Val
from lissom.ir.dtypes import Array, DType


def key_type(real: DType) -> DType:
    return np.dtype(f"i{real.itemsize}")


def keys_of(x: Array) -> Array:
    """Both zeros give 0, and neighbouring floats give neighbouring keys."""
    magnitude = np.abs(x).view(key_type(x.dtype))
    return np.where(x < 0, -magnitude, magnitude)


def key(x: Val, missing: Val) -> Val:
    """As `keys_of`, with `missing` for NaN."""
    k, bits = x.k, x.bits_as(key_type(x.dtype))
    magnitude = bits & int(np.iinfo(bits.dtype).max)
    return k.select(x.equals(x), k.select(bits < 0, -magnitude, magnitude), missing)
