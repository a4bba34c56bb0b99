"""Between ONNX's type declarations and Lissom's types."""

from __future__ import annotations

import onnx
from onnx import TypeProto, helper

from lissom.formats.onnx.tensors import dtype_of
from lissom.formats.request import Declared
from lissom.ir.dtypes import DType
from lissom.ir.guards import OpError
from lissom.ir.types import MapType, OptionalType, Outline, SequenceType, TensorType


def tensor_type(proto: TypeProto) -> tuple[DType, list[Declared] | None]:
    """A tensor's dtype, and its shape if the rank is given."""
    tensor = proto.tensor_type
    return dtype_of(tensor.elem_type), [_dim(dim) for dim in tensor.shape.dim] if tensor.HasField("shape") else None


def container_type(proto: TypeProto) -> TensorType:
    match proto.WhichOneof("value"):
        case "sequence_type":
            return SequenceType(content=content_type(proto.sequence_type.elem_type))
        case "optional_type":
            return OptionalType(content=content_type(proto.optional_type.elem_type))
        case "map_type":
            return MapType(key=dtype_of(proto.map_type.key_type), content=content_type(proto.map_type.value_type))
        case other:
            raise OpError(f"expected a tensor, a sequence, an optional or a map, not {other or 'no type at all'}")


def content_type(proto: TypeProto) -> Outline | TensorType:
    if not proto.HasField("tensor_type"):
        return container_type(proto)
    dtype, shape = tensor_type(proto)
    return Outline(dtype, None if shape is None else tuple(dim if isinstance(dim, int) else None for dim in shape))


def type_proto(known: Outline | TensorType) -> TypeProto:
    match known:
        case SequenceType():
            return helper.make_sequence_type_proto(type_proto(known.content))
        case OptionalType():
            return helper.make_optional_type_proto(type_proto(known.content))
        case MapType():
            return helper.make_map_type_proto(helper.np_dtype_to_tensor_dtype(known.key), type_proto(known.content))
    shape = None if known.shape is None else [dim if isinstance(dim, int) else None for dim in known.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(known.dtype), shape)


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Declared:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param in ("", "?", "-1") else str(dim.dim_param)
