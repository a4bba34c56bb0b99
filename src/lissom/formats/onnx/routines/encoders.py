"""Operators that look labels and categories up."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from lissom.formats.onnx.attributes import USize
from lissom.formats.onnx.routines.routine import ML, STRING, Routine, open_shape, require, routine
from lissom.formats.onnx.routines.strings import from_text
from lissom.ir.dtypes import F32, I64, Array, DType
from lissom.ir.guards import OpError
from lissom.ir.types import MapType, Outline, TensorType


class Index:
    """Finds elements among some keys. NaN matches NaN, and of two equal keys the last counts."""

    def __init__(self, keys: Sequence[Hashable]) -> None:
        self._places = {_key(key): place for place, key in enumerate(keys)}

    def find(self, x: Array) -> Array:
        """The place of each element, or -1."""
        return np.array([self._places.get(_key(each), -1) for each in x.ravel().tolist()], I64).reshape(x.shape)


def _key(element: Hashable) -> Hashable:
    return element if element == element else None


class Table:
    def __init__(self, keys: Array, values: Array, default: object) -> None:
        require(keys.size == values.size, f"{keys.size} keys do not fit {values.size} values")
        self._index, self._key_dtype = Index(keys.ravel().tolist()), keys.dtype
        self._values = np.append(values, np.array(default, values.dtype).reshape(1))

    def result(self, x: TensorType) -> Outline:
        require(x.dtype.hasobject == self._key_dtype.hasobject, f"keys of {self._key_dtype} do not fit {x}")
        return Outline(self._values.dtype, open_shape(x.rank))

    def look_up(self, x: Array) -> Array:
        return np.asarray(self._values[self._index.find(x)], self._values.dtype)


@dataclass(kw_only=True)
class Mapper(Routine):
    default_int64: int = -1
    default_string: str = "_Unused"

    def prepare(self, strings: Sequence[str], numbers: Sequence[int]) -> None:
        """Map strings to their numbers, and numbers to their strings."""
        texts, codes = np.array(strings, STRING), np.array(numbers, I64)
        self.for_strings, self.for_numbers = (
            Table(texts, codes, self.default_int64),
            Table(codes, texts, self.default_string),
        )

    def results(self, x: TensorType) -> list[Outline]:
        return [self._table(x.dtype).result(x)]

    def __call__(self, x: Array) -> list[Array]:
        return [self._table(x.dtype).look_up(x)]

    def _table(self, dtype: DType) -> Table:
        return self.for_strings if dtype.hasobject else self.for_numbers


@routine("CategoryMapper", ML)
@dataclass(kw_only=True)
class CategoryMapper(Mapper):
    cats_int64s: Sequence[int]
    cats_strings: Sequence[str]

    def __post_init__(self) -> None:
        self.prepare(self.cats_strings, self.cats_int64s)


@routine("LabelEncoder", ML)
@dataclass(kw_only=True)
class LabelEncoder(Mapper):
    # Opset 1 numbers these; later ones list keys and values.
    classes_strings: Sequence[str] | None = None
    default_float: float = -0.0
    default_tensor: Array | None = None
    keys_floats: Sequence[float] | None = None
    keys_int64s: Sequence[int] | None = None
    keys_strings: Sequence[str] | None = None
    keys_tensor: Array | None = None
    values_floats: Sequence[float] | None = None
    values_int64s: Sequence[int] | None = None
    values_strings: Sequence[str] | None = None
    values_tensor: Array | None = None

    def __post_init__(self) -> None:
        if self.classes_strings is not None:
            self.prepare(self.classes_strings, range(len(self.classes_strings)))
            return
        keys = _given("keys", self.keys_floats, self.keys_int64s, self.keys_strings, self.keys_tensor)
        values = _given("values", self.values_floats, self.values_int64s, self.values_strings, self.values_tensor)
        plain = {"O": self.default_string, "f": self.default_float}.get(values.dtype.kind, self.default_int64)
        default = plain if self.default_tensor is None else self.default_tensor
        self.for_strings = self.for_numbers = Table(keys, values, default)


def _given(what: str, *lists: Sequence[Any] | Array | None) -> Array:
    """The one attribute that is set, of floats, integers, strings and a tensor."""
    given = [np.asarray(x, dtype) for x, dtype in zip(lists, (F32, I64, STRING, None), strict=False) if x is not None]
    require(len(given) == 1, f"exactly one attribute must hold the {what}, not {len(given)}")
    return given[0]


@routine("OneHotEncoder", ML)
@dataclass(kw_only=True)
class OneHotEncoder(Routine):
    cats_int64s: Sequence[int] | None = None
    cats_strings: Sequence[str] | None = None
    zeros: bool = True

    def __post_init__(self) -> None:
        self.categories = _given("categories", None, self.cats_int64s, self.cats_strings)
        self.index = Index(self.categories.tolist())

    def results(self, x: TensorType) -> list[Outline]:
        require(x.dtype.hasobject == self.categories.dtype.hasobject, f"the categories do not fit {x}")
        return [Outline(F32, (*open_shape(x.rank), len(self.categories)))]

    def __call__(self, x: Array) -> list[Array]:
        places = self.index.find(x.astype(self.categories.dtype))
        require(self.zeros or (places >= 0).all(), "an element is in no category")
        return [places[..., None] == np.arange(len(self.categories))]


@routine("DictVectorizer", ML)
@dataclass(kw_only=True)
class DictVectorizer(Routine):
    int64_vocabulary: Sequence[int] = ()
    string_vocabulary: Sequence[str] = ()

    def results(self, x: TensorType) -> list[Outline]:
        if not isinstance(x, MapType):
            raise OpError(f"expected a map, not {x}")
        return [Outline(x.content.dtype, (1, len(self.int64_vocabulary or self.string_vocabulary)))]

    def __call__(self, x: Mapping[Hashable, Any]) -> list[Array]:
        blank = "" if isinstance(next(iter(x.values()), None), str) else 0
        return [np.array([[x.get(word, blank) for word in self.int64_vocabulary or self.string_vocabulary]], object)]


@routine("CastMap", ML)
@dataclass(kw_only=True)
class CastMap(Routine):
    cast_to: Literal["TO_FLOAT", "TO_STRING", "TO_INT64"] = "TO_FLOAT"
    map_form: Literal["DENSE", "SPARSE"] = "DENSE"
    max_map: USize = 1

    def __post_init__(self) -> None:
        self.dtype = {"TO_FLOAT": F32, "TO_STRING": STRING, "TO_INT64": I64}[self.cast_to]

    def results(self, x: TensorType) -> list[Outline]:
        require(isinstance(x, MapType) and x.key == I64, f"expected a map with integer keys, not {x}")
        return [Outline(self.dtype, (1, self.max_map if self.map_form == "SPARSE" else None))]

    def __call__(self, x: Mapping[int, Any]) -> list[Array]:
        keys = sorted(x) if self.map_form == "DENSE" else range(self.max_map)
        return [np.array([[self._cast(x[key]) if key in x else self._blank for key in keys]], self.dtype)]

    @property
    def _blank(self) -> object:
        return "0.f" if self.dtype.hasobject else 0

    def _cast(self, element: Any) -> object:
        if isinstance(element, str):
            return element if self.dtype.hasobject else from_text(element, self.dtype)
        return f"{element:f}" if self.dtype.hasobject else element
