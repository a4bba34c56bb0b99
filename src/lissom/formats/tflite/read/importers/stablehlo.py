"""The general forms of pad, gather, scatter and pooling, which converters keep when no older builtin fits."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Literal, TypeAlias

from lissom import ops
from lissom.formats.tflite.read import operands
from lissom.formats.tflite.read.importers.indexing import counter
from lissom.formats.tflite.read.importers.movement import dilated, filled
from lissom.formats.tflite.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import BOOL, I64
from lissom.ops.base import check_axes
from lissom.ops.reduce import Reduction

Ints: TypeAlias = tuple[int, ...]
Combiner: TypeAlias = Literal["add", "mul", "min", "max"]

_COMBINERS: dict[str, Combiner] = {
    "ADD": "add",
    "MUL": "mul",
    "MULTIPLY": "mul",
    "MINIMUM": "min",
    "MAXIMUM": "max",
    "ALL": "min",
    "ANY": "max",
    "LOGICAL_AND": "min",
    "LOGICAL_OR": "max",
}
_REDUCTIONS: dict[Combiner, Reduction] = {"add": "sum", "mul": "prod", "min": "min", "max": "max"}


class ReduceFunction(enum.IntEnum):
    ADD = 1
    MUL = 2
    MINIMUM = 3
    MAXIMUM = 4
    ALL = 5
    ANY = 6


@importer("STABLEHLO_PAD", stored=True)
def pad(
    x: Value, fill: Value, *, node: Context, edge_padding_low: Ints, edge_padding_high: Ints, interior_padding: Ints
) -> Value:
    _check_lengths(node, x, edge_padding_low, edge_padding_high, interior_padding)
    spread = dilated(x, [gap + 1 for gap in interior_padding], fill)
    return filled(spread, tuple(zip(edge_padding_low, edge_padding_high, strict=True)), fill)


@importer("STABLEHLO_GATHER", stored=True)
def gather(
    x: Value,
    indices: Value,
    *,
    node: Context,
    offset_dims: Ints,
    collapsed_slice_dims: Ints,
    start_index_map: Ints,
    index_vector_dim: int,
    slice_sizes: Ints,
) -> Value:
    _check_lengths(node, x, slice_sizes)
    starts = _starts(node, x, indices, index_vector_dim, start_index_map, offset_dims)
    for axis, (length, size) in enumerate(zip(x.shape, slice_sizes, strict=True)):
        node.graph.checks.at_least(length, size, "an axis of length {} has no slice of {}")
        starts[axis] = pointwise("clip", starts[axis], 0, length - size)
    for axis, position in _windows(node, x, collapsed_slice_dims, offset_dims):
        starts[axis] += counter(x, slice_sizes[axis], position, starts[axis].rank)
    return node.graph.add(ops.Gather(0), x, *starts)


@importer("STABLEHLO_SCATTER", stored=True)
def scatter(
    x: Value,
    indices: Value,
    updates: Value,
    *,
    node: Context,
    update_window_dims: Ints,
    inserted_window_dims: Ints,
    scatter_dims_to_operand_dims: Ints,
    index_vector_dim: int,
    update_computation_subgraph_index: int,
) -> Value:
    """A general scatter. Updates that are out of range go to a spare element, which is dropped."""
    body = node.scope.file.subgraphs[update_computation_subgraph_index]
    replaces = len(body.inputs) == 2 and body.outputs == body.inputs[1:]
    op = ops.Scatter("replace" if replaces else _combiner(node, update_computation_subgraph_index))
    starts = _starts(node, x, indices, index_vector_dim, scatter_dims_to_operand_dims, update_window_dims)
    for axis, position in _windows(node, x, inserted_window_dims, update_window_dims):
        starts[axis] += counter(x, updates.shape[updates.axis(position)], position, updates.rank)
    offset, inside = node.graph.constant(0, I64), node.graph.constant(True, BOOL)
    for index, length in zip(starts, x.shape, strict=True):
        offset, inside = offset * length + index, inside & (index >= 0) & (index < length)
    size = x.type.size
    flat = node.graph.add(op, build.pad(x.reshape([size]), ((0, 1),)), updates, build.where(inside, offset, size))
    return flat.narrow(0, 0, size).reshape(x.shape)


@importer("STABLEHLO_REDUCE_WINDOW", stored=True)
def stablehlo_reduce_window(
    x: Value,
    first: Value,
    *,
    node: Context,
    window_dimensions: Ints,
    window_strides: Ints,
    base_dilations: Ints,
    window_dilations: Ints,
    padding: Ints,
    body_subgraph_index: int,
) -> Value:
    ones, padding = (1,) * x.rank, padding or (0, 0) * x.rank
    base, strides, dilations = base_dilations or ones, window_strides or ones, window_dilations or ones
    _check_lengths(node, x, base, padding[::2], padding[1::2])
    x = filled(dilated(x, base, first), tuple(zip(padding[::2], padding[1::2], strict=True)), first)
    return _reduce_windows(node, _combiner(node, body_subgraph_index), x, first, window_dimensions, strides, dilations)


@importer("REDUCE_WINDOW", stored=True)
def reduce_window(
    x: Value, first: Value, sizes: Value, strides: Value, gaps: Value, *, node: Context, reduce_function: ReduceFunction
) -> Value:
    geometry = map(operands.integers, (sizes, strides, gaps))
    return _reduce_windows(node, _COMBINERS[reduce_function.name], x, first, *geometry)


def _reduce_windows(node: Context, combiner: Combiner, x: Value, first: Value, *geometry: Ints) -> Value:
    """Reduce windows one axis at a time, by gathering each window's elements."""
    _check_lengths(node, x, *geometry)
    for axis, (taps, stride, dilation) in enumerate(zip(*geometry, strict=True)):
        node.require(min(taps, stride, dilation) > 0, "window sizes, strides and dilations must be positive")
        if (taps, stride) != (1, 1):
            count = dims.maximum((x.shape[axis] - (taps - 1) * dilation - 1) // stride + 1, 0)
            cells = counter(x, count, 0, 2) * stride + counter(x, taps, 1, 2) * dilation
            x = build.reduce(_REDUCTIONS[combiner], build.gather(x, cells, axis), [axis + 1], keep_axes=False)
    return pointwise(combiner, x, operands.single(first))


def _starts(node: Context, x: Value, indices: Value, vector_axis: int, axes: Ints, window_axes: Ints) -> list[Value]:
    """Where the windows start on each axis of x, with room left for the window's own axes."""
    check_axes(node.graph.checks, axes, x.rank)
    vectors = indices.unsqueeze(-1) if vector_axis == indices.rank else indices.move_axis(vector_axis, -1)
    node.graph.checks.equal(vectors.shape[-1], len(axes), "an index has {} coordinates for {} axes")
    coordinates = [coordinate.unsqueeze(*window_axes) for coordinate in operands.coordinates(vectors.cast(I64))]
    given, zero = dict(zip(axes, coordinates, strict=True)), node.graph.constant(0, I64).with_rank(coordinates[0].rank)
    return [given.get(axis, zero) for axis in range(x.rank)]


def _windows(node: Context, x: Value, dropped: Ints, window_axes: Ints) -> list[tuple[int, int]]:
    """Each axis of x that windows extend along, and its place among the window's axes."""
    kept = [axis for axis in range(x.rank) if axis not in dropped]
    fits = len(kept) == len(window_axes) and min(window_axes, default=0) >= 0
    node.require(fits, f"window axes {list(window_axes)} do not fit the {len(kept)} that are kept")
    return list(zip(kept, window_axes, strict=True))


def _combiner(node: Context, subgraph: int) -> Combiner:
    body = node.scope.file.subgraphs[subgraph]
    combiner = None
    match body.operators:
        case [only] if only.inputs in (body.inputs, body.inputs[::-1]) and only.outputs == body.outputs:
            if not only.options.get("fused_activation_function"):
                combiner = _COMBINERS.get(only.kind.removeprefix("STABLEHLO_"))
    return combiner or node.refuse("a body other than one sum, product, minimum or maximum")


def _check_lengths(node: Context, x: Value, *lists: Sequence[Dim]) -> None:
    node.require(all(len(entries) == x.rank for entries in lists), f"each option needs an entry per axis of {x.type}")
