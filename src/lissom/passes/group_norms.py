"""Recognising group normalisation. Its reshapes would tie the image to one order of axes, and keep out epilogues."""

from __future__ import annotations

from lissom import ops
from lissom.graph import Graph, Value
from lissom.ir import dims
from lissom.ops.fused import GroupNorm
from lissom.passes.rules import Rules, is_private
from lissom.passes.tidy import tidy

rules = Rules()


def recognise_group_norms(graph: Graph) -> None:
    rules.apply(graph, tidy)


@rules.on(ops.Reshape)
def norm_between_reshapes(image: Value, normal: Value) -> Value | None:
    """Match a norm that keeps only the batch and one more axis, which counts equal runs of the image's channels."""
    if not isinstance(op := normal.op, ops.Norm) or op != ops.Norm(op.axes, op.epsilon) or not is_private(normal):
        return None
    (grouped,), kept = normal.operands, [axis for axis in range(normal.rank) if axis not in op.axes]
    if not isinstance(grouped.op, ops.Reshape | ops.Transpose) or len(kept) != 2 or kept[0] != 0 or image.rank < 3:
        return None
    groups, outside = normal.shape[kept[1]], dims.product(normal.shape[: kept[1]])
    if not isinstance(groups, int) or not groups or image.shape[0] != normal.shape[0]:
        return None
    for axis, channels in enumerate(image.shape[1:], 1):
        if dims.product(image.shape[:axis]) == outside and isinstance(channels, int) and channels % groups == 0:
            return image.graph.add(GroupNorm(axis, groups, op.epsilon), grouped.reshape(image.shape))
    return None
