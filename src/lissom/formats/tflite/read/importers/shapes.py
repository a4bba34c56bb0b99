"""Operators that ask for a shape, change one, or make a tensor from one."""

from __future__ import annotations

from itertools import zip_longest

from lissom.formats.tflite.read import operands
from lissom.formats.tflite.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.graph.stretching import common_length
from lissom.graph.structure import axes_of_one
from lissom.ir import dims
from lissom.ir.dtypes import I32, I64
from lissom.lowerings.ranges import range_length
from lissom.lowerings.reshaping import reshaped


@importer("SHAPE", stored=True)
def shape(x: Value, *, node: Context) -> Value:
    return node.graph.sizes(x.shape, node.output().dtype)


@importer("RANK", stored=True)
def rank(x: Value) -> Value:
    return x.graph.constant(x.rank, I32)


@importer("BROADCAST_ARGS", stored=True)
def broadcast_args(a: Value, b: Value) -> Value:
    checks, shapes = a.graph.checks, (operands.sizes(a), operands.sizes(b))
    if not checks.is_data(*shapes[0], *shapes[1]):
        return a.graph.sizes(checks.broadcast(*shapes), a.dtype)
    pairs = zip_longest(*map(reversed, shapes), fillvalue=1)
    return a.graph.sizes([common_length(checks, *pair) for pair in pairs][::-1], a.dtype)


@importer("RESHAPE", stored=True)
def reshape(x: Value, shape: Value | None, *, new_shape: tuple[int, ...] = ()) -> Value:
    if shape is not None and shape.rank == 1:
        return reshaped(x, operands.short_integers(shape), zero_copies=False)
    # Old converters wrote [0] for a scalar.
    return x.reshape(() if new_shape == (0,) else new_shape)


@importer("EXPAND_DIMS", stored=True)
def expand_dims(x: Value, axis: Value) -> Value:
    return x.unsqueeze(operands.integer(axis))


@importer("SQUEEZE", stored=True)
def squeeze(x: Value, *, squeeze_dims: tuple[int, ...] = ()) -> Value:
    return x.squeeze(*(squeeze_dims or axes_of_one(x)))


@importer("BROADCAST_TO", stored=True)
def broadcast_to(x: Value, shape: Value) -> Value:
    return x.expand(operands.sizes(shape))


@importer("TILE", stored=True)
def tile(x: Value, multiples: Value) -> Value:
    return build.tile(x, operands.sizes(multiples))


@importer("FILL", stored=True)
def fill(shape: Value, value: Value) -> Value:
    return operands.single(value).expand(operands.sizes(shape))


@importer("ZEROS_LIKE", stored=True)
def zeros_like(x: Value) -> Value:
    return build.full(x.graph, x.shape, 0, x.dtype)


@importer("RANGE", stored=True)
def range_(start: Value, limit: Value, delta: Value, *, node: Context) -> Value:
    start, limit, delta = map(operands.single, (start, limit, delta))
    node.require(delta.scalar != 0, "the step cannot be 0")
    return build.arange(node.graph, operands.size(range_length(start, limit, delta)), start.dtype) * delta + start


@importer("ONE_HOT", stored=True)
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    wanted = indices.cast(I64).unsqueeze(axis)
    classes = build.arange(indices.graph, operands.size(depth)).with_rank(wanted.rank).move_axis(-1, axis)
    return build.where(pointwise("equal", wanted, classes), operands.single(on), operands.single(off))


@importer("MATRIX_DIAG", stored=True)
def matrix_diag(diagonal: Value) -> Value:
    square = (*diagonal.shape, diagonal.shape[diagonal.axis(-1)])
    return matrix_set_diag(build.full(diagonal.graph, square, 0, diagonal.dtype), diagonal)


@importer("MATRIX_SET_DIAG", stored=True)
def matrix_set_diag(x: Value, diagonal: Value) -> Value:
    rows, length = x.shape[x.axis(-2)], diagonal.shape[diagonal.axis(-1)]
    x.graph.checks.equal(length, dims.minimum(*x.shape[-2:]), "a diagonal of {} elements does not fit one of {}")
    by_row = build.pad(diagonal, (*[(0, 0)] * (diagonal.rank - 1), (0, rows - length))).unsqueeze(-1)
    return build.where(pointwise("equal", build.iota(x, -2), build.iota(x, -1)), by_row, x)
