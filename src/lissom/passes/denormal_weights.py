"""Zeroing the denormal weights that training leaves in dead channels. All other denormals count."""

from __future__ import annotations

from lissom import ops
from lissom.graph import Graph, Value
from lissom.graph.weights import without_denormals
from lissom.ir.dtypes import F32, F64

_PRODUCTS = (ops.MatMul, ops.SparseMatMul, ops.Conv, ops.ConvTranspose, ops.Recurrent)


def zero_denormal_weights(graph: Graph) -> None:
    for value in {x for node in graph.nodes if isinstance(node.op, _PRODUCTS) for x in node.inputs}:
        if value.constant is not None and value.dtype in (F32, F64) and _is_only_multiplied(value):
            value.constant = without_denormals(value.constant)


def _is_only_multiplied(value: Value) -> bool:
    return all(user and isinstance(user.op, _PRODUCTS) for user in value.uses)
