"""Zeroing the denormal weights that training leaves in dead channels. All other denormals count."""

from __future__ import annotations

from lissom import ops
from lissom.graph import Graph, Value
from lissom.graph.weights import without_denormals
from lissom.ir.dtypes import F16, F32, F64, DType, is_short_float
from lissom.ops.fused import WideningMatMul

_PRODUCTS = (ops.MatMul, ops.SparseMatMul, ops.Conv, ops.ConvTranspose, ops.Recurrent, WideningMatMul)


def zero_denormal_weights(graph: Graph) -> None:
    for value in {x for node in graph.nodes if isinstance(node.op, _PRODUCTS) for x in node.inputs}:
        if value.constant is not None and _has_slow_denormals(value.dtype) and _is_only_multiplied(value):
            value.constant = without_denormals(value.constant)


def _has_slow_denormals(dtype: DType) -> bool:
    """Those of float16 are normal once they are widened."""
    return dtype in (F32, F64) or (is_short_float(dtype) and dtype != F16)


def _is_only_multiplied(value: Value) -> bool:
    return all(user and isinstance(user.op, _PRODUCTS) for user in value.uses)
