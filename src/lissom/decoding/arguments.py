"""Checking what a user passes to a decoder and its streams."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from lissom.decoding.sampling import Sampler
from lissom.errors import InputError
from lissom.ir.foreign import NOT_AN_ARRAY, as_array


def checked_count(name: str, given: Any, least: int = 0, most: float = math.inf) -> int:
    if isinstance(given, bool) or not isinstance(given, Integral) or not least <= int(given) <= most:
        span = f"{least} or more" if most == math.inf else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number, {span}, not {given!r}")
    return int(given)


def checked_counts(name: str, given: Any, most: float = math.inf) -> list[int]:
    """One whole number, or any collection of them, as a list."""
    given = given.tolist() if isinstance(given, np.ndarray) else given
    return [checked_count(f"each of {name}", x, 0, most) for x in (given if isinstance(given, Iterable) else [given])]


def checked_sampler(temperature: Any, top_p: Any, top_k: Any) -> Sampler:
    if not _is_number(temperature) or not 0 <= temperature < math.inf:
        raise InputError(f"temperature must be a number, 0 or more, not {temperature!r}")
    if top_p is not None and not (_is_number(top_p) and 0 < top_p <= 1):
        raise InputError(f"top_p must be above 0 and at most 1, not {top_p!r}")
    return Sampler(float(temperature), float(top_p or 1), 0 if top_k is None else checked_count("top_k", top_k))


def checked_tokens(tokens: Any, batch: int, vocabulary: int) -> list[list[int]]:
    """A list of ids for each row. A stream of one row also takes that row by itself."""
    try:
        if isinstance(tokens, Sequence) and len(tokens) and not np.isscalar(tokens[0]):
            rows = [as_array(row) for row in tokens]
        else:
            array = as_array(tokens)
            rows = list(array) if array.ndim > 1 else [array]
    except NOT_AN_ARRAY as error:
        raise InputError(f"tokens must be whole numbers of shape [batch, n]: {error}") from None
    if len(rows) != batch or any(row.ndim != 1 for row in rows):
        shapes = ", ".join(str(list(row.shape)) for row in rows[:4]) + ", ..." * (len(rows) > 4)
        raise InputError(f"tokens must have shape [{batch}, n], but there are {len(rows)} rows, of shape {shapes}")
    if wrong := [row.dtype for row in rows if len(row) and row.dtype.kind not in "iu"]:
        raise InputError(f"tokens must be whole numbers, not {wrong[0]}")
    lists: list[list[int]] = [row.tolist() for row in rows]
    if not any(lists):
        raise InputError("there must be at least one token to feed")
    for row in filter(None, lists):
        if min(row) < 0 or max(row) >= vocabulary:
            raise InputError(f"token {min(row) if min(row) < 0 else max(row)} is not in a vocabulary of {vocabulary}")
    return lists


def _is_number(given: Any) -> bool:
    return isinstance(given, Real) and not isinstance(given, bool)
