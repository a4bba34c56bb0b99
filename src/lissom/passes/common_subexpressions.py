"""Computing each thing once."""

from __future__ import annotations

from collections.abc import Hashable

from lissom.graph import Graph, Node, Value
from lissom.ops import Op

# Larger constants are the same only if they are one value.
COMPARED_BYTES = 256


def merge_duplicates(graph: Graph) -> None:
    seen: dict[Hashable, Node] = {}

    def identity(value: Value) -> Hashable:
        array = value.constant
        return value if array is None or array.nbytes > COMPARED_BYTES else (value.type, array.tobytes())

    def earlier(node: Node) -> tuple[Value, ...] | None:
        if not _is_repeatable(node.op):
            return None
        first = seen.setdefault((node.op, *map(identity, node.inputs)), node)
        return None if first is node else first.outputs

    graph.rewrite(earlier)


def _is_repeatable(op: Op) -> bool:
    try:
        hash(op)
    except TypeError:
        return False
    return op.foldable and not op.defines
