"""Memory, threads and processes on Linux, macOS and their kin."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import signal
import sys
from typing import Any

assert sys.platform != "win32"

CHARGES_FOR_UNTOUCHED_PAGES = False
# Options of `Popen` for a process that the user neither sees nor reaches with Ctrl-C.
UNSEEN_PROCESS: dict[str, Any] = {"start_new_session": True}
# Python names this flag from 3.13 on.
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0

c_library = ctypes.CDLL(None, use_errno=True)
_SPAN = ctypes.c_void_p, ctypes.c_size_t
c_library.mmap.argtypes, c_library.mmap.restype = (*_SPAN, *[ctypes.c_int] * 3, ctypes.c_long), ctypes.c_void_p
c_library.munmap.argtypes, c_library.madvise.argtypes = _SPAN, (*_SPAN, ctypes.c_int)

at_fork = os.register_at_fork


def allocate(nbytes: int, huge_pages: bool) -> mmap.mmap:
    """Zeroed pages."""
    block = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if huge_pages and sys.platform == "linux":
        with contextlib.suppress(OSError):
            block.madvise(mmap.MADV_HUGEPAGE)
    return block


def reserve(nbytes: int) -> mmap.mmap:
    """Zeroed pages, all small, of which most may never be touched."""
    block = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _NO_RESERVE)
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            block.madvise(mmap.MADV_NOHUGEPAGE)
    return block


def map_file(descriptor: int, nbytes: int, offset: int, huge_pages: bool) -> int:
    """The address of a shared, read-only mapping. Python's own mmap would hold a descriptor for each."""
    start: int = c_library.mmap(None, nbytes, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, offset)
    if start == ctypes.c_void_p(-1).value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    if huge_pages and sys.platform == "linux":
        c_library.madvise(start, nbytes, mmap.MADV_HUGEPAGE)
    return start


def unmap(start: int, nbytes: int) -> None:
    c_library.munmap(start, nbytes)


def release(start: int, nbytes: int) -> None:
    """Stop counting a mapped file's pages as this process's, until they are next read."""
    c_library.madvise(start, nbytes, mmap.MADV_DONTNEED)


def trim_heap() -> None:
    """Hand freed memory back to the system. The GNU C library would keep it."""
    if hasattr(c_library, "malloc_trim"):
        c_library.malloc_trim(0)


def yield_address() -> int:
    """The address of a C function `int (void)` that gives up the thread's core."""
    return ctypes.cast(c_library.sched_yield, ctypes.c_void_p).value or 0


def block_sigpipe() -> None:
    """Make a write to a closed pipe an error in this thread, even if the program has made its signal fatal."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGPIPE})


def die_of(number: int) -> None:
    """End the process by a signal, on a system whose shells can tell."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
