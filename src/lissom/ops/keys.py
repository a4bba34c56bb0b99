"""Looking labels and categories up."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat

import numpy as np

from lissom.ir.dtypes import F32, F64, I64, Array
from lissom.ir.guards import Checks, OpError
from lissom.ir.types import Perm, TensorType
from lissom.ops.axis_map import AxisMap, all_but
from lissom.ops.base import Op


@dataclass(frozen=True, eq=False)
class Keys:
    """A vector of strings or numbers. The place of a key that repeats is its last, and NaN equals NaN."""

    array: Array

    def __len__(self) -> int:
        return len(self.array)

    @cached_property
    def distinct(self) -> tuple[Array, Array]:
        """Each key once, in ascending order with NaN last, and the place of each."""
        keys, from_the_end = np.unique(self.array[::-1], return_index=True)
        return keys, (len(self) - 1 - from_the_end).astype(I64)

    @cached_property
    def places(self) -> dict[Hashable, int]:
        """The place of each key, for strings and integers."""
        return dict(zip(self.array.tolist(), range(len(self)), strict=True))

    def find(self, x: Array) -> Array:
        """The place of each element, or the count of keys if it is none of them."""
        if x.dtype.hasobject or not len(self):
            # Only a string's characters count, whatever its class makes of hashing.
            elements = map(str.__str__, x.flat) if x.dtype.hasobject else x.flat
            return np.fromiter(map(self.places.get, elements, repeat(len(self))), I64, x.size).reshape(x.shape)
        keys, places = self.distinct
        at = keys[:-1].searchsorted(x)
        return np.where((keys[at] == x) | (np.isnan(keys[at]) & np.isnan(x)), places[at], np.int64(len(self)))

    def spell(self, code: int, given: Iterable[Array] = ()) -> str:
        """A string's code as the string in quotes, for an error. One that is no key is sought among `given`."""
        strings = (string for array in given if array.dtype.hasobject for string in array.flat)
        string = self.array[code] if code >= 0 else next((x for x in strings if id(x) == -code), None)
        return _quoted(string) if isinstance(string, str) else "a string"


@dataclass(frozen=True)
class Find(Op):
    """The place of each element among some keys. An element that is no key gives their count."""

    keys: Keys = field(repr=False)
    # If there is one, such an element is an error instead. It takes the place of "{}".
    complaint: str = ""
    # Whether such a string gives minus its `id` instead, by which a later complaint can find it again.
    keeps_identity: bool = False
    # The strings that the elements are codes of, if they are.
    vocabulary: Keys | None = field(default=None, repr=False)

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        dtype = self.keys.array.dtype
        checks.require(dtype.hasobject or dtype in (I64, F32, F64), f"keys cannot be {dtype}")
        checks.require(type(x) is TensorType and x.dtype == dtype, f"keys of {dtype} do not fit {x}")
        checks.require(not self.complaint or dtype.kind != "f", "categories cannot be floats")
        return TensorType(I64, x.shape)

    def evaluate(self, x: Array) -> Array:
        places = self.keys.find(x)
        if self.complaint and (unknown := x[places == len(self.keys)]).size:
            first = unknown.item(0)
            shown = self.vocabulary.spell(first) if self.vocabulary is not None else _quoted(first)
            raise OpError(self.complaint.format(shown))
        if self.keeps_identity:
            is_unknown = places == len(self.keys)
            places[is_unknown] = [-id(string) for string in x[is_unknown]]
        return places

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return all_but((), operands[0].rank)

    def permuted(self, perm: Perm) -> Op:
        return self

    def describe(self) -> str:
        return f"among {len(self.keys)} keys"


def _quoted(element: object) -> str:
    return repr(str.__str__(element) if isinstance(element, str) else element)
