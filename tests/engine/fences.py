"""Memory that ends at a page which may not be touched, so that a stray access is a segmentation fault."""

import ctypes
import enum
import mmap
import sys
from contextlib import contextmanager
from unittest import mock

import numpy as np

from lissom import system
from lissom.runtime import memory, program, workspaces

PROT_NONE, PAGE_NOACCESS = 0, 1
# A NaN in every float format, so that reading what nobody wrote spoils a result.
POISON = 0xFF
# Wide enough that a stray row, and not only a stray element, lands in it.
FENCE = 16 * mmap.PAGESIZE
MOST_BYTES = 1 << 30


def _forbid(address):
    span = ctypes.c_void_p(address), ctypes.c_size_t(FENCE)
    if sys.platform == "win32":
        assert ctypes.windll.kernel32.VirtualProtect(*span, PAGE_NOACCESS, ctypes.byref(ctypes.c_ulong()))
    else:
        assert system.c_library.mprotect(*span, PROT_NONE) == 0


class Fence(enum.Enum):
    """The end of a buffer that touches the forbidden pages."""

    BEFORE = enum.auto()
    AFTER = enum.auto()

    def empty(self, shape, dtype=np.uint8):
        nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if nbytes > MOST_BYTES:
            raise MemoryError(f"a test wants {nbytes} bytes")
        room = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        try:
            block = system.allocate(room + 2 * FENCE, huge_pages=False)
        except OSError:
            raise MemoryError(f"no room for {nbytes} bytes and their fences") from None
        pages = np.frombuffer(block, np.uint8)
        pages[FENCE : FENCE + room] = POISON
        for start in (0, FENCE + room):
            _forbid(pages.ctypes.data + start)
        return np.ndarray(shape, dtype, block, FENCE + (room - nbytes if self is Fence.AFTER else 0))

    def copy(self, array):
        fenced = self.empty(array.shape, array.dtype)
        fenced[...] = array
        return fenced

    def _output(self, shape, dtype):
        return np.empty(shape, dtype) if np.dtype(dtype).hasobject else self.empty(shape, dtype)

    @contextmanager
    def around_runtime(self):
        """Fence the arenas and outputs that programs allocate."""
        with (
            mock.patch.object(workspaces, "memory", _Amended(memory, allocate=self.empty)),
            mock.patch.object(program, "empty", self._output),
        ):
            yield


class _Amended:
    """A module with some names replaced, for the eyes of one importer only."""

    def __init__(self, module, **replacements):
        self.__dict__.update(vars(module), **replacements)
