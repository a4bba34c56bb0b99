"""Merging axes, for tensors with more than an operator's kernel takes."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby

from lissom import ops
from lissom.graph import Value, build
from lissom.ir import dims
from lissom.ir.dims import Shape
from lissom.ir.types import permute, replace_at
from lissom.passes.rules import Rules
from lissom.passes.tidy import merge_reshapes

rules = Rules()
rules.on(ops.Reshape)(merge_reshapes)

MOST_AXES = 5
# Most kernels that broadcast take one axis fewer.
_BROADCASTS_FULLY = ("add", "sub", "mul", "div")


def _around(shape: Shape, axis: int) -> Shape:
    return dims.product(shape[:axis]), shape[axis], dims.product(shape[axis + 1 :])


@rules.on(ops.Pointwise)
def pointwise(result: Value, *operands: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.Pointwise)
    most = MOST_AXES - (op.primitive not in _BROADCASTS_FULLY)
    if result.rank <= most or (len(operands) == 1 and result.rank <= MOST_AXES) or op.primitive == "clip":
        return None
    # An open size that may turn out to be 1 cannot be merged with its neighbours.
    operands = tuple(
        x.expand([1 if n == 1 else m for n, m in zip(x.shape, result.shape, strict=True)]) for x in operands
    )
    long_axes = [axis for axis, length in enumerate(result.shape) if length != 1]
    runs = [list(run) for _, run in groupby(long_axes, lambda axis: [x.shape[axis] == 1 for x in operands])]
    if len(runs) > most:
        operands, runs = tuple(x.expand(result.shape) for x in operands), [long_axes]
    merged = (x.reshape([dims.product(permute(x.shape, tuple(run))) for run in runs]) for x in operands)
    return result.graph.add(op, *merged).reshape(result.shape)


@rules.on(ops.Transpose)
def transpose(result: Value, x: Value) -> Value | None:
    assert isinstance(result.op, ops.Transpose)
    if x.rank <= MOST_AXES + 1:
        return None
    order, lengths = list(range(x.rank)), x.shape
    for place, axis in enumerate(result.op.perm):
        if (found := order.index(axis)) != place:
            parts = order[:place], order[place:found], [axis], order[found + 1 :]
            x = x.reshape([dims.product(permute(lengths, tuple(part))) for part in parts]).transpose((0, 2, 1, 3))
            order.insert(place, order.pop(found))
    return x.reshape(result.shape)


@rules.on(ops.Slice, ops.Pad, ops.Expand)
def an_axis_at_a_time(result: Value, x: Value, *fill: Value) -> Value | None:
    op = result.op
    if x.rank <= MOST_AXES:
        return None
    for axis, length in enumerate(result.shape):
        shape, rows = replace_at(x.shape, axis, length), x.reshape(_around(x.shape, axis))
        if isinstance(op, ops.Slice):
            rows = rows.narrow(1, op.starts[axis], length, op.steps[axis])
        elif isinstance(op, ops.Pad) and op.padding.widths[axis] != (0, 0):
            padding = replace(op.padding, widths=((0, 0), op.padding.widths[axis], (0, 0)))
            rows = x.graph.add(ops.Pad(padding), rows, *(value.reshape((1, 1, 1)) for value in fill))
        elif isinstance(op, ops.Expand):
            rows = rows.expand(_around(shape, axis))
        x = rows.reshape(shape)
    return x


@rules.on(ops.Reduce)
def reduce(result: Value, x: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.Reduce)
    if x.rank <= MOST_AXES:
        return None
    for axis in op.axes:
        x = build.reduce(op.kind, x.reshape(_around(x.shape, axis)), [1]).reshape(replace_at(x.shape, axis, 1))
    return x


@rules.on(ops.Softmax, ops.Concat)
def along_one_axis(result: Value, *operands: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.Softmax | ops.Concat)
    if result.rank <= MOST_AXES:
        return None
    rank = 2 if op.axis == result.rank - 1 else 3
    merged = (x.reshape(_around(x.shape, op.axis)[:rank]) for x in operands)
    return result.graph.add(replace(op, axis=1), *merged).reshape(result.shape)


@rules.on(ops.MatMul)
def matmul(result: Value, a: Value, b: Value) -> Value | None:
    if result.rank <= MOST_AXES:
        return None
    batch = result.shape[:-2]

    def stacked(x: Value) -> Value:
        return x if x.rank == 2 else x.expand((*batch, *x.shape[-2:])).reshape((dims.product(batch), *x.shape[-2:]))

    return (stacked(a) @ stacked(b)).reshape(result.shape)
