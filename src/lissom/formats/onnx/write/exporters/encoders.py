"""Looking keys up, and maps."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import AttributeProto, helper, numpy_helper

from lissom import ops
from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor, exporter
from lissom.graph import Value
from lissom.ir import dims
from lissom.ir.dtypes import F32, F64, I64, STRING
from lissom.ops import maps

ML = "ai.onnx.ml"
# How attributes are named after a dtype.
_WORDS = {F32: "float", I64: "int64", STRING: "string"}


@exporter(ops.Find)
def find(out: OnnxEmitter, op: ops.Find, x: Value) -> Tensor:
    if op.complaint:
        hot = _emit(out, "OneHotEncoder", x, 1, zeros=0, **{f"cats_{_WORDS[x.dtype]}s": op.keys.array})
        return out.emit("ArgMax", hot, axis=x.rank, keepdims=0)
    (keys, places), missing = op.keys.distinct, len(op.keys)
    if not missing:
        return out.emit("Expand", np.array(0, I64), out.emit("Shape", x))
    if x.dtype == F64:
        tensors = {"keys": keys, "values": places, "default": np.array([missing], I64)}
        protos = {f"{name}_tensor": numpy_helper.from_array(array) for name, array in tensors.items()}
        return _emit(out, "LabelEncoder", x, 4, **protos)
    # ONNX Runtime matches NaN only from opset 4 on.
    opset, named = 4 if keys[-1] != keys[-1] else 2, {f"keys_{_WORDS[x.dtype]}s": keys}
    return _emit(out, "LabelEncoder", x, opset, values_int64s=places, default_int64=missing, **named)


@exporter(maps.LabelRows)
def label_rows(out: OnnxEmitter, op: maps.LabelRows, rows: Value) -> Tensor:
    return _emit(out, "ZipMap", rows, 1, **{f"classlabels_{_WORDS[op.labels.array.dtype]}s": op.labels.array})


@exporter(maps.ValuesAt)
def values_at(out: OnnxEmitter, op: maps.ValuesAt, x: Value) -> Tensor:
    return _emit(out, "DictVectorizer", x, 1, **{f"{_WORDS[op.keys.array.dtype]}_vocabulary": op.keys.array})


@exporter(maps.ValuesInOrder)
def values_in_order(out: OnnxEmitter, op: maps.ValuesInOrder, x: Value) -> Tensor:
    form = {"map_form": "SPARSE", "max_map": dims.static(op.result.shape[1])} if op.is_sparse else {}
    return _emit(out, "CastMap", x, 1, cast_to=f"TO_{_WORDS[op.result.dtype].upper()}", **form)


def _emit(out: OnnxEmitter, operator: str, x: Value, opset: int, **attributes: Any) -> str:
    node = helper.make_node(operator, [out.name(x)], [result := out.document.fresh(operator)], result, domain=ML)
    node.attribute.extend(map(_attribute, attributes, attributes.values()))
    out.document.domains[ML] = max(opset, out.document.domains.get(ML, 1))
    out.nodes.append(node)
    return result


def _attribute(name: str, value: Any) -> AttributeProto:
    if not isinstance(value, np.ndarray):
        return helper.make_attribute(name, value)
    kind = {F32: AttributeProto.FLOATS, I64: AttributeProto.INTS, STRING: AttributeProto.STRINGS}[value.dtype]
    return helper.make_attribute(name, value.tolist(), attr_type=kind)
