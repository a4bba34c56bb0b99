"""Weights that float16 or bfloat16 hold exactly stay 16-bit in memory, and kernels widen them as they read."""

from __future__ import annotations

from lissom.codegen import Target, Val
from lissom.graph.weights import narrowest_float
from lissom.ir.dtypes import F16, F32, Array, DType, is_short_float
from lissom.kernels.core import arithmetic


def narrowest(weights: Array, target: Target) -> DType:
    """The dtype to store weights in. Those that stay in the cache gain nothing by being narrow."""
    if wide(weights.dtype) != F32:
        return weights.dtype
    if weights.size * F32.itemsize <= target.l2_bytes // 4:
        return F32
    return affordable(weights.dtype if weights.dtype != F32 else narrowest_float(weights), target)


def affordable(dtype: DType, target: Target) -> DType:
    """A dtype for weights, or float32 if widening it has no instruction. That still beats downloading twice as much."""
    return F32 if dtype == F16 and not (target.arch.converts_float16 or target.arch.is_compiled_again) else dtype


def wide(dtype: DType) -> DType:
    """The dtype to compute in."""
    return F32 if is_short_float(dtype) else dtype


def widened(weights: Val) -> Val:
    """A loaded vector of weights, converted to float32 if it is 16-bit."""
    return arithmetic.cast(weights, F32) if is_short_float(weights.dtype) else weights
