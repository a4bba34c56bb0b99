"""Operators that look along whole axes."""

from __future__ import annotations

import numpy as np

from lissom import ops
from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor, exporter, fusion
from lissom.formats.onnx.write.exporters.patterns import ints, is_private
from lissom.graph import Value, pointwise
from lissom.ir import dtypes
from lissom.ir.dtypes import I32, I64
from lissom.lowerings.coupling import by_sweeps


@exporter(ops.Reduce)
def reduce(out: OnnxEmitter, op: ops.Reduce, x: Value, keep_axes: bool = True) -> Tensor:
    if not op.axes:
        return x
    if _is_short_integer(x):
        wide = x.graph.add(op, x.cast(I32))
        # The max or min of an empty axis must be the narrow type's own limit.
        return (pointwise("clip", wide, *dtypes.limits(x.dtype)) if op.kind in ("min", "max") else wide).cast(x.dtype)
    operator = f"Reduce{op.kind.title()}"
    if out.opset >= 18 or op.kind == "sum":
        return out.emit(operator, x, ints(*op.axes), keepdims=int(keep_axes))
    return out.emit(operator, x, axes=op.axes, keepdims=int(keep_axes))


@exporter(ops.PairwiseCoupling)
def pairwise_coupling(out: OnnxEmitter, op: ops.PairwiseCoupling, wins: Value) -> Tensor:
    return by_sweeps(op, wins)


@fusion(ops.Reshape)
def reduce_and_squeeze(out: OnnxEmitter, op: ops.Reshape, x: Value) -> Tensor | None:
    if isinstance(x.op, ops.Reduce) and is_private(x) and not _is_short_integer(x):
        kept = tuple(n for axis, n in enumerate(x.shape) if axis not in x.op.axes)
        return reduce(out, x.op, x.operands[0], keep_axes=False) if op.shape == kept else None
    return None


@exporter(ops.ArgReduce)
def arg_reduce(out: OnnxEmitter, op: ops.ArgReduce, x: Value) -> Tensor:
    return out.emit(f"Arg{op.kind.title()}", _wide(x), axis=op.axis, select_last_index=1 if op.last else None)


@exporter(ops.Softmax)
def softmax(out: OnnxEmitter, op: ops.Softmax, x: Value) -> Tensor:
    return out.emit("LogSoftmax" if op.log else "Softmax", x, axis=op.axis)


@exporter(ops.Cumulative)
def cumulative(out: OnnxEmitter, op: ops.Cumulative, x: Value) -> Tensor:
    if _is_short_integer(x):
        return x.graph.add(op, x.cast(I32)).cast(x.dtype)
    attributes = {"exclusive": int(op.exclusive), "reverse": int(op.reverse)}
    return out.emit(f"Cum{op.kind.title()}", x, np.array(op.axis, I64), **attributes)


@exporter(ops.TopK)
def top_k(out: OnnxEmitter, op: ops.TopK, x: Value) -> list[Tensor]:
    if _is_short_integer(x):
        values, indices = x.graph.add_many(op, x.cast(I32))
        return [values.cast(x.dtype), indices]
    return [*out.emit_many("TopK", 2, x, out.extents.size(op.count), axis=op.axis, largest=int(op.largest))]


def _is_short_integer(x: Value) -> bool:
    """Whether `x` holds bools or integers of up to 16 bits, which most reductions do not take."""
    return x.dtype.kind in "biu" and x.dtype.itemsize <= 2


def _wide(x: Value) -> Value:
    return x.cast(I32) if _is_short_integer(x) else x
