"""Between Python's dictionaries and tensors."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from lissom.ir import dims
from lissom.ir.dtypes import F64, I64, STRING, Array
from lissom.ir.guards import OpError
from lissom.ir.types import boxed
from lissom.ops.containers import ContainerOp
from lissom.ops.keys import Keys

_NOT_FLAT = "each value of the map must be one number or string"
_INTEGER = re.compile(r"\s*[-+]?[0-9]+")


@dataclass(frozen=True)
class LabelRows(ContainerOp):
    """A map from labels to elements, for each row of a matrix. The labels ascend in each, as in ONNX Runtime."""

    labels: Keys = field(repr=False)

    def evaluate(self, rows: Array) -> Array:
        labels, columns = self.labels.distinct
        return boxed(list(map(dict, map(zip, repeat(labels.tolist()), rows[:, columns].tolist()))), self.result)


@dataclass(frozen=True)
class ValuesAt(ContainerOp):
    """A row that holds a map's value for each key, or else 0 or an empty string."""

    keys: Keys = field(repr=False)

    def evaluate(self, box: Any) -> Array:
        dtype, places, count = self.result.dtype, self.keys.places, len(self.keys.array)
        # The last element takes the values that have no key.
        row = np.full(count + 1, "", dtype) if dtype.hasobject else np.zeros(count + 1, dtype)
        # A memory view takes numbers faster than an array does, and refuses arrays by itself.
        cells, given = (row.data, box[()]) if dtype.char in "fdlq" else (row, _flat(box))
        try:
            for key, value in given.items():
                cells[places.get(key, count)] = value
        except TypeError:
            raise OpError(_NOT_FLAT) from None
        return row[None, :count] if len(places) == count else row[None, self._sources]

    @cached_property
    def _sources(self) -> Array:
        """For each key, the place of its last repetition."""
        return self.keys.find(self.keys.array)


@dataclass(frozen=True)
class ValuesInOrder(ContainerOp):
    """A row of a map's values by ascending key, in the result's dtype. If `is_sparse`, the keys are the columns."""

    is_sparse: bool

    def evaluate(self, box: Any) -> Array:
        given, dtype = _flat(box), self.result.dtype
        keys, values = np.fromiter(given, I64, len(given)), self._converted(np.fromiter(given.values(), STRING))
        if not self.is_sparse:
            return values[None, keys.argsort()]
        row = np.full((1, length := dims.static(self.result.shape[1])), "0.f" if dtype.hasobject else 0, dtype)
        is_inside = (keys >= 0) & (keys < length)
        row[0, keys[is_inside]] = values[is_inside]
        return row

    def _converted(self, values: Array) -> Array:
        dtype, is_text = self.result.dtype, values.size and isinstance(values[0], str)
        if dtype.hasobject:
            return values if is_text else np.fromiter(map("{:f}".format, values), STRING, len(values))
        try:
            if is_text and dtype == I64:
                return np.fromiter(map(_leading_integer, values), I64, len(values))
            return values.astype(F64).astype(dtype)
        except (ValueError, OverflowError) as error:
            raise OpError(str(error)) from None


def _flat(box: Any) -> dict[Any, Any]:
    """The map in a box, which must hold no arrays."""
    given: dict[Any, Any] = box[()]
    if np.ndarray in map(type, given.values()):
        raise OpError(_NOT_FLAT)
    return given


def _leading_integer(text: str) -> int:
    return int(digits[0] if (digits := _INTEGER.match(text)) else text)
