"""Operators that make tensors out of attributes and sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lissom import ops
from lissom.formats.onnx.attributes import SparseTensor
from lissom.formats.onnx.read.importers.arithmetic import widened
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise, structure
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, I64, Array, DType
from lissom.lowerings.ranges import range_length


@importer("Constant")
def constant(
    *,
    node: Context,
    value: Array | None = None,
    sparse_value: SparseTensor | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_string: str | None = None,
    value_strings: Sequence[str] | None = None,
) -> Value:
    choices = {
        None: (value, sparse_value),
        F32: (value_float, value_floats),
        I64: (value_int, value_ints),
        np.dtype(object): (value_string, value_strings),
    }
    given = [np.asarray(data, dtype) for dtype, pair in choices.items() for data in pair if data is not None]
    node.require(len(given) == 1, f"exactly one value attribute is needed, not {len(given)}")
    return node.graph.constant(given[0])


@importer("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Array | None = None) -> Value:
    fill = shape.graph.constant(np.float32(0) if value is None else value)
    return fill.reshape(()).expand(structure.measure(shape))


@importer("Shape")
def shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return x.graph.sizes(x.shape[start:end])


@importer("Size")
def size(x: Value) -> Value:
    return x.graph.sizes([x.type.size]).reshape(())


@importer("Range")
def range_(start: Value, limit: Value, delta: Value, *, node: Context, stash_type: DType = F32) -> Value:
    node.require(delta.scalar != 0, "the step cannot be 0")
    dtype = start.dtype
    start, limit, delta = (x.reshape(()) for x in (start, limit, delta))
    if widened(start) is not start:
        start, limit, delta = (x.cast(stash_type) for x in (start, limit, delta))
    steps = node.graph.add(ops.Iota(_range_length(start, limit, delta))).cast(start.dtype)
    steps = steps if delta.scalar == 1 else steps * delta
    return (steps if start.scalar == 0 else steps + start).cast(dtype)


@importer("EyeLike")
def eye_like(x: Value, *, node: Context, dtype: DType | None = None, k: int = 0) -> Value:
    node.require(x.rank == 2, f"expected a matrix, not {x.type}")
    return pointwise("equal", build.iota(x, 1) - build.iota(x, 0), k).cast(x.dtype if dtype is None else dtype)


def _range_length(start: Value, limit: Value, delta: Value) -> Dim:
    reach = limit - start
    if delta.scalar is not None and float(delta.scalar).is_integer() and isinstance(reach.op, ops.Sizes):
        stride, (length,) = int(delta.scalar), structure.dims_of(reach)
        length = length * int(math.copysign(1, stride))
        is_one_step = abs(stride) >= 1 << 62 and not build.is_endless(length)
        return dims.maximum(dims.minimum(length, 1) if is_one_step else dims.ceildiv(length, abs(stride)), 0)
    return structure.measure(range_length(start, limit, delta))[0]
