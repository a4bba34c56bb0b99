"""What a file declares about itself, as plain data and in the file's own words."""

from __future__ import annotations

from typing import Any

import onnx
from onnx import TensorProto, TypeProto, ValueInfoProto

from lissom.formats.onnx.metadata import SPELLED_OUT
from lissom.formats.onnx.order import every_node, initializers

_ELEMENT_NAMES = {number: name.lower() for name, number in TensorProto.DataType.items()}


def header(data: bytes) -> dict[str, Any]:
    """The declarations of a readable model. Each input or output is its name, its type, and its shape or None."""
    model = onnx.ModelProto.FromString(data)
    graph, constants = model.graph, initializers(model.graph)
    properties = {entry.key: entry.value for entry in model.metadata_props}
    operators = {node.op_type for body in (graph, *model.functions) for node in every_node(body.node)}
    return {
        "producer_name": model.producer_name,
        "domain": model.domain,
        "description": model.doc_string,
        "graph_name": graph.name,
        "graph_description": graph.doc_string,
        "version": model.model_version if model.HasField("model_version") else None,
        "properties": properties,
        "operators": sorted(operators.union(str(properties.get(SPELLED_OUT, "")).split())),
        "inputs": [_declared(x) for x in graph.input if x.name not in constants],
        # Before IR version 4, every initializer had to be listed as an input.
        "overridable": [_declared(x) for x in graph.input if x.name in constants and model.ir_version >= 4],
        "outputs": [_declared(x) for x in graph.output],
    }


def _declared(value: ValueInfoProto) -> tuple[str, str | None, list[int | str | None] | None]:
    kind = value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
    sizes = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in kind.tensor_type.shape.dim
    ]
    return value.name, _type_name(value.type), sizes if kind.tensor_type.HasField("shape") else None


def _type_name(kind: TypeProto) -> str | None:
    match kind.WhichOneof("value"):
        case "tensor_type" if kind.tensor_type.elem_type:
            return f"tensor({_ELEMENT_NAMES.get(kind.tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({_type_name(kind.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(kind.optional_type.elem_type)})"
        case "map_type":
            return f"map({_ELEMENT_NAMES.get(kind.map_type.key_type)},{_type_name(kind.map_type.value_type)})"
    return None
