"""Arrays that map a part of a file."""

from __future__ import annotations

import mmap
import weakref

import numpy as np

from lissom import system
from lissom.ir.dtypes import U8, Array

HUGE_PAGE = 2 << 20


def map_file(descriptor: int, nbytes: int, offset: int = 0) -> Array:
    """Some of a file's bytes, read-only and shared between processes. They are unmapped when the array is freed."""
    if not nbytes:
        return np.frombuffer(b"", U8)
    skipped = offset % mmap.ALLOCATIONGRANULARITY
    length, offset = skipped + nbytes, offset - skipped
    start = system.map_file(descriptor, length, offset, huge_pages=length >= HUGE_PAGE)
    return np.asarray(_Mapping(start, length))[skipped:]


def release(mapped: Array) -> None:
    """Stop counting a mapping's pages as this process's, until they are next read."""
    skipped = mapped.ctypes.data % mmap.PAGESIZE
    system.release(mapped.ctypes.data - skipped, skipped + mapped.nbytes)


class _Mapping:
    def __init__(self, start: int, nbytes: int) -> None:
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (nbytes,), "data": (start, True)}
        # At exit another thread may still be running a model.
        weakref.finalize(self, system.unmap, start, nbytes).atexit = False
