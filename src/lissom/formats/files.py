"""A model's files, as the readers take them."""

from __future__ import annotations

import mmap
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO, NoReturn

import numpy as np

from lissom.errors import ModelError
from lissom.ir.dtypes import U8, Array
from lissom.ir.mapping import map_file

# A smaller tensor is copied: a process can have only so many mappings.
MAPPED_BYTES = 1 << 16


class Blob:
    """Bytes that never change: in memory, or in an open file that nobody writes to, which the blob then owns."""

    def __init__(self, content: bytes | BinaryIO) -> None:
        self._content = content
        if not isinstance(content, bytes):
            weakref.finalize(self, content.close)

    @property
    def size(self) -> int:
        return len(self._content) if isinstance(self._content, bytes) else os.fstat(self._content.fileno()).st_size

    def view(self) -> bytes | mmap.mmap:
        """All the bytes. A mapping is new each time, so that its pages leave this process when it is dropped."""
        if isinstance(self._content, bytes):
            return self._content
        return mmap.mmap(self._content.fileno(), 0, access=mmap.ACCESS_READ) if self.size else b""

    def array(self, offset: int, nbytes: int) -> Array:
        """Some of the bytes. A large part of a file is mapped by itself, so that freeing it releases its pages."""
        if isinstance(self._content, bytes):
            return np.frombuffer(self._content, U8, nbytes, offset)
        try:
            mapped = map_file(self._content.fileno(), nbytes, offset)
        except OSError as error:
            raise ModelError(f"cannot map {nbytes} bytes of the model: {error.strerror}") from None
        return mapped if nbytes >= MAPPED_BYTES else mapped.copy()


@dataclass(frozen=True)
class Files:
    # What to call the model in an error.
    name: str
    is_tflite: bool
    model: Blob
    # ONNX's external data at a location.
    beside: Callable[[str], Blob]


def nothing_beside(location: str) -> NoReturn:
    raise ModelError(f"the weights are in the separate file {location!r}, so load the model by its path")
