"""The one reader of ONNX attributes. What an attribute must be is said with a type annotation:

bytes, str, bool, float        a bool is an int that is 0 or 1
int, Int8 ... USize            an int, checked against the range of i64, i8 ... usize
Literal["a", "b"]              one of these strings or ints
DType                          an element type
Array, SparseTensor            a tensor; a sparse one arrives dense
Subgraph, onnx.TypeProto
Sequence[T]                    a list of any of these, which arrives as a tuple
Floats, Ints                   a list that may be long, which arrives as a vector of float32 or int64
a dataclass                    no attribute itself, but a group that operators share: each field is one
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache, lru_cache
from inspect import Parameter
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAlias, Union, get_args, get_origin, get_type_hints

import numpy as np
import onnx
from onnx import AttributeProto

from lissom.errors import UnsupportedError
from lissom.formats.onnx.tensors import TensorReader, dtype_of
from lissom.ir.dtypes import F32, I64, Array, DType
from lissom.ir.guards import OpError

REQUIRED: Any = Parameter.empty
# The default of a vector that may be left out.
EMPTY: Array = np.empty(0, F32)
_TYPE_NAMES = {number: name for name, number in AttributeProto.AttributeType.items()}
# `get_attribute_value` would make a Python object of each element.
_LONG_LISTS = {"FLOATS": "floats", "INTS": "ints", "STRINGS": "strings"}


@dataclass(frozen=True)
class Kind:
    """One kind of attribute: its type in the file, and the way from there to a checked value."""

    stored_as: str
    convert: Callable[[Any, TensorReader], Any] = lambda stored, _: stored


def _integer(name: str, low: int, high: int) -> Kind:
    def checked(number: int, _: TensorReader) -> int:
        if not low <= number <= high:
            raise OpError(f"{number} is out of range for {name} ({low} to {high})")
        return number

    return Kind("INT", checked)


def _text(stored: bytes, _: TensorReader) -> str:
    try:
        return stored.decode()
    except UnicodeDecodeError:
        raise OpError(f"{stored!r} is not UTF-8 text") from None


def _one_of(choices: Sequence[Any]) -> Kind:
    plain = _PLAIN[type(choices[0])]

    def chosen(stored: Any, tensors: TensorReader) -> Any:
        value = plain.convert(stored, tensors)
        if value not in choices:
            raise OpError(f"expected one of {', '.join(map(repr, choices))}, not {value!r}")
        return choices[choices.index(value)]

    return Kind(plain.stored_as, chosen)


def places_in(choices: Sequence[str]) -> Kind:
    """A long list of these strings, which arrives as a vector of their places among the choices."""
    places = {choice.encode(): place for place, choice in enumerate(choices)}

    def numbered(stored: Sequence[bytes], _: TensorReader) -> Array:
        try:
            return np.fromiter(map(places.__getitem__, stored), I64, len(stored))
        except KeyError as error:
            raise OpError(f"expected one of {', '.join(map(repr, choices))}, not {error.args[0]!r}") from None

    return Kind("STRINGS", numbered)


Int8: TypeAlias = Annotated[int, _integer("i8", -(2**7), 2**7 - 1)]
Int16: TypeAlias = Annotated[int, _integer("i16", -(2**15), 2**15 - 1)]
Int32: TypeAlias = Annotated[int, _integer("i32", -(2**31), 2**31 - 1)]
Int64: TypeAlias = Annotated[int, _integer("i64", -(2**63), 2**63 - 1)]
ISize: TypeAlias = Annotated[int, _integer("isize", -sys.maxsize - 1, sys.maxsize)]
USize: TypeAlias = Annotated[int, _integer("usize", 0, 2 * sys.maxsize + 1)]
Floats: TypeAlias = Annotated[Array, Kind("FLOATS", lambda stored, _: np.array(stored, F32))]
Ints: TypeAlias = Annotated[Array, Kind("INTS", lambda stored, _: np.array(stored, I64))]
SparseTensor: TypeAlias = Annotated[Array, Kind("SPARSE_TENSOR", lambda stored, tensors: tensors.sparse(stored))]
Subgraph: TypeAlias = onnx.GraphProto

_PLAIN: dict[Any, Kind] = {
    bytes: Kind("STRING"),
    str: Kind("STRING", _text),
    bool: Kind("INT", lambda stored, tensors: bool(_integer("a bool", 0, 1).convert(stored, tensors))),
    int: Kind("INT"),
    float: Kind("FLOAT"),
    DType: Kind("INT", lambda stored, _: dtype_of(stored)),
    Array: Kind("TENSOR", lambda stored, tensors: tensors.dense(stored)),
    Subgraph: Kind("GRAPH"),
    onnx.TypeProto: Kind("TYPE_PROTO"),
}


@cache
def kind_of(annotation: Any) -> Kind:
    if annotation in _PLAIN:
        return _PLAIN[annotation]
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Annotated and isinstance(args[1], Kind):
        return args[1]
    if origin is Literal:
        return _one_of(args)
    if origin in (Union, UnionType) and len(args) == 2 and args[1] is NoneType:
        return kind_of(args[0])
    if origin is Sequence:
        item = kind_of(args[0])
        return Kind(f"{item.stored_as}S", lambda stored, tensors: tuple(item.convert(x, tensors) for x in stored))
    raise TypeError(f"an attribute cannot be a {annotation}")


class Attributes:
    """A node's attributes. Case and underscores in a name do not count, so `trans_a` reads `transA`."""

    def __init__(self, protos: Iterable[AttributeProto], tensors: TensorReader) -> None:
        self._tensors = tensors
        self._protos: dict[str, AttributeProto] = {}
        for proto in protos:
            if self._protos.setdefault(_key(proto.name), proto) is not proto:
                raise OpError(f"attribute {proto.name!r} is given twice")
        self._unread = dict(self._protos)

    def read(self, name: str, annotation: Any, default: Any = REQUIRED) -> Any:
        if isinstance(annotation, type) and is_dataclass(annotation):
            return self._read_group(annotation)
        proto = self._protos.get(_key(name))
        if proto is None:
            if default is REQUIRED:
                raise OpError(f"attribute {name!r} is required")
            return default
        self._unread.pop(_key(name), None)
        kind = kind_of(annotation)
        try:
            found = _TYPE_NAMES[proto.type]
            if found != kind.stored_as:
                raise OpError(f"expected {kind.stored_as}, not {found}")
            is_list = found in _LONG_LISTS and not proto.ref_attr_name
            stored = getattr(proto, _LONG_LISTS[found]) if is_list else onnx.helper.get_attribute_value(proto)
            return kind.convert(stored, self._tensors)
        except OpError as error:
            raise OpError(f"attribute {proto.name!r}: {error}") from None

    def check_all_read(self, label: str) -> None:
        """Refuse any attribute that was not read, since it might change the answer."""
        if self._unread:
            names = ", ".join(repr(proto.name) for proto in self._unread.values())
            raise UnsupportedError(f"{label}: attribute {names} is not supported")

    def _read_group(self, group: type[Any]) -> Any:
        kinds = get_type_hints(group, include_extras=True)
        defaults = {each.name: REQUIRED if each.default is MISSING else each.default for each in fields(group)}
        return group(**{name: self.read(name, kinds[name], default) for name, default in defaults.items()})


@lru_cache(maxsize=1024)
def _key(name: str) -> str:
    return str(name).replace("_", "").lower()
