"""How far a changed model's outputs are from the original's."""

from __future__ import annotations

import math
import numbers
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from lissom.calibration.samples import Feeds, without_padding
from lissom.checking.channels import Scales, energies
from lissom.errors import InputError
from lissom.ir import dtypes
from lissom.ir.dtypes import F64, Array


def output_errors(
    samples: Iterable[Feeds],
    actual: Iterable[Mapping[str, Any]],
    expected: Iterable[Mapping[str, Any]],
    logits: Container[str] = (),
) -> dict[str, float]:
    """Each output's error: for floats, the relative norm of the difference; for others, the share that differ.

    A run of channels that is far smaller than the rest has an entry of its own, such as `output0[:, 4:84]`. The values
    of `logits` count as at least 1 in size: one that is near 0 is no more sensitive for that.
    """
    tallies: dict[str, _Tally] = defaultdict(_Tally)
    for feeds, ours, theirs in zip(samples, actual, expected, strict=True):
        for name in theirs:
            tensors, originals = list(_tensors(ours[name])), list(_tensors(theirs[name]))
            if len(tensors) != len(originals):
                tensors = [np.empty(0)] * len(originals)
            for tensor, original in zip(tensors, originals, strict=True):
                tallies[name].add(_unpadded(tensor, feeds), _unpadded(original, feeds))
    return dict(entry for name, tally in tallies.items() for entry in tally.errors(name, name in logits))


def check_max_error(max_error: Any, has_data: bool) -> None:
    if max_error is not None and not (isinstance(max_error, numbers.Real) and 0 < float(max_error) < math.inf):
        raise InputError(f"the maximum error must be a positive number, not {max_error!r}")
    if max_error is not None and not has_data:
        raise InputError("a maximum error needs calibration data to measure it on")


class _Tally:
    """The numerator and denominator of one output's error, in all and by channel."""

    def __init__(self) -> None:
        self._wrong = self._whole = 0.0
        self._float_tensors = self._floats = 0
        self._scales = Scales()
        self._wrong_along: dict[int, Array] = {}

    def add(self, actual: Array, expected: Array) -> None:
        """Count one tensor. If it has another shape, it is wholly wrong."""
        is_alike = actual.shape == expected.shape
        if not dtypes.is_float(expected.dtype):
            self._wrong += np.count_nonzero(actual != expected) if is_alike else max(actual.size, expected.size)
            self._whole += expected.size
            return
        finite = expected = expected.astype(F64)
        if not math.isfinite(whole := _energy(expected)):
            whole = _energy(finite := np.where(np.isfinite(expected), expected, 0))
        difference = _difference(actual, expected) if is_alike else finite
        self._wrong += _energy(difference) if is_alike else max(whole, _energy(actual.astype(F64)))
        self._whole += whole
        self._float_tensors, self._floats = self._float_tensors + 1, self._floats + expected.size
        self._scales.add(finite)
        for axis in self._scales.axes:
            self._wrong_along[axis] = self._wrong_along.get(axis, 0) + energies(difference, axis)

    def errors(self, name: str, is_logits: bool) -> Iterator[tuple[str, float]]:
        share = _share(self._wrong, max(self._whole, self._floats * is_logits))
        yield name, math.sqrt(share) if self._float_tensors else share
        for run in () if is_logits else self._scales.runs():
            whole = max(self._scales.energy(run), self._float_tensors * run.floor**2)
            yield run.name(name), math.sqrt(_share(self._wrong_along[run.axis][run.index[-1]].sum(), whole))


def _share(wrong: float, whole: float) -> float:
    return float(wrong / whole) if whole else math.inf if wrong else 0.0


def _difference(actual: Array, expected: Array) -> Array:
    """The difference in float64: zero where both hold the same infinity or NaN, and infinite where only one does."""
    with np.errstate(invalid="ignore"):
        difference: Array = actual.astype(F64) - expected
    if math.isfinite(_energy(difference)):
        return difference
    is_same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(is_same, 0, np.where(np.isnan(difference), math.inf, difference))


def _energy(array: Array) -> float:
    energy = float(np.vdot(array, array))
    return math.inf if math.isnan(energy) else energy


def _unpadded(array: Array, feeds: Feeds) -> Array:
    """The array without padded tokens, at its own rank, so that its last axis keeps its number."""
    real = without_padding(array, feeds)
    return real[None] if real.ndim < array.ndim else real


def _tensors(output: Any) -> Iterator[Array]:
    """The tensors in a sequence, a map or an optional."""
    if isinstance(output, np.ndarray) and output.dtype.hasobject and output.ndim == 0:
        output = output[()]
    if isinstance(output, list | dict):
        for part in output.values() if isinstance(output, dict) else output:
            yield from _tensors(part)
    elif output is not None:
        yield np.asarray(output)
