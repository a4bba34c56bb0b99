"""Quantising and dequantising with parameters as files hold them: one, one per channel, or one per block."""

from __future__ import annotations

import numpy as np

from lissom import ops
from lissom.graph import build
from lissom.graph.value import Value, pointwise
from lissom.ir.dtypes import I8, I32, U8
from lissom.ir.types import replace_at
from lissom.ops.quantize import Rounding, integer_range


def quantize(x: Value, scale: Value, zero: Value, rounding: Rounding, axis: int = 0, block: int = 0) -> Value:
    """Quantise to the zero point's dtype."""
    op = ops.Quantize(rounding, blocks=_blocks(x, axis, block))
    return x.graph.add(op, x, along(scale, x, axis), along(zero, x, axis))


def dequantize(
    x: Value, scale: Value, zero: Value | None = None, axis: int = 0, block: int = 0, *, allows_rounding: bool = False
) -> Value:
    """Dequantise to the scale's dtype."""
    zero = zero or x.graph.constant(np.zeros((), x.dtype))
    op = ops.Dequantize(blocks=_blocks(x, axis, block), allows_rounding=allows_rounding)
    return x.graph.add(op, x, along(scale, x, axis), along(zero, x, axis))


def centred(x: Value, zero: Value | None = None, axis: int = 0) -> Value:
    """The integers less their zero point, as int32. Weights stay as they are stored."""
    return dequantize(x, x.graph.constant(1, I32), zero, axis)


def unpack(packed: Value, bits: int) -> Value:
    """The numbers in rows of bytes, as uint8. A byte's lowest bits come first."""
    if bits == 8:
        return packed
    shifted = pointwise("shift_right", packed.unsqueeze(-1), np.arange(0, 8, bits))
    numbers = pointwise("mod", shifted.cast(I32), 1 << bits).cast(U8)
    return numbers.reshape((*packed.shape[:-1], packed.shape[-1] * (8 // bits)))


def gather_nibbles(table: Value, indices: Value, axis: int) -> Value:
    """Gather 4-bit integers, as int8. A constant table is held two to a byte, where its rows allow that."""
    if table.constant is None or table.axis(axis) == table.rank - 1 or table.shape[-1] % 2 != 0:
        return build.gather(table.cast(I8), indices, axis)
    lowest, _ = integer_range(table.dtype)
    low, high = ((table.constant[..., half::2].astype(I8) - lowest).view(U8) for half in (0, 1))
    return unpack(build.gather(table.graph.constant(low | high << 4), indices, axis), 4).cast(I8) + lowest


def along(parameter: Value, x: Value, axis: int) -> Value:
    """A scale or zero point in the rank of x. A vector lies along `axis`."""
    if parameter.type.size == 1:
        return parameter.reshape([1] * x.rank)
    if parameter.rank == 1:
        return parameter.reshape(replace_at([1] * x.rank, x.axis(axis), *parameter.shape))
    return parameter.with_rank(x.rank)


def spread(parameter: Value, x: Value, axis: int, block: int) -> Value:
    """A scale or zero point that broadcasts against x."""
    parameter = along(parameter, x, axis)
    if not block or parameter.shape[x.axis(axis)] == 1:
        return parameter
    return build.gather(parameter, pointwise("floor_div", build.arange(x.graph, x.shape[axis]), block), axis)


def _blocks(x: Value, axis: int, size: int) -> ops.Blocks | None:
    return ops.Blocks(x.axis(axis), size) if size else None
