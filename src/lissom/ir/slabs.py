"""Walking a large array in pieces that stay in the cache, so that no temporary is as large as the array."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lissom.ir.dtypes import U16, Array, is_short_float

SLAB_BYTES = 1 << 18


def slabs(array: Array) -> Iterator[Array]:
    """Views that cover the array in C order."""
    if array.nbytes <= SLAB_BYTES:
        yield array
    elif count := SLAB_BYTES * len(array) // array.nbytes:
        yield from (array[start : start + count] for start in range(0, len(array), count))
    else:
        for part in array:
            yield from slabs(part)


def scan(array: Array) -> Iterator[Array]:
    """The elements in the order of memory, as aligned slabs. A mapped file may hold them at any address."""
    by_stride = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    return (slab if slab.flags.aligned else slab.copy() for slab in slabs(array.transpose(by_stride)))


def count_zeros(array: Array) -> int:
    # NumPy compares 16-bit floats slowly. Doubling their bits drops the sign.
    parts = (slab.view(U16) << 1 for slab in scan(array)) if is_short_float(array.dtype) else scan(array)
    return sum(int(np.count_nonzero(slab == 0)) for slab in parts)
