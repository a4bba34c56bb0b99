"""Operators along axes: norms, and what TFLite does only along the last axis or in one direction."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lissom import ops
from lissom.graph import Node, Value, build, pointwise
from lissom.ir import dims
from lissom.ir.dtypes import I32, I64, U64, is_float, is_integer
from lissom.ir.padding import no_widths
from lissom.ir.types import replace_at
from lissom.passes.rules import Rules

rules = Rules()


def flipped(x: Value, axis: int) -> Value:
    return x if x.shape[axis] == 1 else x.narrow(axis, x.shape[axis] - 1, x.shape[axis], -1)


@rules.on(ops.Norm)
def norm(result: Value, x: Value) -> Value:
    op = result.op
    assert isinstance(op, ops.Norm)
    deviation = x - build.reduce("mean", x, op.axes) if op.centred else x
    return deviation * (1 / pointwise("sqrt", build.reduce("mean", deviation * deviation, op.axes) + op.epsilon))


@rules.on(ops.Softmax)
def softmax(result: Value, x: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.Softmax)
    if op.axis == x.rank - 1:
        return None
    if isinstance(x.op, ops.Dequantize):
        # Only the builtin has an integer kernel, which is worth two transposes.
        return x.graph.add(replace(op, axis=x.rank - 1), x.move_axis(op.axis, -1)).move_axis(-1, op.axis)
    shifted = x - build.reduce("max", x, [op.axis])
    total = build.reduce("sum", powers := pointwise("exp", shifted), [op.axis])
    return shifted - pointwise("log", total) if op.log else powers / total


@rules.on(ops.Reduce)
def integer_mean(result: Value, x: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.Reduce)
    if op.kind != "mean" or not is_integer(x.dtype):
        return None
    return build.reduce("sum", x, op.axes) / dims.product(x.shape[axis] for axis in op.axes)


@rules.on(ops.ArgReduce)
def first_extreme(result: Value, x: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.ArgReduce)
    if op.last:
        return x.shape[op.axis] - 1 - x.graph.add(replace(op, last=False), flipped(x, op.axis))
    if x.dtype == I64:
        is_extreme = pointwise("equal", x, build.reduce(op.kind, x, [op.axis]))
        return x.graph.add(replace(op, kind="max"), is_extreme.cast(I32))
    return None


@rules.on(ops.Cumulative)
def running_product(result: Value, x: Value) -> Value | None:
    """A cumulative product as a parallel scan: each round doubles the run of factors that an element holds."""
    op = result.op
    assert isinstance(op, ops.Cumulative)
    length = x.shape[op.axis]
    if op.kind != "prod" or not isinstance(length, int):
        return None

    def moved(x: Value, cells: int) -> Value:
        widths = (-cells, cells) if op.reverse else (cells, -cells)
        return build.pad(x, replace_at(no_widths(x.rank), op.axis, widths), value=1)

    x = moved(x, 1) if op.exclusive and length else x
    for doubling in range(max(length - 1, 0).bit_length()):
        x = x * moved(x, 1 << doubling)
    return x


def largest_along_the_last(node: Node) -> list[Value] | None:
    op = node.op
    if not isinstance(op, ops.TopK) or node.inputs[0].dtype == U64:
        return None
    if op.largest and op.axis == node.inputs[0].rank - 1:
        return None

    def ordered(x: Value) -> Value:
        return x if op.largest else -x if is_float(x.dtype) else -1 - x

    rows = ordered(node.inputs[0]).move_axis(op.axis, -1)
    values, indices = rows.graph.add_many(ops.TopK(op.count, rows.rank - 1), rows)
    return [ordered(values).move_axis(-1, op.axis), indices.move_axis(-1, op.axis)]


def unique_as_they_appear(node: Node) -> list[Value] | None:
    op = node.op
    if not isinstance(op, ops.Unique) or set((x := node.inputs[0]).shape[1:]) - {1}:
        return None
    graph, flat = x.graph, x.reshape(x.shape[:1])
    if not op.ascending:
        return None if flat is x else list(graph.add_many(op, flat))

    def ascending(x: Value) -> Value:
        return graph.add_many(ops.TopK(x.shape[0], 0, largest=False), x)[1]

    firsts, groups, sizes = graph.add_many(replace(op, ascending=False), flat)
    order = ascending(build.gather(flat, firsts, 0))
    return [build.gather(firsts, order, 0), build.gather(ascending(order), groups, 0), build.gather(sizes, order, 0)]


@rules.on(ops.SparseMatMul)
def dense_product(result: Value, x: Value, *parts: Value) -> Value:
    op = result.op
    pointers, indices, values = (part.constant for part in parts)
    assert isinstance(op, ops.SparseMatMul) and pointers is not None and indices is not None and values is not None
    dense = np.zeros((op.columns, op.depth), x.dtype)
    np.add.at(dense, (np.repeat(np.arange(op.columns), np.diff(pointers)), indices), values)
    return x.graph.constant(dense) @ x if op.transposed else x @ x.graph.constant(dense.T)
