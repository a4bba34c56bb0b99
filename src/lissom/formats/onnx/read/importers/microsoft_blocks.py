"""ONNX Runtime's operators on weights of a few bits, with a scale for each block."""

from __future__ import annotations

from typing import Literal, TypeAlias

import ml_dtypes
import numpy as np

from lissom.formats.onnx.attributes import USize
from lissom.formats.onnx.read.importers.microsoft_fused import MICROSOFT
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import F32, I8, I64, U8, Array
from lissom.lowerings.quantization import dequantize, gather_nibbles, unpack

Bits: TypeAlias = Literal[2, 4, 8]

# What the sixteen codes of bitsandbytes stand for: a float of four bits, and quantiles of the normal distribution.
_FP4 = [sign * level / 12 for sign in (1, -1) for level in (0, 0.0625, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    *(-1.0, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
]


@importer("MatMulNBits", domain=MICROSOFT)
def matmul_nbits(
    x: Value,
    packed: Value,
    scales: Value,
    zeros: Value | None,
    groups: Value | None,
    bias: Value | None,
    *,
    node: Context,
    k: USize,
    n: USize,
    block_size: USize,
    bits: USize = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """A product with block-quantised weights. An `accuracy_level` of 4 permits rounding x to 8 bits."""
    if bits not in (2, 4, 8) or weight_prepacked or packed.type.size == 0:
        node.refuse("a weight that is empty, packed for a GPU, or not of 2, 4 or 8 bits")
    node.require(x.rank > 0 and block_size > 0, f"cannot multiply {x.type} by blocks of {block_size}")
    node.graph.checks.equal(x.shape[-1], k, "the input has {} features, but K is {}")
    blocks, dtype = dims.ceildiv(k, block_size), np.dtype(ml_dtypes.uint4) if bits <= 4 else U8

    def columns(stored: Value, rows: dims.Dim, padded: dims.Dim) -> Value:
        """Unpack and transpose: the file has a row of whole bytes for each column."""
        stored = stored.reshape((n, dims.ceildiv(padded * bits, 8)))
        return _unpacked(node, stored, bits, rows, dtype).transpose((1, 0))

    weights, scales = columns(packed, k, blocks * block_size), scales.reshape((n, blocks)).transpose((1, 0))
    zero = node.graph.constant(np.full((1, 1), 1 << bits - 1, dtype))
    offsets = None
    if zeros and dtypes.is_float(zeros.dtype):
        offsets = ((1 << bits - 1) - zeros.reshape((n, blocks)).transpose((1, 0))) * scales
    elif zeros:
        zero = columns(zeros, blocks, blocks)
    if groups and (order := _by_block(node, groups, k, block_size)):
        x, weights = build.gather(x, order, -1), build.gather(weights, order, 0)
    y = x @ dequantize(weights, scales, zero, 0, block_size, allows_rounding=accuracy_level == 4)
    if offsets:
        # A zero point between two integers adds one amount to every weight of its block.
        padded = build.pad(x, (*[(0, 0)] * (x.rank - 1), (0, blocks * block_size - k)))
        y = y + build.reduce("sum", padded.reshape((*x.shape[:-1], blocks, block_size)), [-1], False) @ offsets
    return y + bias if bias else y


@importer("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(
    x: Value,
    packed: Value,
    scales: Value,
    *,
    node: Context,
    k: USize,
    n: USize,
    block_size: USize,
    quant_type: Literal[0, 1],
    training_mode: bool = False,
    trans_b: bool = True,
) -> Value:
    """A product with weights from bitsandbytes. Their levels are not evenly spaced, so they become floats at load."""
    node.require(x.rank > 0 and block_size > 0, f"cannot multiply {x.type} by blocks of {block_size}")
    node.require(packed.dtype == U8 and dtypes.is_float(scales.dtype), "the weights must be uint8, and absmax floats")
    stored, peaks = _known(node, packed, "a packed weight").ravel(), _known(node, scales, "an absmax").ravel()
    node.graph.checks.at_least(2 * stored.size, n * k, "the weights hold {} numbers, but need {}")
    node.graph.checks.at_least(peaks.size, dims.ceildiv(n * k, block_size), "{} scales are given for {} blocks")
    # A byte's highest bits come first, and a block may run on into the next row.
    codes = np.stack([stored >> 4, stored & 15], axis=-1).ravel()[: n * k]
    weights = np.array([_FP4, _NF4][quant_type], F32)[codes]
    weights *= np.repeat(peaks[: -(-n * k // block_size)], min(block_size, n * k))[: n * k]
    matrix = node.graph.constant(weights.reshape(n, k), scales.dtype)
    return x @ (matrix.transpose((1, 0)) if trans_b else matrix)


@importer("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None,
    *,
    node: Context,
    bits: Bits = 4,
    block_size: USize = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Gather rows, then dequantise them, so that the table stays packed. An index out of range gives zeros."""
    node.require(scales.rank == table.rank, f"the scales {scales.type} do not fit {table.type}")
    axis, blocked = table.axis(gather_axis), table.axis(quantize_axis)
    is_packed, is_nibbles = table.dtype == U8, table.dtype.name in ("int4", "uint4")
    if is_packed:
        if axis == table.rank - 1:
            table, is_packed = _unpacked(node, table, bits, table.shape[-1] * (8 // bits), U8), False
        zeros = _unpacked(node, zeros, bits, scales.shape[-1], U8) if zeros else node.graph.constant(1 << bits - 1, U8)
    elif is_nibbles:
        zeros = zeros and zeros.cast(I8)
    size, indices = table.shape[axis], indices.cast(I64)
    indices = build.where(indices < 0, indices + size, indices)
    rows = pointwise("clip", indices, 0, size - 1)
    places = pointwise("floor_div", rows, block_size) if axis == blocked and block_size else rows

    def picked(parameter: Value) -> Value:
        if parameter.type.size == 1:
            return parameter
        return build.gather(parameter, places if parameter.shape[axis] != 1 else places * 0, axis)

    after = blocked + (indices.rank - 1) * (blocked > axis)
    layout = (0, 0) if axis == blocked else (after, block_size)
    stored = gather_nibbles(table, rows, axis) if is_nibbles else build.gather(table, rows, axis)
    y = dequantize(unpack(stored, bits) if is_packed else stored, picked(scales), zeros and picked(zeros), *layout)
    inside = pointwise("equal", rows, indices)
    return build.where(inside.reshape((*indices.shape, *[1] * (table.rank - axis - 1))), y, 0)


def _unpacked(node: Context, packed: Value, bits: int, length: dims.Dim, dtype: dtypes.DType) -> Value:
    """The first `length` numbers in each row of bytes. A byte's lowest bits come first."""
    node.require(packed.dtype == U8 and packed.rank > 0, f"packed numbers must be rows of uint8, not {packed.type}")
    node.graph.checks.at_least(packed.shape[-1] * (8 // bits), length, "a row holds {} numbers, but needs {}")
    if bits < 8:
        stored = _known(node, packed, "a packed weight")
        numbers = np.stack([stored >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], axis=-1)
        packed = node.graph.constant(numbers.reshape(*stored.shape[:-1], stored.shape[-1] * 8 // bits).view(dtype))
    return packed.narrow(-1, 0, length)


def _by_block(node: Context, groups: Value, k: int, block_size: int) -> Value | None:
    """The order of features that brings each block together, if they are not in it already."""
    owners, regular = _known(node, groups, "a g_idx").ravel()[:k], np.arange(k) // block_size
    order = np.argsort(owners, kind="stable")
    if not np.array_equal(owners[order], regular):
        node.refuse("a g_idx that makes blocks of unequal size")
    return None if np.array_equal(owners, regular) else node.graph.constant(order, I64)


def _known(node: Context, value: Value, what: str) -> Array:
    if value.constant is None:
        node.refuse(f"{what} that is not a constant")
    return value.constant
