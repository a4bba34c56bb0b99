"""Checking what callers feed to a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from lissom.errors import InputError
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import Array
from lissom.ir.types import TensorType

_CONTIGUOUS_AND_ALIGNED = 0x101


def check_feeds(inputs: Mapping[str, TensorType], feeds: Mapping[str, Any]) -> dict[str, Array]:
    """Give arrays, in the inputs' order, that generated code can read as they are."""
    if type(feeds) is not dict and not isinstance(feeds, Mapping):
        raise InputError(f"feeds must map input names to arrays, not be a {type(feeds).__name__}")
    if feeds.keys() != inputs.keys():
        unknown = [f"the model has no input {name!r}" for name in feeds if name not in inputs]
        missing = [f"input {name!r} is missing" for name in inputs if name not in feeds]
        expected = ", ".join(f"{name!r} {kind}" for name, kind in inputs.items()) or "no inputs"
        raise InputError(f"{'; '.join(unknown + missing)}; expected {expected}")
    return {name: _checked(name, kind, feeds[name]) for name, kind in inputs.items()}


def _checked(name: str, kind: TensorType, feed: Any) -> Array:
    array = feed if type(feed) is np.ndarray else _as_array(name, kind, feed)
    if array.dtype != kind.dtype:
        if array.dtype.newbyteorder("=") != kind.dtype:
            raise InputError(f"input {name!r} must have dtype {kind.dtype}, not {array.dtype}")
        array = array.astype(kind.dtype)
    if array.shape != kind.shape:
        if array.ndim != kind.rank:
            raise InputError(
                f"input {name!r} must have rank {kind.rank}, shape {dims.show(kind.shape)}, not {dims.show(array.shape)}"
            )
        for expected, length in zip(kind.shape, array.shape, strict=True):
            if type(expected) is int and expected != length:
                raise InputError(
                    f"input {name!r} must have shape {dims.show(kind.shape)}, not {dims.show(array.shape)}"
                )
    return array if array.flags.num & _CONTIGUOUS_AND_ALIGNED == _CONTIGUOUS_AND_ALIGNED else array.copy()


def _as_array(name: str, kind: TensorType, feed: Any) -> Array:
    """Python's numbers and lists have no dtype of their own, so they take the input's if it can hold them."""
    try:
        array = np.asarray(feed)
        if (
            isinstance(feed, bool | int | float | list | tuple)
            and not isinstance(feed, np.generic)
            and array.dtype.kind in "biuf"
        ):
            with np.errstate(all="ignore"):
                converted = array.astype(kind.dtype)
            if dtypes.is_float(kind.dtype) or np.array_equal(converted, array):
                return converted
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"input {name!r} must be a {kind} array: {error}") from None
    return array
