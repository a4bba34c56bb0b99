"""Ensembles of decision trees. The trees are tables, so no code grows with the forest."""

from __future__ import annotations

from lissom.ir import dims
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.trees import few_rows, tiles
from lissom.kernels.trees.layout import Layout
from lissom.ops import TreeEnsemble

# Fewer rows than this are not worth a tile.
FEW = 8


def tree_ensemble(ctx: KernelContext, op: TreeEnsemble, sink: Sink, x: View) -> None:
    """Rows go through the trees in tiles, and a few that are left over go one by one. Both give the same bits."""
    layout, rows = Layout.of(op, ctx.target), x.shape[0]
    tiled = dims.minimum((rows + layout.tile - FEW) // layout.tile * layout.tile, rows)
    detail = sink.describe(op.describe())
    for kernel, start, count in ((tiles, 0, tiled), (few_rows, tiled, rows - tiled)):
        if count != 0:
            part = sink.map(lambda view: view.narrow(0, start, count))
            kernel.score(ctx, layout, detail, part, x.narrow(0, start, count))
