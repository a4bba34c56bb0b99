"""Operators that look along whole axes."""

from __future__ import annotations

from lissom import ops
from lissom.formats.tflite.read import operands
from lissom.formats.tflite.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.ir import dims
from lissom.ir.dtypes import is_float
from lissom.ops.reduce import Reduction

_REDUCTIONS: dict[str, Reduction] = {
    "MEAN": "mean",
    "REDUCE_ALL": "min",
    "REDUCE_ANY": "max",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_PROD": "prod",
    "SUM": "sum",
}


@importer(*_REDUCTIONS)
def reduce(x: Value, axes: Value, *, node: Context, keep_dims: bool = False) -> Value:
    return build.reduce(_REDUCTIONS[node.operator.kind], x, operands.integers(axes), keep_dims) if x.rank else x


@importer("ARG_MAX", "ARG_MIN", stored=True)
def arg_reduce(x: Value, axis: Value, *, node: Context) -> Value:
    op = ops.ArgReduce("max" if node.operator.kind == "ARG_MAX" else "min", x.axis(operands.integer(axis)))
    return node.graph.add(op, x).squeeze(op.axis).cast(node.output().dtype)


@importer("CUMSUM")
def cumsum(x: Value, axis: Value, *, exclusive: bool = False, reverse: bool = False) -> Value:
    return x.graph.add(ops.Cumulative("sum", x.axis(operands.integer(axis)), exclusive, reverse), x)


@importer("TOPK_V2", stored=True)
def top_k(x: Value, count: Value, *, node: Context) -> list[Value]:
    values, indices = node.graph.add_many(ops.TopK(operands.size(count), x.axis(-1)), x)
    return [values, indices.cast(node.output(1).dtype)]


@importer("SOFTMAX")
def softmax(x: Value, *, node: Context, beta: float) -> Value:
    node.require(is_float(x.dtype), f"softmax needs floats or quantised numbers, not {x.dtype}")
    return x.graph.add(ops.Softmax(x.axis(-1)), x if beta == 1 else x * beta)


@importer("LOG_SOFTMAX")
def log_softmax(x: Value) -> Value:
    return x.graph.add(ops.Softmax(x.axis(-1), log=True), x)


@importer("L2_NORMALIZATION")
def l2_normalization(x: Value) -> Value:
    return x / pointwise("max", pointwise("sqrt", build.reduce("sum", x * x, [-1])), 1e-6)


@importer("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(x: Value, *, radius: int, bias: float, alpha: float, beta: float) -> Value:
    reach = dims.minimum(radius, x.shape[x.axis(-1)])
    taps, pads = 2 * reach + 1, ((reach, reach),)
    pool = ops.Pool(ops.Window((taps,), (1,), (1,), pads), "mean", counted=pads, channels_last=True)
    rows = (x * x).reshape((dims.product(x.shape[:-1]), x.shape[-1], 1))
    energy = x.graph.add(pool, rows).reshape(x.shape) * taps
    return x * pointwise("pow", energy * alpha + bias, -beta)
