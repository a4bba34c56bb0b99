"""Arrays that map a part of a file."""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref
from functools import cache

import numpy as np

from lissom.ir.dtypes import U8, Array

HUGE_PAGE = 2 << 20


def map_file(descriptor: int, nbytes: int, offset: int = 0) -> Array:
    """Some of a file's bytes, read-only and shared between processes. They are unmapped when the array is freed.

    Python's own mmap would hold a descriptor for each mapping. Without the C library's, the bytes are read.
    """
    if not nbytes:
        return np.frombuffer(b"", U8)
    skipped = offset % mmap.ALLOCATIONGRANULARITY
    length, offset = skipped + nbytes, offset - skipped
    if os.name != "posix":
        with mmap.mmap(descriptor, length, access=mmap.ACCESS_READ, offset=offset) as view:
            return np.frombuffer(view[skipped:], U8)
    start = _libc().mmap(None, length, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, offset)
    if start == ctypes.c_void_p(-1).value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    if length >= HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        _libc().madvise(start, length, mmap.MADV_HUGEPAGE)
    return np.asarray(_Mapping(start, length))[skipped:]


def release(mapped: Array) -> None:
    """Stop counting a mapping's pages as this process's, until they are next read."""
    if hasattr(mmap, "MADV_DONTNEED"):
        skipped = mapped.ctypes.data % mmap.PAGESIZE
        _libc().madvise(mapped.ctypes.data - skipped, skipped + mapped.nbytes, mmap.MADV_DONTNEED)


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
