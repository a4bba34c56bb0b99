"""Computing each thing once."""

from __future__ import annotations

from collections.abc import Hashable

from lissom.graph import Graph, Node, Value

# Larger constants are the same only if they are one value.
COMPARED_BYTES = 256


def merge_duplicates(graph: Graph) -> None:
    seen: dict[Hashable, Node] = {}

    def identity(value: Value) -> Hashable:
        array = value.constant
        return value if array is None or array.nbytes > COMPARED_BYTES else (value.type, array.tobytes())

    def earlier(node: Node) -> tuple[Value, ...] | None:
        if not node.op.foldable or node.op.defines:
            return None
        try:
            first = seen.setdefault((node.op, *map(identity, node.inputs)), node)
        except TypeError:  # The operator has an attribute that cannot be hashed.
            return None
        return None if first is node else first.outputs

    graph.rewrite(earlier)
