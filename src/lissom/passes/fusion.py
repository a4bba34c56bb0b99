"""Merging pointwise operators into formulas, and formulas into the kernels that feed them."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, field

from lissom import ops
from lissom.graph import Graph, Node, Value
from lissom.ops.fused import Formula, Fused, Literal, Term
from lissom.passes.rules import is_stretched

# A tile repeats its formula for every vector of sums, so long ones are slow to compile.
MOST_TERMS = 64
MOST_TERMS_AFTER_HEAD = 24


@dataclass(eq=False)
class _Group:
    """Nodes of one shape, last first. Only the last one's result is seen from outside."""

    nodes: list[Node] = field(default_factory=list)
    head: Node | None = None


def fuse(
    graph: Graph, can_inline: Callable[[Node], bool], can_lead: Callable[[Node], bool], apart: Container[Value] = ()
) -> None:
    """Merge every node that `can_inline` into a Fused, behind a head that `can_lead` where there is one.

    Those whose results are in `apart` only merge with each other.
    """
    groups: dict[Node | None, _Group] = {}
    for node in reversed(graph.nodes):
        consumers = {groups.get(user) for x in node.outputs for user in x.uses}
        group = consumers.pop() if len(consumers) == 1 else None
        if group and any(x.uses and is_stretched(x, group.nodes[0].output) for x in node.outputs):
            group = None
        if group and (node.outputs[0] in apart) != (group.nodes[0].output in apart):
            group = None
        if can_inline(node):
            most = MOST_TERMS_AFTER_HEAD if group and group.head else MOST_TERMS
            groups[node] = group if group and len(group.nodes) < most else _Group()
            groups[node].nodes.append(node)
        elif group and not group.head and len(group.nodes) <= MOST_TERMS_AFTER_HEAD and can_lead(node):
            group.head = node

    def fused(node: Node) -> Value | None:
        group = groups.get(node)
        return _merged(graph, group) if group and group.nodes[0] is node else None

    graph.rewrite(fused)


def _merged(graph: Graph, group: _Group) -> Value:
    nodes, head = group.nodes[::-1], group.head
    leading, results = [head.output] if head else [], [node.output for node in nodes]
    inner = {*leading, *results}
    operands = list(dict.fromkeys(x for node in nodes for x in node.inputs if x not in inner and x.scalar is None))
    slots = {value: slot for slot, value in enumerate([*leading, *operands, *results])}
    terms = []
    for node in nodes:
        assert isinstance(node.op, ops.Pointwise)
        terms.append(Term(node.op, tuple(slots[x] if x in slots else Literal(x.scalar, x.dtype) for x in node.inputs)))
    head_operands = head.inputs if head else ()
    return graph.add(
        Fused(head.op if head else None, len(head_operands), Formula(tuple(terms))), *head_operands, *operands
    )
