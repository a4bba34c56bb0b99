"""Moving work earlier: next to the kernel that it can fuse with, or to where there are fewer elements."""

from __future__ import annotations

import numpy as np

from lissom import ops
from lissom.graph import Graph, Value, build
from lissom.ir import dims, dtypes
from lissom.ir.types import inverse
from lissom.ops.axis_map import reshaped_runs
from lissom.ops.regions import Regional
from lissom.passes.fold_affine import layer_of
from lissom.passes.rules import Rules, is_private, is_stretched, primitive
from lissom.passes.tidy import tidy

rules = Rules()

# A constant may be repeated up to this many elements to fit another shape.
MOST_REPEATED = 4096


def hoist(graph: Graph) -> None:
    rules.apply(graph, tidy)


@rules.on(ops.Pointwise)
def compute_before_moving(result: Value, *operands: Value) -> Value | None:
    """Move pointwise work ahead of a Reshape or Transpose. Its other operands must be constants, or it may cycle."""
    variables = {x for x in operands if x.constant is None}
    moved = variables.pop() if len(variables) == 1 else None
    if (
        not moved
        or not result.op
        or not isinstance(moved.op, ops.Reshape | ops.Transpose)
        or moved.shape != result.shape
    ):
        return None
    source = moved.operands[0]
    if not is_private(moved) or not is_private(source) or source.producer is None:
        return None
    others = [source if x is moved else _unmoved(x, moved, source) for x in operands]
    if any(x is None for x in others):
        return None
    return result.graph.add(moved.op, result.graph.add(result.op, *filter(None, others)))


def _unmoved(constant: Value, moved: Value, source: Value) -> Value | None:
    """A constant that broadcasts against `source` as this one does against `moved`."""
    if isinstance(moved.op, ops.Transpose):
        return constant.transpose(inverse(moved.op.perm))
    groups = [] if constant.scalar is not None else reshaped_runs(source.shape, moved.shape)
    if groups is None:
        return None
    varying = [(old, new) for old, new in groups if any(constant.shape[axis] != 1 for axis in new)]
    full = [length if any(axis in new for _, new in varying) else 1 for axis, length in enumerate(moved.shape)]
    shape = [length if any(axis in old for old, _ in varying) else 1 for axis, length in enumerate(source.shape)]
    size = dims.product(full)
    if not isinstance(size, int) or (size != constant.type.size and size > MOST_REPEATED):
        return None
    return constant.expand(full).reshape(shape)


@rules.on(ops.Pointwise)
def join_layer_across_reshape(result: Value, *operands: Value) -> Value | None:
    """Reshape a residual to a layer's shape, which is free, so that it is added in the layer's epilogue."""
    if not result.op or any(layer_of(x) for x in operands):
        return None
    for moved in operands:
        if isinstance(moved.op, ops.Reshape) and is_private(moved) and layer_of(source := moved.operands[0]):
            if any(is_stretched(x, result) for x in operands):
                return None
            joined = result.graph.add(result.op, *(source if x is moved else x.reshape(source.shape) for x in operands))
            return joined.reshape(result.shape)
    return None


@rules.on(ops.Transpose)
def pool_regions_into_planes(result: Value, pooled: Value) -> Value | None:
    """Let the kernel transpose each box while it is in the cache. It reads its images through any strides."""
    if not isinstance(pooled.op, Regional) or not isinstance(result.op, ops.Transpose) or not is_private(pooled):
        return None
    op, (x, *others) = pooled.op.permuted(result.op.perm), pooled.operands
    return result.graph.add(op, x.transpose(result.op.perm), *others) if op else None


@rules.on(ops.MatMul)
def one_hot_product_is_lookup(result: Value, selector: Value, table: Value) -> Value | None:
    if table.constant is None or table.rank != 2 or primitive(selector) != "cast":
        return None
    if primitive(matches := selector.operands[0]) != "equal" or not dtypes.is_integer(matches.operands[0].dtype):
        return None
    for index, classes in (matches.operands, matches.operands[::-1]):
        count = len(table.constant)
        if classes.constant is None or index.shape != (*matches.shape[:-1], 1) or classes.shape[-1] != count:
            continue
        if np.array_equal(classes.constant.ravel(), np.arange(count)) and np.isfinite(table.constant).all():
            # An index that matches no class gives a row of zeros.
            wide = index.squeeze(-1).cast(dtypes.I64)
            rows = build.where((wide >= 0) & (wide < count), wide, count)
            return build.gather(result.graph.constant(np.pad(table.constant, ((0, 1), (0, 0)))), rows, 0)
    return None


@rules.on(ops.Pointwise)
def compute_on_table(result: Value, *operands: Value) -> Value | None:
    """Apply pointwise work to a constant table, if that has fewer rows than are gathered from it."""
    variables = {x for x in operands if x.constant is None}
    picked = variables.pop() if len(variables) == 1 else None
    if not picked or picked.op != ops.Gather(0) or len(picked.operands) != 2 or not result.op:
        return None
    table, index = picked.operands
    count = dims.product(length for length in index.shape if isinstance(length, int))
    if (
        table.constant is None
        or not is_private(picked)
        or picked.shape != result.shape
        or len(table.constant) > dims.static(count)
    ):
        return None
    if any(x is not picked and x.shape[: index.rank] != (1,) * index.rank for x in operands):
        return None
    rows = (table if x is picked else x.reshape((1, *x.shape[index.rank :])) for x in operands)
    return build.gather(result.graph.add(result.op, *rows), index, 0)
