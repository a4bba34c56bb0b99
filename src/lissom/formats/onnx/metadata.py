"""What a model says about itself, as text by key."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping

from onnx import ModelProto

from lissom.errors import ModelError
from lissom.graph import Graph
from lissom.graph.control import ControlFlow

# The fields that have a place of their own in a ModelProto.
_DOC, _DOMAIN, _VERSION = "onnx.doc_string", "onnx.domain", "onnx.model_version"
# The key under which a written file names those operators of its source that a decoder's conventions are told by.
SPELLED_OUT = "lissom.spelled_out"
_TELLING = ("GroupQueryAttention",)
# The key, in a graph's own metadata, of the least and the most that each named size may be, as JSON.
SIZE_RANGES = "lissom.size_ranges"
# And that of the other conditions on the inputs' sizes, as a JSON list of Python expressions.
SIZE_CONDITIONS = "lissom.size_conditions"


def read_metadata(model: ModelProto) -> dict[str, str]:
    fields = {_DOC: model.doc_string, _DOMAIN: model.domain, _VERSION: model.model_version}
    entries = {str(entry.key): str(entry.value) for entry in model.metadata_props}
    return {key: str(value) for key, value in fields.items() if value} | entries


def size_ranges(model: ModelProto) -> dict[str, tuple[int, int | None]]:
    """The sizes for which a program from PyTorch was traced. ONNX has no place for them."""
    text = next((entry.value for entry in model.graph.metadata_props if entry.key == SIZE_RANGES), "{}")
    try:
        return {name: (int(least), most and int(most)) for name, (least, most) in json.loads(text).items()}
    except (ValueError, TypeError, AttributeError, OverflowError):
        raise ModelError(f"the metadata {SIZE_RANGES!r} is damaged") from None


def size_conditions(model: ModelProto) -> list[str]:
    text = next((entry.value for entry in model.graph.metadata_props if entry.key == SIZE_CONDITIONS), "[]")
    try:
        return [*map(str, json.loads(text))]
    except (ValueError, TypeError):
        raise ModelError(f"the metadata {SIZE_CONDITIONS!r} is damaged") from None


def metadata_of(graph: Graph) -> dict[str, str]:
    found = sorted(set(_source_operators(graph)).intersection(_TELLING))
    return {**graph.metadata, **({SPELLED_OUT: " ".join(found)} if found else {})}


def write_metadata(model: ModelProto, metadata: Mapping[str, str]) -> None:
    for key, value in metadata.items():
        if key in (_DOC, _DOMAIN):
            setattr(model, key.removeprefix("onnx."), value)
        elif key == _VERSION and value.isdecimal() and len(value) <= 19 and int(value) < 1 << 63:
            model.model_version = int(value)
        else:
            model.metadata_props.add(key=key, value=value)


def _source_operators(graph: Graph) -> Iterator[str]:
    for node in graph.nodes:
        yield from (label.partition(" ")[0] for label in node.origin)
        for body in node.op.bodies if isinstance(node.op, ControlFlow) else ():
            yield from _source_operators(body)
