"""Checking and copying the `shapes`, `values`, `outputs`, `precision` and `timeout` that a user passes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from lissom.errors import InputError
from lissom.ir.foreign import NOT_AN_ARRAY, as_array

Precision = Literal["full", "half"]


def checked_shapes(shapes: Any) -> dict[str, Sequence[int | None]]:
    """A copy of a user's `shapes`. Whether the sizes fit is for `Request.declare` to say."""
    checked: dict[str, Sequence[int | None]] = {}
    for name, shape in _by_name(shapes, "shapes", "sizes").items():
        sizes = shape.tolist() if isinstance(shape, np.ndarray) else shape
        if isinstance(sizes, str | bytes) or not isinstance(sizes, Sequence):
            raise InputError(f"the shape of {name!r} must be a sequence of sizes, such as (1, 128), not {shape!r}")
        checked[name] = tuple(sizes)
    return checked


def checked_values(values: Any) -> dict[str, ArrayLike]:
    """A copy of a user's `values`, which a model needs again whenever it specialises."""
    given = _by_name(values, "values", "arrays or numbers")
    return {name: _copied(name, value) for name, value in given.items()}


def checked_outputs(outputs: Any) -> list[str] | None:
    if outputs is None:
        return None
    names = [outputs] if isinstance(outputs, str) or not isinstance(outputs, Iterable) else list(outputs)
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"outputs must be the names of one tensor or more, not {outputs!r}")
    return names


def is_half(precision: Any, exact: bool = False) -> bool:
    """Whether a user's `precision` allows 16-bit products."""
    if not isinstance(precision, str) or precision not in ("full", "half"):
        raise InputError(f"precision must be 'full' or 'half', not {precision!r}")
    if exact and precision == "half":
        raise InputError("precision='half' rounds the operands of products, so it cannot go with exact=True")
    return precision == "half"


def checked_seconds(timeout: Any) -> float:
    if isinstance(timeout, bool) or not isinstance(timeout, Real) or not float(timeout) >= 0:
        raise InputError(f"timeout must be a number of seconds, 0 or more, or None, not {timeout!r}")
    return float(timeout)


def _by_name(given: Any, argument: str, content: str) -> Mapping[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{argument} must map input names to {content}, not be a {type(given).__name__}")
    return given or {}


def _copied(name: str, value: Any) -> ArrayLike:
    try:
        return as_array(value).copy() if hasattr(value, "shape") or hasattr(value, "__dlpack__") else deepcopy(value)
    except NOT_AN_ARRAY as error:
        raise InputError(f"the value of {name!r} must be an array or a number: {error}") from None
