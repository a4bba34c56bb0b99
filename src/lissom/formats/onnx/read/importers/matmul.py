"""Matrix products."""

from __future__ import annotations

from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value
from lissom.ir import dtypes
from lissom.ir.dtypes import F64


@importer("MatMul")
def matmul(a: Value, b: Value, *, node: Context) -> Value:
    node.require(a.rank > 0 and b.rank > 0, "scalars have no matrix product")
    return a @ b


@importer("Gemm", since=7)
def gemm(
    a: Value,
    b: Value,
    c: Value | None,
    *,
    node: Context,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Value:
    node.require(a.rank > 0 and b.rank == 2, f"cannot multiply {a.type} by {b.type}")
    rows = a.move_axis(-1, -2) if trans_a and a.rank > 1 else a
    product = _scaled(rows @ (b.transpose((1, 0)) if trans_b else b), alpha)
    if c is None or beta == 0:
        return product
    node.require(c.rank <= product.rank, f"cannot add {c.type} to {product.type}")
    return product + _scaled(c, beta)


def _scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    return x * factor if dtypes.is_float(x.dtype) else (x.cast(F64) * factor).cast(x.dtype)
