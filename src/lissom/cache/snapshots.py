"""Files as they were at one moment, known by their content.

Holding a file open does not stop others from overwriting it, and holding a large one in memory would double a model's
footprint. So the cache keeps a copy, which stays readable while it is open, even once the cache is cleared.
"""

from __future__ import annotations

import contextlib
import io
import mmap
import os
import weakref
from pathlib import Path
from typing import BinaryIO

from xxhash import xxh3_128, xxh3_128_hexdigest

from lissom.cache.entries import chunks
from lissom.cache.folder import Folder
from lissom.errors import ModelError

# A smaller file is simply kept in memory.
LARGE_BYTES = 4 << 20


class Snapshot:
    def __init__(
        self, digest: str, content: bytes | BinaryIO, found_in: Folder | None = None, origin: Path | None = None
    ) -> None:
        self.digest, self._content = digest, content
        # A copy that was found in the cache may be damaged. It is checked when read, which a warm load never does.
        self._found_in, self._origin = found_in, origin
        if not isinstance(content, bytes):
            weakref.finalize(self, content.close)

    @classmethod
    def of_bytes(cls, data: bytes, folder: Folder | None) -> Snapshot:
        digest = xxh3_128_hexdigest(data)
        if folder and len(data) >= LARGE_BYTES:
            with contextlib.suppress(OSError):
                return cls._kept(folder, digest, len(data), io.BytesIO(data), None)
        return cls(digest, data)

    @classmethod
    def of_file(cls, path: Path, folder: Folder | None) -> Snapshot:
        """In the cache if possible, else in a temporary file without a name, and else in memory."""
        try:
            with path.open("rb") as file:
                if (size := os.fstat(file.fileno()).st_size) >= LARGE_BYTES:
                    if folder:
                        with contextlib.suppress(OSError):
                            return cls._kept(folder, _copy(file, None), size, file, path)
                    if not is_in_memory(path):
                        with contextlib.suppress(OSError):
                            return cls._temporary(file)
                    file.seek(0)
                return cls.of_bytes(file.read(), None)
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from None

    def view(self) -> bytes | mmap.mmap:
        """The content. A mapping is new each time, so that its pages leave this process when it is dropped."""
        if isinstance(self._content, bytes):
            return self._content
        descriptor = self._content.fileno()
        view = mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) if os.fstat(descriptor).st_size else b""
        if not self._found_in or xxh3_128_hexdigest(view) == self.digest:
            return view
        self._found_in.remove(f"{self.digest}.source")
        if (
            self._origin
            and self._origin.is_file()
            and (anew := Snapshot.of_file(self._origin, None)).digest == self.digest
        ):
            return anew.view()
        raise ModelError("the cache's copy of the model is damaged, and the original is gone; load the model again")

    @classmethod
    def _kept(cls, folder: Folder, digest: str, size: int, original: BinaryIO, origin: Path | None) -> Snapshot:
        name = f"{digest}.source"
        with contextlib.suppress(OSError), folder.open(name) as file:
            if os.fstat(file.fileno()).st_size == size:
                copy = cls(digest, _again(file), folder, origin)
                # Bytes have no file to fall back on, so they are checked while they are still at hand.
                with contextlib.suppress(ModelError):
                    if origin or copy.view():
                        return copy
        if size > folder.most_bytes:
            raise OSError("too large")
        with folder.writing(name) as file:
            if _copy(original, file) != digest:
                raise OSError("the file is being overwritten")
            return cls(digest, _again(file))

    @classmethod
    def _temporary(cls, original: BinaryIO) -> Snapshot:
        import tempfile

        with tempfile.TemporaryFile() as file:
            return cls(_copy(original, file), _again(file))


def is_in_memory(path: Path) -> bool:
    """Whether the path leads to a file that is in no folder, as /proc/self/fd/N does to one from `memfd_create`."""
    return os.path.exists(path) and path.stat().st_nlink == 0


def _again(file: BinaryIO) -> BinaryIO:
    return open(os.dup(file.fileno()), "rb", buffering=0)


def _copy(original: BinaryIO, file: BinaryIO | None) -> str:
    """Give the digest of the very bytes that were copied. No timestamp can stand for it: a mapping writes unseen."""
    digest = xxh3_128()
    for chunk in chunks(original):
        digest.update(chunk)
        if file:
            file.write(chunk)
    if file:
        file.flush()
    return digest.hexdigest()
