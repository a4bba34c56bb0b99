"""Quantising and dequantising with parameters as files hold them: one, one per channel, or one per block."""

from __future__ import annotations

import numpy as np

from lissom import ops
from lissom.graph import build
from lissom.graph.value import Value, pointwise
from lissom.ir.dtypes import I32
from lissom.ir.types import replace_at
from lissom.ops.quantize import Rounding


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
