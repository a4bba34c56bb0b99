"""Matrix products."""

from __future__ import annotations

import numpy as np

from lissom import ops
from lissom.formats.onnx.opsets import InexpressibleError
from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor, exporter, fusion
from lissom.formats.onnx.write.exporters.patterns import (
    centred_bytes,
    either_way,
    parameter,
    unshared,
    varies_along,
    vector,
)
from lissom.graph import Value, build, pointwise
from lissom.ir import dtypes

MOST_DENSIFIED_BYTES = 1 << 32


@exporter(ops.MatMul)
def matmul(out: OnnxEmitter, op: ops.MatMul, a: Value, b: Value) -> Tensor:
    left, right = centred_bytes(a), centred_bytes(b)
    if left and right and left[1].type.size == 1 and varies_along(right[1], b, [1] if b.rank == 2 else []):
        return out.emit(
            "MatMulInteger", left[0], unshared(out, right[0]), parameter(left[1]), unshared(out, parameter(right[1]))
        )
    return out.emit("MatMul", a, b)


@fusion("add")
def gemm(out: OnnxEmitter, op: ops.Pointwise, *operands: Value) -> Tensor | None:
    for product, bias in either_way(*operands):
        is_layer = isinstance(product.op, ops.MatMul) and product.rank == 2 and dtypes.is_float(product.dtype)
        if is_layer and varies_along(bias, product, [1]):
            return out.emit("Gemm", *product.operands, vector(bias).expand(product.shape[1:]))
    return None


@exporter(ops.SquaredDistances)
def squared_distances(out: OnnxEmitter, op: ops.SquaredDistances, a: Value, b: Value) -> Tensor:
    """As a product, since every difference at once would fill the memory.

    Its terms cancel, so they are taken in float64 and about the columns' centre.
    """
    left, right = a.cast(dtypes.F64), b.cast(dtypes.F64)
    centre = build.reduce("mean", right, [1])
    # An infinite coordinate would give inf - inf.
    left, right = pointwise("clip", left - centre.move_axis(1, 0), -1e150, 1e150), right - centre
    squares = build.reduce("sum", left * left, [1]) + build.reduce("sum", right * right, [0])
    return pointwise("max", squares + left @ (right * -2), 0).cast(a.dtype)


@exporter(ops.SparseMatMul)
def sparse_matmul(out: OnnxEmitter, op: ops.SparseMatMul, x: Value, *compressed: Value) -> Tensor:
    if op.depth * op.columns * x.dtype.itemsize > MOST_DENSIFIED_BYTES:
        raise InexpressibleError(f"a product needs its {op.depth} x {op.columns} matrix dense, which is too large")
    pointers, indices, values = (np.asarray(part.constant) for part in compressed)
    rows = np.zeros((op.columns, op.depth), x.dtype)
    np.add.at(rows, (np.repeat(np.arange(op.columns), np.diff(pointers)), indices), values)
    return x.graph.constant(rows) @ x if op.transposed else x @ x.graph.constant(rows.T)
