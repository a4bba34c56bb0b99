"""The contents of constant tensors: plain, packed in nibbles, or sparse."""

from __future__ import annotations

import math

import numpy as np

from lissom.errors import ModelError
from lissom.formats.tflite.schema import INT4, Sparsity, TensorRecord
from lissom.ir.dtypes import BOOL, I8, I64, U8, Array
from lissom.ir.limits import MOST_TENSOR_BYTES


def is_constant(tensor: TensorRecord) -> bool:
    return len(tensor.data) > 0 or tensor.sparsity is not None or 0 in tensor.shape


def contents(tensor: TensorRecord) -> Array:
    """A constant's array, which shares the file's memory where it can."""
    _check_shape(tensor)
    if tensor.sparsity is None:
        return _elements(tensor, math.prod(tensor.shape)).reshape(tensor.shape)
    positions = _positions(tensor, tensor.sparsity)
    dense = np.zeros(tensor.shape, tensor.dtype)
    dense.reshape(-1)[positions] = _elements(tensor, len(positions))
    return dense


def zeros(tensor: TensorRecord) -> Array:
    """An array of the tensor's type that stands for 0."""
    _check_shape(tensor)
    zero = np.array(tensor.quantization.zero_point[0] if tensor.quantization else 0)
    return np.full(tensor.shape, zero.astype(tensor.dtype))


def _check_shape(tensor: TensorRecord) -> None:
    # NumPy cannot even describe an empty array whose other axes overflow.
    if min(tensor.shape, default=0) < 0 or math.prod(filter(None, tensor.shape)) > MOST_TENSOR_BYTES:
        raise ModelError(f"tensor {tensor.name!r} has {len(tensor.data)} bytes for a shape of {list(tensor.shape)}")


def _elements(tensor: TensorRecord, count: int) -> Array:
    in_nibbles = tensor.type == INT4
    needed = (count + 1) // 2 if in_nibbles else count * tensor.dtype.itemsize
    if len(tensor.data) < needed:
        raise ModelError(f"tensor {tensor.name!r} needs {needed} bytes, but its buffer has {len(tensor.data)}")
    raw = np.frombuffer(tensor.data, U8, needed)
    if in_nibbles:
        signed: Array = np.stack([raw << 4, raw], -1).view(I8) >> 4
        return signed.reshape(-1)[:count].astype(tensor.dtype)
    return raw.astype(BOOL) if tensor.dtype == BOOL else np.require(raw.view(tensor.dtype), requirements="A")


def _positions(tensor: TensorRecord, sparsity: Sparsity) -> Array:
    """Where each stored element of a sparse tensor stands in the flattened dense one."""

    def require(condition: object, fault: str) -> None:
        if not condition:
            raise ModelError(f"sparse tensor {tensor.name!r} has {fault}")

    shape, order, rank = tensor.shape, sparsity.traversal_order, len(tensor.shape)
    require(sorted(order) == list(range(rank + len(sparsity.block_map))), f"the traversal order {list(order)}")
    require(len(sparsity.levels) == len(order), f"{len(sparsity.levels)} levels for {len(order)} axes")
    levels = dict(zip(order, sparsity.levels, strict=True))

    extents, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    for inner, axis in enumerate(sparsity.block_map, rank):
        block = levels[inner].size
        require(0 <= axis < rank and block > 0 and extents[axis] % block == 0, "blocks that do not tile it")
        extents.append(block)
        strides.append(strides[axis])
        extents[axis] //= block
        strides[axis] *= block

    # A position ends as a stored element, which takes at least a nibble, or as a segment.
    most = max(
        [2 * len(tensor.data), *(len(level.segments) for level in levels.values() if level.segments is not None)]
    )
    positions = np.zeros(1, I64)
    for axis, level in levels.items():
        segments, indices = level.segments, level.indices
        if segments is None or indices is None:
            require(level.size == extents[axis], f"a level of {level.size} for an axis of {extents[axis]}")
            require(len(positions) * level.size <= most, "more elements than it stores")
            if len(positions):
                positions = np.add.outer(positions, np.arange(level.size) * strides[axis]).reshape(-1)
        else:
            counts = np.diff(segments)
            require(len(segments) == len(positions) + 1, f"{len(counts)} segments for {len(positions)} rows")
            require(segments[0] == 0 and segments[-1] == len(indices) and (counts >= 0).all(), "disordered segments")
            require(((indices >= 0) & (indices < extents[axis])).all(), f"an index outside an axis of {extents[axis]}")
            positions = np.repeat(positions, counts) + indices * strides[axis]
    return positions
