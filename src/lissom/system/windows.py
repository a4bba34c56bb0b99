"""Memory, threads, processes and the processor on Windows."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import msvcrt
import struct
import sys
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

assert sys.platform == "win32"

from lissom.system.caches import plausible
from lissom.system.windows_api import THIS_PROCESS, call, kernel32

_CREATE_NO_WINDOW = 0x08000000
_PAGE_READONLY, _FILE_MAP_READ = 2, 4
# SYSTEM_LOGICAL_PROCESSOR_INFORMATION: a mask of hardware threads, what they share, and a cache's level, size and type.
_RELATION = struct.Struct("<QI4xB3xII4x")
_CORE, _CACHE, _FOR_INSTRUCTIONS = 0, 2, 1

CHARGES_FOR_UNTOUCHED_PAGES = True
UNSEEN_PROCESS: dict[str, Any] = {"creationflags": _CREATE_NO_WINDOW}

c_library = ctypes.CDLL("ucrtbase")


def allocate(nbytes: int, huge_pages: bool) -> mmap.mmap:
    # Large pages need a privilege that users lack.
    return mmap.mmap(-1, nbytes)


def reserve(nbytes: int) -> mmap.mmap:
    return mmap.mmap(-1, nbytes)


def map_file(descriptor: int, nbytes: int, offset: int, huge_pages: bool) -> int:
    section = call(kernel32.CreateFileMappingW, msvcrt.get_osfhandle(descriptor), None, _PAGE_READONLY, 0, 0, None)
    try:
        return call(kernel32.MapViewOfFile, section, _FILE_MAP_READ, *divmod(offset, 1 << 32), nbytes)
    finally:
        call(kernel32.CloseHandle, section)


def unmap(start: int, nbytes: int) -> None:
    call(kernel32.UnmapViewOfFile, start)


def release(start: int, nbytes: int) -> None:
    # Unlocking pages that are not locked is an error, and is the documented way to take them from the working set.
    with contextlib.suppress(OSError):
        call(kernel32.VirtualUnlock, start, nbytes)


def trim_heap() -> None:
    """Do nothing: the heap hands large blocks back by itself."""


def yield_address() -> int:
    return ctypes.cast(kernel32.SwitchToThread, ctypes.c_void_p).value or 0


def at_fork(**handlers: Callable[[], object]) -> None:
    """Do nothing: there is no fork."""


def block_sigpipe() -> None:
    """Do nothing: there is no such signal."""


def die_of(number: int) -> None:
    """Do nothing: the exit status must tell."""


def usable_cores() -> int:
    own, everyone = ctypes.c_size_t(), ctypes.c_size_t()
    call(kernel32.GetProcessAffinityMask, THIS_PROCESS, ctypes.byref(own), ctypes.byref(everyone))
    # A process with threads in several groups of processors has no mask.
    return sum(bool(core & (own.value or core)) for core in _cores()) or 1


def data_caches() -> dict[int, int]:
    shares = {
        level: size // (sum(bool(core & mask) for core in _cores()) or 1)
        for mask, relation, level, size, kind in _relations()
        if relation == _CACHE and kind != _FOR_INSTRUCTIONS and mask & 1
    }
    return plausible(shares)


def arm_features(hwcaps: Mapping[int, Mapping[str, int]]) -> dict[str, bool]:
    return {}


def _cores() -> list[int]:
    """Each core's mask of hardware threads."""
    return [mask for mask, relation, *_ in _relations() if relation == _CORE]


@cache
def _relations() -> list[tuple[int, ...]]:
    """What the hardware threads share, in the group of up to 64 in which the process has started."""
    size = ctypes.c_ulong()
    kernel32.GetLogicalProcessorInformation(None, ctypes.byref(size))
    records = ctypes.create_string_buffer(size.value)
    call(kernel32.GetLogicalProcessorInformation, records, ctypes.byref(size))
    return list(_RELATION.iter_unpack(records.raw))
