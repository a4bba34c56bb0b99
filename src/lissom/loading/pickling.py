"""Pickling a graph one node or value at a time. Pickle recurses, so a long chain would overflow the stack."""

from __future__ import annotations

import io
import pickle
from dataclasses import fields

from lissom.graph import Graph, Node, Value


def dumps(graph: Graph) -> bytes:
    parts: list[Node | Value] = []
    numbers: dict[int, int] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, thing: object) -> tuple[int, type] | None:
            if not isinstance(thing, Node | Value):
                return None
            if numbers.setdefault(id(thing), len(parts)) == len(parts):
                parts.append(thing)
            return numbers[id(thing)], type(thing)

    pickler = Pickler(file := io.BytesIO())
    pickler.dump(graph)
    for part in parts:
        pickler.dump({field.name: getattr(part, field.name) for field in fields(part)})
    return file.getvalue()


def loads(data: bytes) -> Graph:
    parts: list[object] = []

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: tuple[int, type]) -> object:
            if key[0] == len(parts):
                parts.append(object.__new__(key[1]))
            return parts[key[0]]

    unpickler = Unpickler(io.BytesIO(data))
    graph: Graph = unpickler.load()
    for part in parts:
        for name, value in unpickler.load().items():
            setattr(part, name, value)
    return graph
