"""Weights that float16 or bfloat16 hold exactly stay 16-bit in memory, and kernels widen them as they read."""

from __future__ import annotations

from lissom.codegen import Target, Val
from lissom.graph.weights import narrowest_float
from lissom.ir.dtypes import F32, Array, DType, is_short_float
from lissom.kernels.core import arithmetic


def narrowest(weights: Array, target: Target) -> DType:
    """The dtype to store weights in. Those that stay in the cache gain nothing by being narrow."""
    if wide(weights.dtype) != F32:
        return weights.dtype
    if weights.size * F32.itemsize <= target.l2_bytes // 4:
        return F32
    fitting = weights.dtype if weights.dtype != F32 else narrowest_float(weights)
    return fitting if arithmetic.converts(fitting, target) else F32


def wide(dtype: DType) -> DType:
    """The dtype to compute in."""
    return F32 if is_short_float(dtype) else dtype


def widened(weights: Val) -> Val:
    """A loaded vector of weights, converted to float32 if it is 16-bit."""
    return arithmetic.cast(weights, F32) if is_short_float(weights.dtype) else weights
