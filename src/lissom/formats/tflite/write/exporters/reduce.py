"""Operators that look along whole axes."""

from __future__ import annotations

from collections.abc import Sequence

from lissom import ops
from lissom.formats.tflite.write.draft import DraftTensor
from lissom.formats.tflite.write.emitter import TfliteEmitter, exporter
from lissom.formats.tflite.write.type_numbers import TYPE_NUMBERS
from lissom.graph import Value
from lissom.ir.dtypes import F32, I32, I64
from lissom.ir.types import TensorType, replace_at

_REDUCERS = {"sum": "SUM", "mean": "MEAN", "prod": "REDUCE_PROD", "min": "REDUCE_MIN", "max": "REDUCE_MAX"}


@exporter(ops.Reduce)
def reduce(e: TfliteEmitter, op: ops.Reduce, x: Value) -> DraftTensor:
    e.require_dtype(x.dtype, F32, I32, I64)
    return e.emit(_REDUCERS[op.kind], x, e.sizes(op.axes), keep_dims=True)


@exporter(ops.ArgReduce)
def arg_reduce(e: TfliteEmitter, op: ops.ArgReduce, x: Value) -> DraftTensor:
    e.require_dtype(x.dtype, F32, I32)
    like = TensorType(I64, replace_at(x.shape, op.axis))
    found = e.emit(f"ARG_{op.kind.upper()}", x, e.sizes([op.axis]), like=like, output_type=TYPE_NUMBERS[I64])
    return e.reshape(found, e.result.shape)


@exporter(ops.Softmax)
def softmax(e: TfliteEmitter, op: ops.Softmax, x: Value) -> DraftTensor:
    e.require_dtype(x.dtype, F32)
    if op.axis != x.rank - 1:
        e.refuse("Softmax along any axis but the last")
    return e.emit("LOG_SOFTMAX", x) if op.log else e.emit("SOFTMAX", x, beta=1.0)


@exporter(ops.Cumulative)
def cumulative(e: TfliteEmitter, op: ops.Cumulative, x: Value) -> DraftTensor:
    e.require_dtype(x.dtype, F32, I32, I64)
    if op.kind == "prod":
        e.static(x.shape[op.axis], "a running product")
        e.refuse("a running product")
    return e.emit("CUMSUM", x, e.size_tensor([op.axis]), exclusive=op.exclusive, reverse=op.reverse)


@exporter(ops.TopK)
def top_k(e: TfliteEmitter, op: ops.TopK, x: Value) -> Sequence[DraftTensor]:
    e.require_dtype(x.dtype, F32, I32, I64)
    best = e.node.outputs[0].type
    values, indices = e.emit_many("TOPK_V2", [x, e.size_tensor([op.count])], [best, TensorType(I32, best.shape)])
    return values, e.cast(indices, I64)
