"""Computing 16-bit floats in 32 bits, as their NumPy meaning does."""

from __future__ import annotations

from dataclasses import replace

from lissom import ops
from lissom.graph import Graph, Node, Value
from lissom.ir.dtypes import F32, is_short_float
from lissom.ops.conv import Windowed
from lissom.ops.movement import Movement

_ARITHMETIC = (
    ops.Pointwise,
    ops.MatMul,
    Windowed,
    ops.Reduce,
    ops.ArgReduce,
    ops.Norm,
    ops.Softmax,
    ops.Resize,
    ops.Pad,
)


def widen(graph: Graph, exact: bool) -> None:
    """Unless `exact`, a result goes on to the next operator without being rounded on the way."""
    unrounded: dict[Value, Value] = {}

    def widened(node: Node) -> Value | None:
        op, short = node.op, [x for x in node.inputs if is_short_float(x.dtype)]
        is_cast = isinstance(op, ops.Pointwise) and op.primitive in ("cast", "bitcast")
        follows = isinstance(op, Movement) and any(x in unrounded for x in short)
        if not short or is_cast or not (follows or isinstance(op, _ARITHMETIC)):
            return None
        if isinstance(op, ops.Pointwise):
            op = replace(op, dtype=F32)
        wide = graph.add(op, *((unrounded.get(x) or x.cast(F32)) if x in short else x for x in node.inputs))
        result = wide.cast(node.output.dtype)
        if not exact and result is not wide:
            unrounded[result] = wide
        return result

    graph.rewrite(widened)
