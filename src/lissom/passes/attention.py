"""Merging product, softmax and product. After fusion, scales and masks are formulas, however they were spelled."""

from __future__ import annotations

from dataclasses import replace

from lissom import ops
from lissom.graph import Graph, Node, Value
from lissom.ir.dtypes import F32
from lissom.ops.fused import Attention, Formula, Fused
from lissom.passes.rules import is_private


def fuse_attention(graph: Graph) -> None:
    graph.rewrite(_attention)


def _attention(node: Node) -> Value | None:
    if len(node.outputs) != 1 or _parts(node.output)[0] != ops.MatMul():
        return None
    _, (weights, values), _, extras = _parts(node.output)
    softmax, softmax_operands, after, after_operands = _parts(weights)
    if softmax != ops.Softmax(weights.rank - 1) or not is_private(weights) or values is weights:
        return None
    (scores,) = softmax_operands
    product, factors, before, before_operands = _parts(scores)
    if product != ops.MatMul() or not is_private(scores) or scores in after_operands or weights in extras:
        return None
    # With constant keys or values this is an ordinary layer, whose packed weights are worth more.
    if any(x.dtype != F32 or x.constant is not None for x in (*factors, values, scores)):
        return None
    operands = (*factors, values, *before_operands, *after_operands)
    op: ops.Op = Attention(before, len(before_operands), after)
    if isinstance(node.op, Fused):
        op = replace(node.op, head=op, head_operands=len(operands))
    return node.output.graph.add(op, *operands, *extras)


def _parts(value: Value) -> tuple[ops.Op | None, tuple[Value, ...], Formula, tuple[Value, ...]]:
    """The head that gives a value and its operands, and the formula that follows and its own."""
    if isinstance(op := value.op, Fused):
        return op.head, value.operands[: op.head_operands], op.formula, value.operands[op.head_operands :]
    return op, value.operands, Formula(), ()
