"""What the values of a layer's weights allow.

Learned weights tolerate any change of rounding. Written ones (box filters, masks, counters, binarised layers) often
feed a comparison or a cast, which shows the last bit, so they are computed as the model spells them.
"""

from __future__ import annotations

import ml_dtypes
import numpy as np

from lissom.ir.dtypes import F16, F32, F64, U32, Array, DType
from lissom.ir.slabs import scan

BF16: DType = np.dtype(ml_dtypes.bfloat16)
FEW_LEVELS = 16
# Fixed-point weights span no more bits than this. Learned weights stored in 16 bits span far more.
FIXED_POINT_BITS = 12
# Learned weights give themselves away in the first few filters, which saves looking at the rest.
SAMPLED_FILTERS = 4


def are_written(weights: Array, outputs_axis: int) -> bool:
    """Whether the weights are whole or fixed-point numbers, or each output's are a few levels times a scale."""
    filters = np.moveaxis(weights, outputs_axis, 0)
    if not filters.size:
        return False
    parts = (filters[:: max(len(filters) // SAMPLED_FILTERS, 1)], filters)
    magnitudes = (np.abs(part.astype(F64)).reshape(len(part), -1) for part in parts)
    with np.errstate(all="ignore"):
        return all(_are_fixed_point(each) or _have_few_levels(each) for each in magnitudes)


def without_denormals(weights: Array) -> Array:
    """The weights with zeros for their denormals, which some processors take a hundred times longer to multiply."""
    bits, tiny = weights.view(f"u{weights.itemsize}"), 1 << ml_dtypes.finfo(weights.dtype).nmant  # type: ignore[no-untyped-call]
    # Doubling drops the sign, and zero wraps round to the largest number.
    if not any((slab + slab - 1).min(initial=2 * tiny) < 2 * tiny - 1 for slab in scan(np.atleast_1d(bits))):
        return weights
    return np.where(bits + bits < 2 * tiny, 0, bits).view(weights.dtype)


def narrowest_float(weights: Array) -> DType:
    """A 16-bit float that holds these float32 weights exactly, or else float32."""
    if not any((slab.view(U32) & 0xFFFF).any() for slab in scan(weights)):
        return BF16
    # Converting is slow, and most weights show in their last bits that they do not fit.
    if any((slab.view(U32) & 0x1FFF).any() for slab in scan(weights)):
        return F32
    with np.errstate(all="ignore"):
        return F16 if all(np.array_equal(slab.astype(F16), slab) for slab in scan(weights)) else F32


def _are_fixed_point(magnitudes: Array) -> bool:
    _, exponent = np.frexp(magnitudes.max())
    scaled = np.ldexp(magnitudes, max(FIXED_POINT_BITS - exponent, 0))
    return bool((scaled == np.rint(scaled)).all())


def _have_few_levels(magnitudes: Array) -> bool:
    """Whether the weights take few levels. A short filter's must also repeat, or be small multiples of the least."""
    levels = np.count_nonzero(np.diff(np.sort(magnitudes), prepend=0), axis=1)
    if levels.max() > FEW_LEVELS:
        return False
    multiples = magnitudes / np.min(magnitudes, 1, keepdims=True, initial=np.inf, where=magnitudes > 0)
    are_multiples = multiples.max() <= FEW_LEVELS and np.allclose(multiples, np.rint(multiples), 1e-6, 0)
    return bool(are_multiples or 4 * levels.sum() <= 3 * np.count_nonzero(magnitudes))
