"""Memory for generated code."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import sys
import weakref
from collections.abc import Callable
from functools import cache

import numpy as np

from lissom.ir.dtypes import U8, Array

HUGE_PAGE = 2 << 20
_CONTIGUOUS_AND_ALIGNED = 0x101


def allocate(nbytes: int) -> Array:
    """Zeroed bytes that start on a page, and go back to the system when dropped. Large blocks get huge pages."""
    boundary = HUGE_PAGE if nbytes >= HUGE_PAGE // 4 else 1
    options = {"flags": mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS} if hasattr(mmap, "MAP_PRIVATE") else {}
    try:
        block = mmap.mmap(-1, nbytes + 2 * boundary, **options)
    except (OSError, OverflowError):
        raise MemoryError(f"cannot allocate {nbytes} bytes") from None
    if boundary > 1 and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):
            block.madvise(mmap.MADV_HUGEPAGE)
    memory = np.frombuffer(block, U8)
    skipped = -address(memory) % boundary
    return memory[skipped : skipped + nbytes]


def map_file(descriptor: int, nbytes: int) -> Array:
    """A file's first bytes, read-only and shared between processes. Python's own mmap would hold the file open."""
    libc = _libc()
    start = libc.mmap(None, nbytes, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if start == ctypes.c_void_p(-1).value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    if nbytes >= HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        libc.madvise(start, nbytes, mmap.MADV_HUGEPAGE)
    return np.asarray(_Mapping(start, nbytes))


class _Mapping:
    def __init__(self, start: int, nbytes: int) -> None:
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (nbytes,), "data": (start, True)}
        # At exit another thread may still be running a model.
        weakref.finalize(self, _libc().munmap, start, nbytes).atexit = False


@cache
def _libc() -> ctypes.CDLL:
    libc, span = ctypes.CDLL(None, use_errno=True), (ctypes.c_void_p, ctypes.c_size_t)
    libc.mmap.argtypes, libc.mmap.restype = (*span, *[ctypes.c_int] * 3, ctypes.c_long), ctypes.c_void_p
    libc.munmap.argtypes, libc.madvise.argtypes = span, (*span, ctypes.c_int)
    return libc


def trim() -> None:
    """Hand back what compiling has freed. The GNU C library would keep it, and the arena cannot use it."""
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)


def is_plain(array: Array) -> bool:
    """Whether generated code can read the array as it is."""
    return array.flags.num & _CONTIGUOUS_AND_ALIGNED == _CONTIGUOUS_AND_ALIGNED


def plain(array: Array) -> Array:
    return array if is_plain(array) else array.copy()


def _address_reader() -> Callable[[Array], int]:
    """`array.ctypes.data` takes microseconds. The same word follows the object's header, where that can be shown."""
    header, word_at, probe = object.__basicsize__, ctypes.c_ssize_t.from_address, np.empty(1)
    if word_at(id(probe) + header).value == probe.ctypes.data:
        return lambda array: word_at(id(array) + header).value
    return lambda array: array.ctypes.data


address = _address_reader()
