"""Likely values of symbolic sizes. They steer choices, never results."""

from __future__ import annotations

from lissom.graph import Graph
from lissom.ir import dims
from lissom.ir.dtypes import U8
from lissom.ir.pictures import MODES
from lissom.ops.ragged import LiveRanges

BATCH, LENGTH, IMAGE_SIDE = 1, 128, 320


def nominal_sizes(graph: Graph) -> dict[str, int]:
    sizes = dict.fromkeys(graph.symbols, LENGTH)
    for kind in graph.signature.values():
        is_frame = kind.dtype == U8 and kind.rank == 3 and kind.shape[2] in MODES
        for axis, dim in enumerate(kind.shape):
            if name := dims.symbol_name(dim):
                is_batch = axis == 0 and kind.rank > 1 and not is_frame
                sizes[name] = BATCH if is_batch else IMAGE_SIDE if kind.rank == 4 or is_frame else LENGTH
    for node in graph.nodes:
        if isinstance(node.op, LiveRanges):
            sizes[str(node.op.count)] = dims.static(dims.substitute(node.inputs[0].type.size, sizes))
    return sizes
