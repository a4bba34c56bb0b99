"""Giving arrays and JSON an input's dtype. Floats may be rounded; any other loss is an error."""

from __future__ import annotations

import json
from collections import Counter
from decimal import Decimal
from typing import Any, NoReturn

import numpy as np

from lissom.checking.guesses import MapInfo
from lissom.cli import terminal
from lissom.errors import InputError
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import F64, Array, DType
from lissom.model import TensorInfo
from lissom.ops.quantize import integer_range

LONGEST_QUOTE = 40


def parse_json(data: bytes) -> Any:
    """Parse JSON, with fractions as Decimals so that none is rounded before its dtype is known."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            raise InputError(f"the key {repeated[0]!r} appears twice")
        return dict(pairs)

    try:
        return json.loads(data, parse_float=Decimal, parse_constant=Decimal, object_pairs_hook=without_repeats)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise InputError(f"it is not valid JSON: {error}") from None


def from_json(content: Any, x: TensorInfo) -> Array:
    """An input's array, from a number, a string, or nested lists of them."""
    assert x.dtype is not None
    cells = np.array(content, object)
    flat = cells.ravel()
    wanted = str if x.dtype.hasobject else int | Decimal
    for position, cell in enumerate(flat):
        if isinstance(cell, list):
            raise InputError(f"input {x.name!r} is ragged: its lists differ in length or depth")
        if not isinstance(cell, wanted):
            _refuse(x, cells, position)
    # An empty list says nothing of the axes inside it.
    inner = (x.shape or ())[cells.ndim :] if cells.size == 0 else ()
    shape = (*cells.shape, *(dim if isinstance(dim, int) else 0 for dim in inner))
    if x.dtype.hasobject:
        return cells.reshape(shape)
    exact = [Decimal(cell) for cell in flat]
    if _is_whole(x.dtype):
        low, high = (0, 1) if x.dtype == dtypes.BOOL else integer_range(x.dtype)
        fits = [n.is_finite() and low <= n <= high and n == n.to_integral_value() for n in exact]
        _require(np.array(fits, bool), x, cells)
        return np.array([int(n) for n in exact], np.int64 if low else np.uint64).astype(x.dtype).reshape(shape)
    with np.errstate(all="ignore"):
        array = np.array([float(n) for n in exact], F64).astype(x.dtype)
    _require(np.isfinite(array) == np.array([n.is_finite() for n in exact], bool), x, cells)
    for cell, kept in zip(flat, array.real.astype(F64).tolist(), strict=True):
        if isinstance(cell, int) and cell != kept:
            terminal.notice(f"Input {x.name!r} is {x.dtype}, which rounds {_quoted(cell)} to {kept:.0f}.")
            break
    return array.reshape(shape)


def map_from_json(content: Any, x: MapInfo) -> dict[Any, Any]:
    """An input's map, from an object of numbers or strings."""
    if not isinstance(content, dict) or not all(isinstance(value, str | int | Decimal) for value in content.values()):
        raise InputError(f"input {x.name!r} is a map, so it takes a JSON object of numbers or strings")
    try:
        keys = list(content if x.key_dtype.hasobject else map(int, content))
    except ValueError as error:
        raise InputError(f"the keys of input {x.name!r} are integers: {error}") from None
    if len(set(keys)) < len(keys):
        raise InputError(f"two keys of input {x.name!r} are the same integer")
    values = from_json(list(content.values()), TensorInfo(x.name, x.value_dtype, (len(keys),)))
    return dict(zip(keys, values.tolist(), strict=True))


def from_array(array: Array, x: TensorInfo) -> Array:
    assert x.dtype is not None
    if x.dtype.hasobject:
        # Strings or a container, which the model checks.
        return array
    if array.dtype.newbyteorder("=") == x.dtype:
        return array.astype(x.dtype, copy=False)
    if not (_is_whole(array.dtype) or dtypes.is_float(array.dtype)) or array.dtype.kind == "c":
        raise InputError(f"input {x.name!r} must have dtype {x.dtype}, not {array.dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(x.dtype)
        # Python compares integers with floats exactly, which NumPy does not.
        is_kept = _python(converted) == _python(array) if _is_whole(x.dtype) else None
        _require(np.isfinite(converted) == np.isfinite(array) if is_kept is None else is_kept, x, array)
    terminal.notice(f"Input {x.name!r}: converted {array.dtype}{dims.show(array.shape)} to {x.dtype}.")
    return converted


def _python(array: Array) -> Array:
    return np.asarray(dtypes.widened(array), object)


def _is_whole(dtype: DType) -> bool:
    return dtype == dtypes.BOOL or dtypes.is_integer(dtype)


def _require(fits: Array, x: TensorInfo, cells: Array) -> None:
    if not np.all(fits):
        _refuse(x, cells, int(np.argmin(fits)))


def _refuse(x: TensorInfo, cells: Array, position: int) -> NoReturn:
    place = f" at {dims.show(np.unravel_index(position, cells.shape))}" if cells.ndim else ""
    kind = x.dtype if x.dtype != object else "made of strings" if x.shape is not None else "not a tensor of numbers"
    raise InputError(f"input {x.name!r} is {kind}, and cannot hold {_quoted(cells.ravel()[position])}{place}")


def _quoted(cell: object) -> str:
    text = json.dumps(cell, default=float) if isinstance(cell, str | dict | bool | None) else str(cell)
    return text if len(text) <= LONGEST_QUOTE else f"{text[:LONGEST_QUOTE]}..."
