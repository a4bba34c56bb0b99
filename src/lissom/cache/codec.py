"""Lissom's own values as JSON and raw blocks. Decoding fills in our dataclasses, and runs none of their code."""

from __future__ import annotations

import dataclasses
import enum
import importlib
import re
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from lissom.ir.dtypes import U8, Array, DType
from lissom.runtime.weights import Pack

# The modules whose dataclasses and enums are data.
_HOMES = re.compile(
    r"lissom\.(ir\.\w+|ops\.\w+|graph\.control|runtime\.(plan|weights)|formats\.onnx\.fallback|codegen\.target"
    r"|loading\.(compiled|assumptions))"
)
_COLLECTIONS = {"tuple": tuple, "list": list, "frozenset": frozenset}


class NotDataError(ValueError):
    """A value that cannot be stored, or text that stands for none."""


def encode(thing: object) -> tuple[Any, list[Array]]:
    """Something for `json.dumps`, and the blocks of bytes that it refers to by number."""
    encoder = _Encoder()
    root = encoder.encode(thing)
    return {"objects": encoder.objects, "root": root}, encoder.blocks


def no_packs(name: str) -> Pack:
    raise NotDataError("it names weights, and should have none")


def decode(encoded: Any, blocks: Sequence[Array], packs: Callable[[str], Pack] = no_packs) -> Any:
    """The value that was encoded. Its arrays are views of the blocks."""
    decoder = _Decoder(blocks, packs)
    for module, name, *values in encoded["objects"]:
        decoder.add(_class(module, name), values)
    return decoder.decode(encoded["root"])


class _Encoder:
    def __init__(self) -> None:
        self.blocks: list[Array] = []
        # Dataclasses, each after its parts. One that is met twice stays one object.
        self.objects: list[list[Any]] = []
        self._numbers: dict[int, tuple[int, object]] = {}

    def encode(self, thing: Any) -> Any:
        kind: type = type(thing)
        if thing is None or kind in (bool, int, str):
            return thing
        if kind in _COLLECTIONS.values():
            return [kind.__name__, *map(self.encode, thing)]
        match thing:
            case np.ndarray() if thing.dtype.kind == "O":
                return ["objects", thing.shape, *map(self.encode, thing.flat)]
            case np.ndarray() | np.generic():
                block = self._block(np.ascontiguousarray(thing).reshape(-1).view(U8))
                return ["array" if isinstance(thing, np.ndarray) else "scalar", _name(thing.dtype), thing.shape, block]
            case np.dtype():
                return ["dtype", _name(thing)]
            case enum.Enum():
                return ["enum", *_address(kind), thing.name]
            case float():
                return ["float", struct.pack(">d", thing).hex()]
            case bytes():
                return ["bytes", self._block(np.frombuffer(thing, U8))]
            case range():
                return ["range", thing.start, thing.stop, thing.step]
            case dict():
                return ["dict", *(self.encode(part) for item in thing.items() for part in item)]
            case Pack() if thing.file:
                return ["pack", thing.file]
            case _ if dataclasses.is_dataclass(kind):
                return ["object", self._number(thing)]
        raise NotDataError(f"a {kind.__name__} is not plain data")

    def _number(self, thing: Any) -> int:
        if id(thing) not in self._numbers:
            kind: type = type(thing)
            values = [self.encode(getattr(thing, name)) for name in _field_names(kind)]
            self._numbers[id(thing)] = len(self.objects), thing
            self.objects.append([*_address(kind), *values])
        return self._numbers[id(thing)][0]

    def _block(self, block: Array) -> int:
        self.blocks.append(block)
        return len(self.blocks) - 1


class _Decoder:
    def __init__(self, blocks: Sequence[Array], packs: Callable[[str], Pack]) -> None:
        self._blocks, self._packs = blocks, packs
        self._objects: list[object] = []

    def add(self, kind: type, values: Sequence[Any]) -> None:
        thing: object = object.__new__(kind)
        for name, value in zip(_field_names(kind), values, strict=True):
            object.__setattr__(thing, name, self.decode(value))
        self._objects.append(thing)

    def decode(self, encoded: Any) -> Any:
        if type(encoded) is not list:
            return encoded
        match encoded:
            case ["object", number]:
                return self._objects[number]
            case [tag, *items] if tag in _COLLECTIONS:
                return _COLLECTIONS[tag](map(self.decode, items))
            case ["dict", *parts]:
                return dict(zip(map(self.decode, parts[::2]), map(self.decode, parts[1::2]), strict=True))
            case ["array" | "scalar" as tag, dtype, shape, number]:
                array = self._blocks[number].view(_dtype(dtype)).reshape(shape)
                return array if tag == "array" else array[()]
            case ["objects", shape, *items]:
                return np.fromiter(map(self.decode, items), object, len(items)).reshape(shape)
            case ["dtype", name]:
                return _dtype(name)
            case ["enum", module, name, member]:
                return _class(module, name).__members__[member]
            case ["float", bits]:
                return struct.unpack(">d", bytes.fromhex(bits))[0]
            case ["bytes", number]:
                return self._blocks[number].tobytes()
            case ["range", *bounds]:
                return range(*bounds)
            case ["pack", name]:
                return self._packs(name)
        raise NotDataError(f"{encoded[:1]} stands for nothing")


@cache
def _address(kind: type) -> tuple[str, str]:
    if _class(kind.__module__, kind.__qualname__) is not kind:
        raise NotDataError(f"a {kind.__name__} is not plain data")
    return kind.__module__, kind.__qualname__


@cache
def _class(module: str, name: str) -> Any:
    kind = getattr(importlib.import_module(module), name, None) if _HOMES.fullmatch(module) else None
    is_ours = isinstance(kind, type) and kind.__module__ == module
    if not is_ours or not (dataclasses.is_dataclass(kind) or isinstance(kind, enum.EnumType)):
        raise NotDataError(f"a {module}.{name} is not plain data")
    return kind


@cache
def _field_names(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def _name(dtype: DType) -> str:
    if dtype.type.__module__ == "ml_dtypes":
        return dtype.type.__name__
    if dtype.kind not in "biufcOSU":
        raise NotDataError(f"{dtype} is not plain data")
    return dtype.str


@cache
def _dtype(name: str) -> DType:
    dtype: DType = np.dtype(name if name[0] in "<>|" else getattr(importlib.import_module("ml_dtypes"), name))
    return dtype
