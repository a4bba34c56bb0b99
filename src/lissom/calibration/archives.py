"""Reading the arrays of an .npz file a piece at a time."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from lissom.errors import InputError
from lissom.ir.dtypes import Array

# What zipfile and NumPy raise for a damaged or encrypted file.
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, SyntaxError, TokenError, RuntimeError, MemoryError)


class Member:
    """An array that has not been read yet."""

    def __init__(self, file: IO[bytes]) -> None:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        self.shape, self._is_fortran, self._dtype = read_header(file)
        self._file = file
        if self._dtype.hasobject:
            raise ValueError("it holds Python objects")

    def whole(self) -> Array:
        return self._read(self.shape[::-1]).T if self._is_fortran else self._read(self.shape)

    def pieces(self, count: int) -> Iterator[Array]:
        """Equal parts of the first axis."""
        if self._is_fortran:
            return iter(np.split(self.whole(), count))
        return (self._read((self.shape[0] // count, *self.shape[1:])) for _ in range(count))

    def _read(self, shape: tuple[int, ...]) -> Array:
        return np.frombuffer(self._file.read(math.prod(shape) * self._dtype.itemsize), self._dtype).reshape(shape)


@contextmanager
def members(path: Path) -> Iterator[dict[str, Member]]:
    try:
        with zipfile.ZipFile(path) as archive, ExitStack() as files:
            names = archive.namelist()
            yield {name.removesuffix(".npy"): Member(files.enter_context(archive.open(name))) for name in names}
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror or error}") from None
    except DAMAGE as error:
        raise InputError(f"not an .npz file of numbers ({error})") from None
