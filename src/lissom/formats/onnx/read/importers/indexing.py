"""Reading and writing at indices."""

from __future__ import annotations

from typing import Literal, TypeAlias

from lissom import ops
from lissom.formats.onnx.attributes import USize
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise, structure
from lissom.ir import dtypes
from lissom.ir.dtypes import F64, I64, U64
from lissom.ir.types import replace_at

Reduction: TypeAlias = Literal["none", "add", "mean", "mul", "min", "max"]


@importer("Gather")
def gather(data: Value, indices: Value, *, axis: int = 0) -> Value:
    index, length = indices.scalar, data.shape[data.axis(axis)]
    if isinstance(index, int) and isinstance(length, int) and -length <= index < length:
        # One known index is a slice, which can be a view.
        row = data.narrow(axis, index % length, 1)
        return row.reshape(replace_at(data.shape, data.axis(axis), *indices.shape))
    return build.gather(data, indices, axis)


@importer("GatherElements")
def gather_elements(data: Value, indices: Value, *, node: Context, axis: int = 0) -> Value:
    node.require(data.rank == indices.rank, f"{indices.type} must have the rank of {data.type}")
    return node.graph.add(ops.Gather(0), data, *build.element_indices(indices, axis))


@importer("GatherND")
def gather_nd(data: Value, indices: Value, *, node: Context, batch_dims: USize = 0) -> Value:
    node.require(batch_dims < min(data.rank, indices.rank), f"{batch_dims} batch axes leave nothing to index")
    return node.graph.add(ops.Gather(0), data, *build.tuple_indices(_with_static_depth(indices), batch_dims))


@importer("ScatterElements", "Scatter")
def scatter_elements(
    data: Value, indices: Value, updates: Value, *, node: Context, axis: int = 0, reduction: Reduction = "none"
) -> Value:
    node.require(data.rank == indices.rank, f"{indices.type} must have the rank of {data.type}")
    return _scatter(data, updates, build.element_indices(indices, axis), reduction)


@importer("ScatterND")
def scatter_nd(data: Value, indices: Value, updates: Value, *, reduction: Reduction = "none") -> Value:
    return _scatter(data, updates, build.tuple_indices(_with_static_depth(indices)), reduction)


@importer("TensorScatter")
def tensor_scatter(
    cache: Value,
    update: Value,
    offsets: Value | None,
    *,
    node: Context,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    axis = cache.axis(axis)
    node.require(
        axis > 0 and update.rank == cache.rank, f"cannot write {update.type} along axis {axis} of {cache.type}"
    )
    *leading, positions = (build.iota(update, i).squeeze(*range(axis + 1, cache.rank)) for i in range(axis + 1))
    if offsets:
        positions = positions + offsets.reshape((update.shape[0], *[1] * axis))
    if mode == "circular":
        positions = pointwise("mod", positions, cache.shape[axis])
    return _scatter(cache, update, [*leading, positions], "none")


@importer("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, node: Context, axis: int = -1) -> Value:
    (classes,) = structure.measure(depth.cast(I64).reshape([1]))
    hot = indices.cast(I64).unsqueeze(axis)
    if node.opset >= 11:
        hot = build.where(hot < 0, hot + classes, hot)
    every = node.graph.add(ops.Iota(classes)).reshape(replace_at([1] * hot.rank, hot.axis(axis), classes))
    off, on = build.split(values.reshape([2]), 0, [1, 1])
    return build.where(pointwise("equal", hot, every), on, off)


@importer("Trilu")
def trilu(x: Value, k: Value | None, *, upper: bool = True) -> Value:
    diagonal, edge = build.iota(x, x.axis(-1)) - build.iota(x, x.axis(-2)), k.reshape(()) if k else 0
    return build.where(diagonal >= edge if upper else diagonal <= edge, x, 0)


def _with_static_depth(indices: Value) -> Value:
    """The indices with a static last axis, whose length decides the result's rank."""
    (depth,) = structure.ints_of(indices.graph.sizes([indices.shape[indices.axis(-1)]]))
    return indices.reshape((*indices.shape[:-1], depth))


def _scatter(data: Value, updates: Value, indices: list[Value], reduction: Reduction) -> Value:
    if reduction != "mean":
        return data.graph.add(ops.Scatter("replace" if reduction == "none" else reduction), data, updates, *indices)
    is_float = dtypes.is_float(data.dtype)
    wide = F64 if is_float else I64 if dtypes.is_signed(data.dtype) else U64
    one = data.graph.constant(1, wide)
    total = _scatter(data.cast(wide), updates.cast(wide), indices, "add")
    count = _scatter(one.expand(data.shape), one.expand(updates.shape), indices, "add")
    return pointwise("div" if is_float else "floor_div", total, count).cast(data.dtype)
