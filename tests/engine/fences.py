"""Memory that ends at a page which may not be touched, so that a stray access is a segmentation fault."""

import ctypes
import enum
import mmap
from contextlib import contextmanager
from unittest import mock

import numpy as np

from lissom.runtime import memory, program, workspaces

PROT_NONE = 0
# A NaN in every float format, so that reading what nobody wrote spoils a result.
POISON = 0xFF
# Wide enough that a stray row, and not only a stray element, lands in it.
FENCE = 16 * mmap.PAGESIZE
MOST_BYTES = 1 << 30

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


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
            block = mmap.mmap(-1, room + 2 * FENCE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        except OSError:
            raise MemoryError(f"no room for {nbytes} bytes and their fences") from None
        pages = np.frombuffer(block, np.uint8)
        pages[FENCE : FENCE + room] = POISON
        for start in (0, FENCE + room):
            assert _mprotect(pages.ctypes.data + start, FENCE, PROT_NONE) == 0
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
