"""Letting a resize read bytes itself, so that a large picture is never held as floats."""

from __future__ import annotations

from lissom import ops
from lissom.graph import Graph, Node, Value
from lissom.ir.dtypes import F32, I8, U8
from lissom.ops.fused import WideningResize
from lissom.passes.rules import primitive


def widen_in_resizes(graph: Graph) -> None:
    graph.rewrite(_from_bytes, {ops.Resize})


def _from_bytes(node: Node) -> Value | None:
    op = node.op
    assert isinstance(op, ops.Resize)
    if op.kind == "nearest" or node.output.dtype != F32 or not (stored := _as_bytes(node.inputs[0])):
        return None
    return stored.graph.add(WideningResize(**vars(op)), stored)


def _as_bytes(x: Value) -> Value | None:
    """The same numbers in 8 bits, if they were cast from there."""
    if isinstance(x.op, ops.Transpose | ops.Reshape | ops.Slice) and (stored := _as_bytes(x.operands[0])):
        return x.graph.add(x.op, stored)
    return x.operands[0] if primitive(x) == "cast" and x.operands[0].dtype in (U8, I8) else None
