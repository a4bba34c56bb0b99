"""Computing each thing once."""

from __future__ import annotations

from collections.abc import Hashable

from lissom.graph import Graph, Node, Value

# Larger constants are the same only if they are one value.
COMPARED_BYTES = 256


def merge_duplicates(graph: Graph) -> None:
    seen: dict[Hashable, Node] = {}
    alike: dict[Hashable, Node] = {}

    def identity(value: Value) -> Hashable:
        array = value.constant
        return value if array is None or array.nbytes > COMPARED_BYTES else (value.type, array.tobytes())

    def first_like(node: Node) -> Node:
        try:
            return seen.setdefault((node.op, *map(identity, node.inputs)), node)
        except TypeError:  # The operator has an attribute that cannot be hashed.
            return node

    def earlier(node: Node) -> tuple[Value, ...] | None:
        if not node.op.foldable or node.op.defines:
            return None
        # Hashing operators is slow, and needless until a second node of this kind reads the same variables.
        lone = alike.setdefault((type(node.op), *[x for x in node.inputs if x.constant is None]), node)
        if lone is node:
            return None
        first_like(lone)
        first = first_like(node)
        return None if first is node else first.outputs

    graph.rewrite(earlier)
