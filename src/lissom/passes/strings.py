"""Keeping strings and maps, which need Python, at the program's edges."""

from __future__ import annotations

from lissom import ops
from lissom.graph import Graph, Node, Value, build
from lissom.ir import dims
from lissom.ops.maps import LabelRows
from lissom.passes.rules import Rules

rules = Rules()
_MOVABLE = (ops.Movement, ops.Gather, ops.Find, LabelRows)


def look_up_late(graph: Graph) -> None:
    """Work on the indices into a table of strings, and read the table last, if at all."""
    rules.apply(graph)


def as_lookup(x: Value) -> tuple[Value, Value] | None:
    """The constant vector of strings that a value is read from, and the indices."""
    if x.dtype.hasobject and isinstance(x.op, ops.Gather) and x.operands[0].rank == 1:
        table, indices = x.operands
        return None if table.constant is None else (table, indices)
    return None


@rules.on(ops.Reshape, ops.Transpose, ops.Slice, ops.Expand, ops.Gather)
def move_the_indices(result: Value, x: Value, *others: Value) -> Value | None:
    if not (found := as_lookup(x)) or not result.op:
        return None
    return build.gather(found[0], x.graph.add(result.op, found[1], *others), 0)


@rules.on(ops.Find)
def find_the_table(result: Value, x: Value) -> Value | None:
    if not (found := as_lookup(x)) or not isinstance(result.op, ops.Find) or result.op.must_exist:
        return None
    return build.gather(x.graph.add(result.op, found[0]), found[1], 0)


@rules.on(ops.Find)
def find_before_reshaping(result: Value, x: Value) -> Value | None:
    if not x.dtype.hasobject or not isinstance(x.op, ops.Reshape) or not result.op:
        return None
    return x.graph.add(result.op, x.operands[0]).reshape(x.shape)


def move_to_edges(graph: Graph) -> None:
    """Put first what Python makes of the inputs alone, and last what it makes only for the outputs."""
    given = dims.symbols(dim for kind in graph.signature.values() for dim in kind.shape)
    first, last = dict[Node, None](), dict[Node, None]()
    on_host = [node for node in graph.nodes if _is_on_objects(node)]
    for node in on_host:
        if dims.symbols(node.output.shape) | node.op.symbols <= given and all(
            x.producer is None or x.producer in first for x in node.inputs
        ):
            first[node] = None
    for node in reversed(on_host):
        if node not in first and all(user is None or user in last for user in node.output.uses):
            last[node] = None
    graph.nodes = [*first, *(node for node in graph.nodes if node not in first and node not in last), *reversed(last)]


def _is_on_objects(node: Node) -> bool:
    return isinstance(node.op, _MOVABLE) and any(x.dtype.hasobject for x in (*node.inputs, *node.outputs))
