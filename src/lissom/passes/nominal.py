"""Likely values of symbolic sizes. They steer choices, never results."""

from __future__ import annotations

from lissom.graph import Graph
from lissom.ir import dims
from lissom.ops.ragged import LiveRanges

BATCH, LENGTH, IMAGE_SIDE = 1, 128, 320


def nominal_sizes(graph: Graph) -> dict[str, int]:
    sizes = dict.fromkeys(graph.symbols, LENGTH)
    for kind in graph.signature.values():
        for axis, dim in enumerate(kind.shape):
            if name := dims.symbol_name(dim):
                sizes[name] = BATCH if axis == 0 and kind.rank > 1 else IMAGE_SIDE if kind.rank == 4 else LENGTH
    for node in graph.nodes:
        if isinstance(node.op, LiveRanges):
            sizes[str(node.op.count)] = dims.static(dims.substitute(node.inputs[0].type.size, sizes))
    return sizes
