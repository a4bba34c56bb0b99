"""Which convolutions run together, row by row: cheap ones, with an image between them that overflows the cache."""

from __future__ import annotations

from collections.abc import Sequence

from lissom import ops
from lissom.graph import Node
from lissom.ir import dims
from lissom.kernels.core.context import KernelContext
from lissom.ops.fused import Fused

# Of the second-level cache, for each thread.
LEAST_IMAGE, MOST_ROW, MOST_WEIGHTS = 1.25, 1 / 5, 1 / 8
# Narrower rows do not fill a kernel's tiles.
FEWEST_PIXELS = 40
# A layer with more channels than this under a wide window is bound by arithmetic, and may be Winograd's.
FEW_CHANNELS = 4


def row_fusions(ctx: KernelContext, nodes: Sequence[Node]) -> dict[Node, list[Node]]:
    """The runs of layers to compute row by row, each under its last node."""
    runs: dict[Node, list[Node]] = {}
    layers = {node for node in nodes if _is_cheap(ctx, node)}
    for node in filter(layers.__contains__, nodes):
        x, cache = node.inputs[0], ctx.target.l2_bytes
        if x.producer not in layers or len(x.uses) > 1 or x in node.inputs[1:]:
            continue
        row, height = ctx.nominal(dims.product(x.shape[2:]) * x.dtype.itemsize), ctx.nominal(x.shape[1])
        if x.producer and row * height > LEAST_IMAGE * cache * ctx.threads and row < MOST_ROW * cache:
            runs[node] = [*runs.pop(x.producer, [x.producer]), node]
    return runs


def head_of(node: Node) -> ops.Op | None:
    return node.op.head if isinstance(node.op, Fused) else node.op


def _is_cheap(ctx: KernelContext, node: Node) -> bool:
    op = head_of(node)
    if not isinstance(op, ops.Conv) or op.window.rank != 2 or op.window.border:
        return False
    (x, w), window = node.inputs[:2], op.window
    if w.constant is None or w.constant.nbytes > MOST_WEIGHTS * ctx.target.l2_bytes or 0 in (*x.shape, *w.shape):
        return False
    is_stem = dims.static(w.shape[-1]) <= FEW_CHANNELS and window.strides != (1, 1)
    # A transposed input would have to be copied first.
    is_light = (op.is_depthwise(w.shape) or is_stem or window.kernel == (1, 1)) and not isinstance(x.op, ops.Transpose)
    return is_light and ctx.nominal(node.output.shape[2]) >= FEWEST_PIXELS
