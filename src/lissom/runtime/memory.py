"""Memory for generated code."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import sys
from collections.abc import Callable, Iterator

import numpy as np

from lissom import system
from lissom.ir.dtypes import U8, Array
from lissom.ir.mapping import HUGE_PAGE

# NumPy's flags for C-contiguous and aligned.
PLAIN = 0x101
_RARE_THRESHOLD = 100_000


def allocate(nbytes: int) -> Array:
    """Zeroed bytes that start on a page, and go back to the system when dropped. Large blocks get huge pages."""
    boundary = HUGE_PAGE if nbytes >= HUGE_PAGE // 4 else 1
    try:
        block = system.allocate(nbytes + 2 * boundary, huge_pages=boundary > 1)
    except (OSError, OverflowError):
        raise MemoryError(f"cannot allocate {nbytes} bytes") from None
    memory = np.frombuffer(block, U8)
    skipped = -address(memory) % boundary
    return memory[skipped : skipped + nbytes]


@contextlib.contextmanager
def rarely_collecting() -> Iterator[None]:
    """Run Python's garbage collector less often. Loading makes many objects, and few of them are garbage cycles."""
    threshold = gc.get_threshold()
    # It is left alone if it is off, or if another block has raised it.
    is_raised = 0 < threshold[0] < _RARE_THRESHOLD
    try:
        if is_raised:
            gc.set_threshold(_RARE_THRESHOLD, *threshold[1:])
        yield
    finally:
        if is_raised:
            gc.set_threshold(*threshold)


def is_plain(array: Array) -> bool:
    """Whether generated code can read the array as it is."""
    return array.flags.num & PLAIN == PLAIN


def plain(array: Array) -> Array:
    return array if is_plain(array) else array.copy()


def _address_reader() -> Callable[[Array], int]:
    """`array.ctypes.data` takes microseconds. The same word follows the object's header, where that can be shown."""
    # All of memory as words, shifted by that header. Indexing it is twice as fast as making a pointer.
    words, probe = (ctypes.c_int64 * (sys.maxsize >> 3)).from_address(object.__basicsize__), np.empty(1)
    if words[id(probe) >> 3] == probe.ctypes.data:
        return lambda array: words[id(array) >> 3]
    return lambda array: array.ctypes.data


address = _address_reader()
