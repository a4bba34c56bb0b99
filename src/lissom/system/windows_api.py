"""Calling Windows. Words are passed whole, since ctypes would cut an address or a handle down to an int."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any

assert sys.platform == "win32"

kernel32, advapi32 = (ctypes.WinDLL(name, use_last_error=True) for name in ("kernel32", "advapi32"))
THIS_PROCESS = -1


def call(function: Callable[..., int], *arguments: Any) -> int:
    """The result of a function that fails by returning 0 or -1."""
    result = function(*(ctypes.c_ssize_t(x) if isinstance(x, int) else x for x in arguments))
    if result in (0, -1):
        raise ctypes.WinError(ctypes.get_last_error())
    return result


for _function in kernel32.CreateFileW, kernel32.CreateFileMappingW, kernel32.MapViewOfFile:
    _function.restype = ctypes.c_ssize_t
