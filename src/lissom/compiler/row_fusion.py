"""Which convolutions run together, row by row: cheap ones, with an image between them that overflows the cache."""

from __future__ import annotations

from collections.abc import Sequence

from lissom import ops
from lissom.graph import Node
from lissom.ir import dims
from lissom.kernels.core.context import KernelContext
from lissom.kernels.windows.row_fusion import row_cycles
from lissom.ops.fused import Fused

# Of the second-level cache, for each thread.
LEAST_IMAGE, MOST_ROW, MOST_WEIGHTS = 1.25, 1 / 5, 1 / 8
# Narrower rows do not fill a kernel's tiles.
FEWEST_PIXELS = 40
# A layer with more channels than this under a wide window is bound by arithmetic, and may be Winograd's.
FEW_CHANNELS = 4
# The pace at which an image would be written to the last cache and read back.
SAVED_BYTES_PER_CYCLE = 10
# An open height may be lower than is likely by this factor, as in a line of text.
LOWER = 8


def row_fusions(ctx: KernelContext, nodes: Sequence[Node]) -> dict[Node, list[Node]]:
    """The runs of layers to compute row by row, each under its last node."""
    runs: dict[Node, list[Node]] = {}
    layers = {node for node in nodes if _is_cheap(ctx, node)}
    for node in filter(layers.__contains__, nodes):
        x, cache = node.inputs[0], ctx.target.l2_bytes
        if x.producer not in layers or len(x.uses) > 1 or x in node.inputs[1:]:
            continue
        row, height = ctx.nominal(dims.product(x.shape[2:]) * x.dtype.itemsize), ctx.nominal(x.shape[1])
        if not x.producer or row * height <= LEAST_IMAGE * cache * ctx.threads or row >= MOST_ROW * cache:
            continue
        before = runs.get(x.producer, [x.producer])
        band = height / ctx.threads / (1 if isinstance(x.shape[1], int) else LOWER)
        if ctx.threads == 1 or _halo_cycles(ctx, before, node) <= band * row / SAVED_BYTES_PER_CYCLE:
            runs.pop(x.producer, None)
            runs[node] = [*before, node]
    return runs


def _halo_cycles(ctx: KernelContext, before: Sequence[Node], node: Node) -> float:
    """The time for the rows that two threads must both compute, because this layer's window reaches over them."""
    rows, total = max(ctx.nominal(_window(node).spans[0]) - _window(node).strides[0], 0), 0.0
    for layer in reversed(before):
        total += rows * row_cycles(ctx, layer.output.shape, layer.inputs[1].shape)
        rows *= _window(layer).strides[0]
    return total


def _window(node: Node) -> ops.Window:
    op = head_of(node)
    assert isinstance(op, ops.Conv)
    return op.window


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
