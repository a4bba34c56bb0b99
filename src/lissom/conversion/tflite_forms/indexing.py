"""Gathers and scatters with one index operand that counts from the front."""

from __future__ import annotations

from collections.abc import Sequence

from lissom import ops
from lissom.graph import Node, Value, build, pointwise
from lissom.ir import dims
from lissom.ir.dims import Shape
from lissom.ir.dtypes import I32, I64
from lissom.passes.rules import Rules, primitive

rules = Rules()


def from_the_front(node: Node) -> Value | None:
    """Wrap negative indices. Apply this once: it cannot tell its own results from indices that may be negative."""
    op = node.op
    if not isinstance(op, ops.Gather | ops.Scatter):
        return None
    first, axis = (1, op.axis) if isinstance(op, ops.Gather) else (2, 0)
    data, indices = node.inputs[0], []
    for index, length in zip(node.inputs[first:], data.shape[axis:], strict=False):
        index = index if index.dtype in (I32, I64) else index.cast(I64)
        indices.append(index if _is_natural(index) else build.where(index < 0, index + length, index))
    return data.graph.add(op, *node.inputs[:first], *indices)


def _is_natural(x: Value) -> bool:
    if isinstance(x.op, ops.Reshape | ops.Transpose | ops.Slice | ops.Expand) or primitive(x) == "cast":
        return _is_natural(x.operands[0])
    if x.constant is not None:
        return bool((x.constant >= 0).all())
    is_rank = isinstance(x.op, ops.TopK) and x.producer is not None and x is x.producer.outputs[1]
    return is_rank or isinstance(x.op, ops.Iota | ops.ArgReduce | ops.NonZero | ops.NonMaxSuppression)


def _flat_index(indices: Sequence[Value], lengths: Shape) -> Value:
    flat = indices[0].cast(I32)
    for index, length in zip(indices[1:], lengths[1:], strict=True):
        flat = flat * length + index.cast(I32)
    return flat


@rules.on(ops.Gather)
def gather_along_one_axis(result: Value, data: Value, *indices: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.Gather)
    if len(indices) == 1:
        return None
    end = op.axis + len(indices)
    lengths = data.shape[op.axis : end]
    rows = data.reshape((*data.shape[: op.axis], dims.product(lengths), *data.shape[end:]))
    return build.gather(rows, _flat_index(indices, lengths), op.axis)


@rules.on(ops.Scatter)
def scatter_rows(result: Value, data: Value, updates: Value, *indices: Value) -> Value | None:
    op, graph = result.op, result.graph
    assert isinstance(op, ops.Scatter)
    if op.combine != "replace" and len(indices) == 1 and indices[0].rank == 1:
        return None
    lengths, width = data.shape[: len(indices)], dims.product(data.shape[len(indices) :])
    flat = _flat_index(indices, lengths)
    count, places = dims.product(lengths), flat.reshape([flat.type.size])
    rows, news = data.reshape((count, width)), updates.reshape((flat.type.size, width))
    if op.combine != "replace":
        return graph.add(op, rows, news, places).reshape(data.shape)
    # Number the old rows and then the new ones: at each place the highest number wins.
    numbers = pointwise("add", build.arange(graph, flat.type.size, I32), count)
    winners = graph.add(ops.Scatter("max"), build.arange(graph, count, I32), numbers, places)
    return build.gather(build.concat([rows, news], 0), winners, 0).reshape(data.shape)
