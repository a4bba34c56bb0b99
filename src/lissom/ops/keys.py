"""Looking labels and categories up."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat

import numpy as np

from lissom.ir.dtypes import F32, F64, I64, Array
from lissom.ir.guards import Checks, OpError
from lissom.ir.types import Perm, TensorType
from lissom.ops.axis_map import AxisMap, all_but
from lissom.ops.base import Op

NOT_FOUND = "{} is in no category"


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
    def own_places(self) -> Array:
        return self.find(self.array)

    def find(self, x: Array) -> Array:
        """The place of each element, or the count of keys if it is none of them."""
        if x.dtype.hasobject or not len(self):
            return self.find_objects(x.ravel().tolist()).reshape(x.shape)
        keys, places = self.distinct
        at = keys[:-1].searchsorted(x)
        return np.where((keys[at] == x) | (np.isnan(keys[at]) & np.isnan(x)), places[at], np.int64(len(self)))

    def find_objects(self, things: Collection[Hashable]) -> Array:
        """As `find`, for Python's strings or integers."""
        return np.fromiter(map(self._places.get, things, repeat(len(self.array))), I64, len(things))

    @cached_property
    def _places(self) -> dict[Hashable, int]:
        return dict(zip(self.array.tolist(), range(len(self)), strict=True))


@dataclass(frozen=True)
class Find(Op):
    """The place of each element among some keys. An element that is no key gives their count, or an error."""

    keys: Keys = field(repr=False)
    must_exist: bool = False

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        dtype = self.keys.array.dtype
        checks.require(dtype.hasobject or dtype in (I64, F32, F64), f"keys cannot be {dtype}")
        checks.require(type(x) is TensorType and x.dtype == dtype, f"keys of {dtype} do not fit {x}")
        checks.require(not self.must_exist or dtype.kind != "f", "categories cannot be floats")
        return TensorType(I64, x.shape)

    def evaluate(self, x: Array) -> Array:
        places = self.keys.find(x)
        if self.must_exist and (unknown := x[places == len(self.keys)]).size:
            raise OpError(NOT_FOUND.format(repr(unknown.item(0))))
        return places

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return all_but((), operands[0].rank)

    def permuted(self, perm: Perm) -> Op:
        return self

    def describe(self) -> str:
        return f"among {len(self.keys)} keys"
