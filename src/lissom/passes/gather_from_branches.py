"""Gathering from both tables of an If that chooses one, as for long RoPE. The If would copy it in every call."""

from __future__ import annotations

from dataclasses import replace

from lissom import ops
from lissom.graph import Graph, Node, Value, build
from lissom.graph.control import If
from lissom.passes.rules import Rules

rules = Rules()


def gather_from_branches(graph: Graph) -> None:
    rules.apply(graph)
    for node in graph.nodes:
        if isinstance(node.op, If) and _is_idle(graph, node):
            # A node stays for as long as it defines sizes.
            node.op = replace(node.op, fresh=())
    graph.prune()


def _is_idle(graph: Graph, branch: Node) -> bool:
    """Whether an If only chooses constants, of which nothing reads the elements or the sizes."""
    assert isinstance(branch.op, If)
    if any(x.uses for x in branch.outputs) or any(body.nodes or body.checks.guards for body in branch.op.bodies):
        return False
    return not graph.reads_sizes_of(branch)


@rules.on(ops.Gather)
def gather_from_both(result: Value, table: Value, indices: Value, *others: Value) -> Value | None:
    if (
        not (table.producer and isinstance(table.op, If))
        or others
        or result.op != ops.Gather(0)
        or table.dtype.hasobject
    ):
        return None
    position, holds = table.producer.outputs.index(table), table.operands[0]
    first, second = ([*body.outputs.values()][position].constant for body in table.op.bodies)
    if first is None or second is None or first.shape[1:] != second.shape[1:] or not (first.size and second.size):
        return None
    # The table that is not chosen may be shorter, so it is read at 0.
    chosen = build.gather(table.graph.constant(first), build.where(holds, indices, 0), 0)
    return build.where(holds, chosen, build.gather(table.graph.constant(second), build.where(holds, 0, indices), 0))
