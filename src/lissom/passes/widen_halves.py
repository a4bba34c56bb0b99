"""Computing 16-bit floats in 32 bits, as their NumPy meaning does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lissom import ops
from lissom.graph import Graph, Node, Value, build
from lissom.ir.dtypes import F32, F64, is_short_float
from lissom.ops.conv import Windowed
from lissom.ops.fused import GroupNorm, WideningMatMul

# Smaller weights are widened here, where later passes can use them, and narrowed again when they are packed.
LARGE_BYTES = 1 << 20

_ARITHMETIC = (
    ops.Pointwise,
    ops.MatMul,
    Windowed,
    ops.Reduce,
    ops.ArgReduce,
    ops.Norm,
    GroupNorm,
    ops.Softmax,
    ops.Resize,
    ops.Pad,
)
# The primitives and pools that do arithmetic, but whose results may still be their operands' own elements.
_SELECTING = {"min", "max", "clip", "where", "relu", "prelu", "abs", "neg"}


def widen(graph: Graph, exact: bool, portable: bool = False) -> None:
    """Unless `exact`, a result is not rounded to 16 bits if none of its readers needs that.

    Unless `portable`, large matrices stay in 16 bits, under an operator that only the compiler knows.
    """
    rounded, unrounded = _needed_rounded(graph), dict[Value, Value]()

    def widened(node: Node) -> Value | Sequence[Value] | None:
        op, short = node.op, [x for x in node.inputs if is_short_float(x.dtype)]
        if isinstance(op, ops.Random) and is_short_float(op.dtype):
            return _drawn_wide(op, node.inputs[0])
        if short and _is_between_casts(op):
            results = graph.add_many(op, *(x.cast(F32) if x in short else x for x in node.inputs))
            return [result.cast(x.dtype) for result, x in zip(results, node.outputs, strict=True)]
        follows = isinstance(op, ops.Movement) and any(x in unrounded for x in short)
        if not short or not (follows or _is_arithmetic(op)):
            return None
        if isinstance(op, ops.Pointwise):
            op = replace(op, dtype=F32)
        if op == ops.MatMul() and not portable and _is_large_matrix(node.inputs[1]):
            wide = graph.add(
                WideningMatMul(), unrounded.get(node.inputs[0]) or node.inputs[0].cast(F32), node.inputs[1]
            )
        else:
            wide = graph.add(op, *((unrounded.get(x) or x.cast(F32)) if x in short else x for x in node.inputs))
        result = wide.cast(node.output.dtype)
        if not exact and result is not wide and node.output not in rounded:
            unrounded[result] = wide
        return result

    graph.rewrite(widened)


def _drawn_wide(op: ops.Random, like: Value) -> Value:
    # A seed's sequence is in float64, and is rounded only once.
    wide = like.graph.add(replace(op, dtype=F32 if op.seed is None else F64), like)
    if op.distribution == "uniform":
        wide = build.where(wide.cast(op.dtype).cast(F32) < 1, wide, 0)
    return wide.cast(op.dtype)


def _needed_rounded(graph: Graph) -> set[Value]:
    """The values whose elements someone sees in 16 bits. A tensor has one value, so all their readers must."""
    rounded = {x for x in graph.outputs.values() if is_short_float(x.dtype)}
    for node in reversed(graph.nodes):
        op = node.op
        kind = getattr(op, "primitive", getattr(op, "kind", ""))
        selects = op.picks_from(node.inputs) or isinstance(op, ops.Pad) or kind in _SELECTING
        if not (isinstance(op, ops.Movement) or _is_arithmetic(op)) or (selects and node.output in rounded):
            rounded.update(x for x in node.inputs if is_short_float(x.dtype))
    return rounded


def _is_large_matrix(value: Value) -> bool:
    return value.rank == 2 and value.constant is not None and value.constant.nbytes >= LARGE_BYTES


def _is_between_casts(op: ops.Op) -> bool:
    """Whether the operator has no 16-bit kernel, and its operands and results are to be rounded all the same."""
    is_combining = isinstance(op, ops.Scatter) and op.combine != "replace"
    return is_combining or isinstance(
        op, ops.Cumulative | ops.TopK | ops.Recurrent | ops.NonMaxSuppression | ops.Unique
    )


def _is_arithmetic(op: ops.Op) -> bool:
    return isinstance(op, _ARITHMETIC) and getattr(op, "primitive", "") not in ("cast", "bitcast")
