"""Checking what callers feed to a model, and handing them its results."""

from __future__ import annotations

import array as typed
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lissom.errors import InputError
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import F32, F64, I64, Array, DType
from lissom.ir.foreign import NOT_AN_ARRAY, are_strings, as_array, is_plain
from lissom.ir.types import MapType, OptionalType, Outline, SequenceType, TensorType, UnrankedType, boxed, is_box
from lissom.runtime.memory import PLAIN, plain

# An empty array takes no memory however long its other axes are, but kernels would still walk along them.
MOST_EMPTY_CELLS = 1 << 32
_TYPE_CODES = {F32: "f", F64: "d", I64: "q"}


def check_feeds(inputs: Mapping[str, TensorType], feeds: Mapping[str, Any]) -> dict[str, Array]:
    """Give arrays, in the inputs' order, that generated code can read as they are."""
    if type(feeds) is not dict and not isinstance(feeds, Mapping):
        raise InputError(f"feeds must map input names to arrays, not be a {type(feeds).__name__}")
    if feeds.keys() != inputs.keys():
        unknown = [f"the model has no input {name!r}" for name in feeds if name not in inputs]
        missing = [f"input {name!r} is missing" for name in inputs if name not in feeds]
        expected = ", ".join(f"{name!r} {kind}" for name, kind in inputs.items()) or "no inputs"
        raise InputError(f"{'; '.join(unknown + missing)}; expected {expected}")
    arrays = {}
    try:
        for name, kind in inputs.items():
            arrays[name] = check_feed(name, kind, feeds[name])
    except MemoryError as error:
        raise InputError(f"input {name!r} needs more memory than there is: {error}") from None
    return arrays


def shapes_of_scalars(inputs: Mapping[str, TensorType], feeds: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """The shapes of the one-element arrays that are fed where a scalar is declared."""
    scalars = (name for name, kind in inputs.items() if type(kind) is TensorType and not kind.rank and name in feeds)
    return {name: shape for name in scalars if set(shape := tuple(np.shape(feeds[name]))) == {1}}


def unbox_results(results: dict[str, Array]) -> dict[str, Any]:
    """Sequences, optionals and maps leave as Python's own objects."""
    for name, array in results.items():
        if is_box(array):
            results[name] = array[()]
    return results


def check_feed(name: str, kind: TensorType, feed: Any) -> Array:
    array = _with_dtype(name, kind, feed)
    if type(kind) is TensorType and array.shape != kind.shape:
        _check_shape(name, kind, array.shape)
    return plain(array)


def convert_feed(name: str, kind: TensorType, feed: Any) -> Array:
    """As `check_feed`, for a caller that checks the shape itself. Nothing is copied on the strength of a wrong one."""
    array = _with_dtype(name, kind, feed)
    return array if array.flags.num & PLAIN == PLAIN else check_feed(name, kind, array)


def _with_dtype(name: str, kind: TensorType, feed: Any) -> Array:
    if type(kind) is not TensorType:
        if type(kind) is MapType and type(feed) is dict:
            # A row of features, for which every microsecond counts.
            return boxed(_map(name, kind, feed), kind)
        outline = Outline(kind.dtype, None) if isinstance(kind, UnrankedType) else kind
        return boxed(_content(name, outline, feed), kind)
    if kind.dtype.hasobject:
        return _strings(name, feed)
    array = feed if type(feed) is np.ndarray else _as_array(name, kind, feed)
    if array.dtype is not kind.dtype and array.dtype != kind.dtype:
        if array.dtype.isnative or array.dtype.newbyteorder("=") != kind.dtype:
            raise InputError(f"input {name!r} must have dtype {kind.dtype}, not {array.dtype}")
        array = array.astype(kind.dtype)
    return array


def _check_shape(name: str, kind: TensorType, shape: tuple[int, ...]) -> None:
    if len(shape) != kind.rank:
        wanted = f"rank {kind.rank}, shape {dims.show(kind.shape)}"
        raise InputError(f"input {name!r} must have {wanted}, not {dims.show(shape)}")
    for expected, length in zip(kind.shape, shape, strict=True):
        if type(expected) is int and expected != length:
            raise InputError(f"input {name!r} must have shape {dims.show(kind.shape)}, not {dims.show(shape)}")
    if 0 in shape and math.prod(filter(None, shape)) > MOST_EMPTY_CELLS:
        raise InputError(f"input {name!r} is empty, but its other axes are too long: {dims.show(shape)}")


def _content(name: str, kind: Outline | TensorType, feed: Any) -> Any:
    """A checked copy of a container, or of a tensor whose shape is only outlined."""
    match kind:
        case OptionalType():
            return None if feed is None else _content(name, kind.content, feed)
        case SequenceType() if isinstance(feed, list | tuple):
            return [_content(f"{name}[{i}]", kind.content, element) for i, element in enumerate(feed)]
        case MapType() if isinstance(feed, Mapping):
            return _map(name, kind, feed)
        case TensorType():
            raise InputError(f"input {name!r} must be a {kind}, not {type(feed).__name__}")
    array = _as_array(name, TensorType(kind.dtype, ()), feed)
    outline = array.shape if kind.shape is None else kind.shape
    shape = tuple(dims.symbol("?") if length is None else length for length in outline)
    return check_feed(name, TensorType(kind.dtype, shape), array).copy()


def _map(name: str, kind: MapType, feed: Mapping[Any, Any]) -> dict[Any, Any]:
    """A checked copy of a map. Its values may be single elements wherever they are declared to hold one."""
    content, keys = kind.content, _singles(kind.key, list(feed))
    if keys is None:
        keys = check_feed(f"{name}.keys()", TensorType(kind.key, (len(feed),)), list(feed)).tolist()
    is_flat = isinstance(content, Outline) and content.shape in (None, (), (None,), (1,))
    if not is_flat or (values := _singles(content.dtype, list(feed.values()))) is None:
        values = [_content(f"{name}[{key!r}]", content, value)[()] for key, value in feed.items()]
    return dict(zip(keys, values))  # noqa: B905, as a keyword would take longer than a few items.


def _singles(dtype: DType, things: list[Any]) -> list[Any] | None:
    """Strings, or numbers as the dtype holds them; or None if a closer look is needed."""
    if dtype.hasobject:
        return things if are_strings(things) else None
    try:
        return typed.array(_TYPE_CODES[dtype], things).tolist()
    except (KeyError, TypeError, OverflowError):
        return None


def _strings(name: str, feed: Any) -> Array:
    array = plain(np.asarray(feed, object))
    if not are_strings(array.ravel().tolist()):
        stray = next(element for element in array.flat if not isinstance(element, str))
        raise InputError(f"input {name!r} must hold strings, not {type(stray).__name__}")
    return array


def _as_array(name: str, kind: TensorType, feed: Any) -> Array:
    """Python's numbers and lists have no dtype of their own, so they take the input's if it can hold them."""
    try:
        array = as_array(feed)
        if is_plain(feed) and array.dtype.kind in "biuf":
            converted = _cast_quietly(array, kind.dtype)
            if converted is array or dtypes.is_float(kind.dtype) or np.array_equal(converted, array):
                return converted
    except NOT_AN_ARRAY as error:
        raise InputError(f"input {name!r} must be a {kind} array: {error}") from None
    return array


# As a decorator it takes half the time of a `with`.
@np.errstate(all="ignore")
def _cast_quietly(array: Array, dtype: DType) -> Array:
    return array.astype(dtype, copy=False)


def flatten(outputs: Mapping[str, object], scores_apart: bool = False) -> dict[str, Array]:
    """The outputs as plain tensors. Each element of a container is named as in Python, such as y[0].

    Unless `scores_apart`, a classifier's maps become one matrix, and the labels of its columns become y.keys().
    """

    def leaves(name: str, output: object) -> Iterator[tuple[str, Array]]:
        if isinstance(output, list) and not scores_apart and _is_scores(output):
            yield name, np.array([list(row.values()) for row in output], np.float32)
            yield f"{name}.keys()", np.array(keys := list(output[0]), object if isinstance(keys[0], str) else None)
        elif isinstance(output, list | dict):
            for key, element in output.items() if isinstance(output, dict) else enumerate(output):
                yield from leaves(f"{name}[{key!r}]", element)
        elif output is not None:
            yield name, np.asarray(output)

    tensors: dict[str, Array] = {}
    for output in outputs.items():
        for name, array in leaves(*output):
            while name in tensors:
                name += "'"
            tensors[name] = array
    return tensors


def _is_scores(rows: list[Any]) -> bool:
    """Whether these are maps from the same keys to floats."""
    first = rows[0] if rows else None
    is_scores = isinstance(first, dict) and set(map(type, first.values())) == {float}
    return is_scores and all(list(row) == list(rows[0]) for row in rows)
