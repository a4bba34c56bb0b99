"""Matrix products."""

from __future__ import annotations

from lissom.formats.tflite.read import quantized
from lissom.formats.tflite.read.registry import Context, importer
from lissom.graph import Value, build
from lissom.ir.dtypes import I8, I32
from lissom.lowerings import quantization


@importer("FULLY_CONNECTED")
def fully_connected(x: Value, weights: Value, bias: Value | None, *, keep_num_dims: bool = False) -> Value:
    columns = quantized.transposed(weights, (1, 0))
    rows = x if keep_num_dims and x.rank else quantized.reshaped(x, (-1, columns.shape[0]))
    y = rows @ columns
    return y if bias is None else y + build.per_channel(quantized.real_bias(bias, x, weights), y, channels_last=True)


@importer("BATCH_MATMUL")
def batch_matmul(a: Value, b: Value, *, node: Context, adj_x: bool = False, adj_y: bool = False) -> Value:
    node.require(min(a.rank, b.rank) >= 2, f"cannot multiply {a.type} by {b.type}: both must be matrices")
    if a.dtype == b.dtype == I8 and node.output().dtype == I32:
        a, b = quantization.centred(a), quantization.centred(b)
    return (_adjoint(a) if adj_x else a) @ (_adjoint(b) if adj_y else b)


def _adjoint(x: Value) -> Value:
    return quantized.transposed(x, (*range(x.rank - 2), -1, -2))
