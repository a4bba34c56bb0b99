"""A pool whose window is the whole image is a reduction."""

from __future__ import annotations

from lissom import ops
from lissom.graph import Graph, Node, Value, build
from lissom.ir.padding import no_widths


def global_pools_to_reductions(graph: Graph) -> None:
    def reduction(node: Node) -> Value | None:
        if not isinstance(op := node.op, ops.Pool):
            return None
        x, window = node.inputs[0], op.window
        is_whole = window.kernel == build.spatial_size(x, op.channels_last) == window.spans
        if not is_whole or window.border or window.pads != no_widths(window.rank):
            return None
        return build.reduce(op.kind, x, range(1, x.rank - 1) if op.channels_last else range(2, x.rank))

    graph.rewrite(reduction)
