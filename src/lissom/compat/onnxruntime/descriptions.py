"""A session's description of its model: what the file declares, refined by Lissom's inferred shapes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lissom.ir.dtypes import DType
from lissom.ir.types import MapType, OptionalType, Outline, SequenceType, TensorType
from lissom.model import Model, interface

CPU = "CPUExecutionProvider"

_ELEMENT_NAMES = {"float32": "float", "float64": "double", "object": "string"}
_NO_VERSION = 2**63 - 1

_Size = int | str | None


@dataclass(frozen=True, eq=False)
class NodeArg:
    name: str
    type: str
    _sizes: tuple[_Size, ...]

    @property
    def shape(self) -> list[_Size]:
        """The sizes, as a new list each time, since callers write their batch size into it."""
        return list(self._sizes)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


class ModelMetadata:
    def __init__(self, header: Mapping[str, Any]) -> None:
        self.producer_name: str = header["producer_name"]
        self.domain: str = header["domain"]
        self.description: str = header["description"]
        self.graph_name: str = header["graph_name"]
        self.graph_description: str = header["graph_description"]
        self.version: int = _NO_VERSION if header["version"] is None else header["version"]
        self.custom_metadata_map: dict[str, str] = dict(header["properties"])


def inputs(declared: Sequence[Any], fixed: Mapping[Any, int]) -> list[NodeArg]:
    return [NodeArg(name, kind, tuple(fixed.get(n, n) for n in shape or ())) for name, kind, shape in declared]


def outputs(model: Model, header: Mapping[str, Any], fixed: Mapping[Any, int]) -> list[NodeArg]:
    names = {size for _, _, shape in header["inputs"] for size in shape or ()}
    inferred, kinds = {x.name: x.shape for x in model.outputs}, interface(model).outputs
    shapes = {name: _merged(shape, inferred[name], names) for name, _, shape in header["outputs"]}
    return inputs([(name, kind or _type_name(kinds[name]), shapes[name]) for name, kind, _ in header["outputs"]], fixed)


def as_loaded(model: Model, header: Mapping[str, Any], constants: Collection[str]) -> dict[str, Any]:
    """The header of a model whose inputs and outputs have been changed by options."""
    kinds = interface(model).inputs
    types = {name: kind for name, kind, _ in (*header["inputs"], *header["outputs"])}
    return {
        **header,
        "inputs": [(x.name, types.get(x.name) or _type_name(kinds[x.name]), x.shape) for x in model.inputs],
        "overridable": [x for x in header["overridable"] if x[0] not in kinds and x[0] not in constants],
        "outputs": [(x.name, types.get(x.name), None) for x in model.outputs],
    }


def type_name(dtype: DType) -> str:
    return f"tensor({_element_name(dtype)})"


def dtype_name(type_name: str) -> str:
    """What NumPy and PyTorch call the elements of a tensor type."""
    element = type_name.removeprefix("tensor(").removesuffix(")").replace("float8", "float8_")
    return next((usual for usual, name in _ELEMENT_NAMES.items() if name == element), element)


def _merged(
    declared: Sequence[_Size] | None, inferred: Sequence[_Size] | None, names: Collection[_Size]
) -> list[_Size]:
    """The declared sizes, refined by inferred ones. Symbols that Lissom made up are left out."""
    if inferred is None:
        return list(declared or ())
    if declared is None or len(declared) != len(inferred):
        declared = [None] * len(inferred)
    return [
        found if isinstance(found, int) or (given is None and found in names) else given
        for given, found in zip(declared, inferred, strict=True)
    ]


def _type_name(kind: TensorType | Outline | None) -> str:
    match kind:
        case None:
            return "tensor(undefined)"
        case SequenceType():
            return f"seq({_type_name(kind.content)})"
        case OptionalType():
            return f"optional({_type_name(kind.content)})"
        case MapType():
            return f"map({_element_name(kind.key)},{_type_name(kind.content)})"
    return type_name(kind.dtype)


def _element_name(dtype: DType) -> str:
    return _ELEMENT_NAMES.get(dtype.name, dtype.name.replace("_", ""))
