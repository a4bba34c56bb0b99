"""How far a changed model's outputs are from the original's."""

from __future__ import annotations

import math
import numbers
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from lissom.calibration.samples import Feeds, without_padding
from lissom.errors import InputError
from lissom.ir import dtypes
from lissom.ir.dtypes import F64, Array


def output_errors(
    samples: Iterable[Feeds], actual: Iterable[Mapping[str, Any]], expected: Iterable[Mapping[str, Any]]
) -> dict[str, float]:
    """Each output's error: for floats, the relative norm of the difference; for others, the share that differ."""
    sums: dict[str, Array] = defaultdict(lambda: np.zeros(2))
    are_floats: dict[str, bool] = defaultdict(bool)
    for feeds, ours, theirs in zip(samples, actual, expected, strict=True):
        for name in theirs:
            tensors, originals = list(_tensors(ours[name])), list(_tensors(theirs[name]))
            if len(tensors) != len(originals):
                tensors = [np.empty(0)] * len(originals)
            for tensor, original in zip(tensors, originals, strict=True):
                are_floats[name] |= dtypes.is_float(original.dtype)
                sums[name] += _compare(without_padding(tensor, feeds), without_padding(original, feeds))
    shares = {name: wrong / whole if whole else math.inf if wrong else 0 for name, (wrong, whole) in sums.items()}
    return {name: math.sqrt(share) if are_floats[name] else float(share) for name, share in shares.items()}


def check_max_error(max_error: Any, has_data: bool) -> None:
    if max_error is not None and not (isinstance(max_error, numbers.Real) and 0 < float(max_error) < math.inf):
        raise InputError(f"the maximum error must be a positive number, not {max_error!r}")
    if max_error is not None and not has_data:
        raise InputError("a maximum error needs calibration data to measure it on")


def _compare(actual: Array, expected: Array) -> tuple[float, float]:
    """The numerator and denominator of an error. A tensor of another shape is wholly wrong."""
    is_alike = actual.shape == expected.shape
    if not dtypes.is_float(expected.dtype):
        return int(np.count_nonzero(actual != expected)) if is_alike else max(actual.size, expected.size), expected.size
    actual, expected = actual.astype(F64), expected.astype(F64)
    whole = _energy(expected[np.isfinite(expected)])
    if not is_alike:
        return max(whole, _energy(actual)), whole
    differs = (actual != expected) & ~(np.isnan(actual) & np.isnan(expected))
    return _energy(actual[differs] - expected[differs]), whole


def _energy(array: Array) -> float:
    return float(np.vdot(array, array)) if np.isfinite(array).all() else math.inf


def _tensors(output: Any) -> Iterator[Array]:
    """The tensors in a sequence, a map or an optional."""
    if isinstance(output, np.ndarray) and output.dtype.hasobject and output.ndim == 0:
        output = output[()]
    if isinstance(output, list | dict):
        for part in output.values() if isinstance(output, dict) else output:
            yield from _tensors(part)
    elif output is not None:
        yield np.asarray(output)
