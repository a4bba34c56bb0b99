"""Computing in the few types that TFLite's kernels take."""

from __future__ import annotations

from dataclasses import replace

from lissom import ops
from lissom.formats.tflite.write.exporters.movement import MOVABLE
from lissom.graph import Node, Value
from lissom.ir.dtypes import BOOL, F32, I8, I16, I32, I64, U8, U16, U32, DType, is_short_float

_WIDER = {I8: I32, U8: I32, I16: I32, U16: I32, U32: I64, BOOL: I32}
_MOVEMENTS = (ops.Transpose, ops.Slice, ops.Gather)
_ARITHMETIC = (ops.Pointwise, ops.Reduce, ops.ArgReduce, ops.Cumulative, ops.TopK, ops.Concat, ops.Pad, ops.Scatter)
_ON_BOOLS = ("not", "and", "or", "xor", "equal", "where")


def widened(node: Node) -> list[Value] | None:
    """Compute a node in a wider type. The cast back to a narrow integer wraps, as its own arithmetic would."""
    op = node.op
    if not isinstance(op, (*_MOVEMENTS, *_ARITHMETIC, ops.Pool)):
        return None
    primitive = op.primitive if isinstance(op, ops.Pointwise) else None
    data = node.inputs[primitive == "where" :][: {ops.Gather: 1, ops.Scatter: 2}.get(type(op))]
    narrow = data[0].dtype
    if primitive in ("cast", "bitcast") or (isinstance(op, _MOVEMENTS) and narrow in MOVABLE):
        return None
    if narrow == BOOL and (primitive in _ON_BOOLS or isinstance(op, ops.Concat)):
        return None
    if (wide := _wider(op, narrow)) is None:
        return None
    first = int(primitive == "where")
    operands = [x.cast(wide) if first <= place < first + len(data) else x for place, x in enumerate(node.inputs)]
    results = data[0].graph.add_many(replace(op, dtype=wide) if isinstance(op, ops.Pointwise) else op, *operands)
    if narrow == BOOL and isinstance(op, ops.Reduce):
        # The maximum of nothing is the least int32.
        return [results[0] > 0]
    return [new.cast(old.dtype) for new, old in zip(results, node.outputs, strict=True)]


def _wider(op: ops.Op, dtype: DType) -> DType | None:
    is_exact_in_floats = isinstance(op, ops.Pool) and dtype in (I8, U8, I16, U16)
    return F32 if is_short_float(dtype) or is_exact_in_floats else _WIDER.get(dtype)
