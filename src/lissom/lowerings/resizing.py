"""Resizing images as picture libraries do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from lissom import ops
from lissom.graph.value import Value, pointwise
from lissom.ir import dtypes
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, F64, DType

Mode = Literal["nearest", "linear", "cubic"]


def resized(x: Value, sizes: Mapping[int, Dim], mode: Mode, antialias: bool = False) -> Value:
    """`x` with these lengths of these axes, by OpenCV's rules, or with `antialias` by Pillow's."""
    if all(x.shape[axis] == size for axis, size in sizes.items()):
        return x
    samplings = tuple(_sampling(axis, x.shape[axis], size, mode) for axis, size in sorted(sizes.items()))
    op = ops.Resize(mode, samplings, -0.5, True, True) if antialias else ops.Resize(mode, samplings)
    return in_floats(op, x) if mode != "nearest" and dtypes.is_integer(x.dtype) else x.graph.add(op, x)


def in_floats(op: ops.Resize, x: Value) -> Value:
    """Interpolate integers as floats, and round the result."""
    return rounded(x.graph.add(op, x.cast(F32 if x.dtype.itemsize == 1 else F64)), x.dtype)


def rounded(real: Value, dtype: DType) -> Value:
    """The nearest integers that `dtype` has."""
    return pointwise("clip", pointwise("round", real), *dtypes.limits(dtype)).cast(dtype)


def _sampling(axis: int, length: Dim, size: Dim, mode: Mode) -> ops.Sampling:
    if mode == "nearest":
        return ops.Sampling(axis, size, length, 0, size)
    return ops.Sampling(axis, size, 2 * length, length - size, 2 * size)
