"""Computing each thing once."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

from lissom.graph import Graph, Node, Value
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.guards import Checks
from lissom.ops.selection import Selection

# Larger constants are the same only if they are one value.
COMPARED_BYTES = 256
_ANY_COUNT = dims.symbol("count")


def merge_duplicates(graph: Graph) -> None:
    """Merge equal nodes, except those that define sizes."""
    _merge(graph, None)


def merge_with_counts(graph: Graph) -> None:
    """Merge equal selections too. Their counts become one symbol, which can make more nodes equal."""
    while True:
        counts: dict[str, Dim] = {}
        _merge(graph, counts)
        if not counts:
            return
        renamed, checks = partial(dims.substitute, values=counts), Checks(graph.checks.general)
        guards = (replace(guard, left=renamed(guard.left), right=renamed(guard.right)) for guard in graph.checks.guards)
        checks.guards = dict.fromkeys(guard for guard in guards if guard.left != guard.right)
        graph.become(graph.rebuilt(checks, renamed))


def _merge(graph: Graph, counts: dict[str, Dim] | None) -> None:
    """One sweep. Given `counts`, it merges selections, and notes there what stands for each count that is gone."""
    seen: dict[Hashable, Node] = {}
    alike: dict[Hashable, Node] = {}

    def identity(value: Value) -> Hashable:
        array = value.constant
        return value if array is None or array.nbytes > COMPARED_BYTES else (value.type, array.tobytes())

    def first_like(node: Node) -> Node:
        op = replace(node.op, count=_ANY_COUNT) if isinstance(node.op, Selection) else node.op
        try:
            return seen.setdefault((op, *map(identity, node.inputs)), node)
        except TypeError:  # The operator has an attribute that cannot be hashed.
            return node

    def earlier(node: Node) -> tuple[Value, ...] | None:
        if not node.op.foldable or (node.op.defines and (counts is None or not isinstance(node.op, Selection))):
            return None
        # Hashing operators is slow, and needless until a second node of this kind reads the same variables.
        lone = alike.setdefault((type(node.op), *[x for x in node.inputs if x.constant is None]), node)
        if lone is node:
            return None
        first_like(lone)
        if (first := first_like(node)) is node:
            return None
        if counts is not None:
            counts.update(zip(map(str, node.op.defines), first.op.defines, strict=True))
        return first.outputs

    graph.rewrite(earlier)
