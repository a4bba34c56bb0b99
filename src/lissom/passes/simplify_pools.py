"""Cheaper forms of pools."""

from __future__ import annotations

from lissom import ops
from lissom.graph import Graph, Value, build
from lissom.ir.padding import no_widths
from lissom.passes.rules import Rules

rules = Rules()


def simplify_pools(graph: Graph) -> None:
    rules.apply(graph)


@rules.on(ops.Pool)
def whole_image_is_reduction(result: Value, x: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.Pool)
    window = op.window
    is_whole = window.kernel == build.spatial_size(x, op.channels_last) == window.spans
    if not is_whole or window.border or window.pads != no_widths(window.rank):
        return None
    return build.reduce(op.kind, x, range(1, x.rank - 1) if op.channels_last else range(2, x.rank))
