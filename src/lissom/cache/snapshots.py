"""Files as they were at one moment, known by their content.

Holding a file open does not stop others from overwriting it, and holding a large one in memory would double a model's
footprint. So the cache keeps a copy, which stays readable while it is open, even once the cache is cleared.
"""

from __future__ import annotations

import contextlib
import io
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, BinaryIO

from xxhash import xxh3_128, xxh3_128_hexdigest

from lissom.cache.entries import chunks
from lissom.cache.folder import Folder
from lissom.errors import ModelError
from lissom.formats.files import Blob

# A smaller file is simply kept in memory.
LARGE_BYTES = 4 << 20
# The thread that copies waits for the GIL after each step, so its steps are long.
_STEP_BYTES = 8 << 20


class Snapshot:
    def __init__(
        self, digest: str, content: bytes | BinaryIO, found_in: Folder | None = None, origin: Path | None = None
    ) -> None:
        self.digest, self._blob = digest, Blob(content)
        # A copy that was found in the cache may be damaged. It is checked when read, which a warm load never does.
        self._found_in, self._origin = found_in, origin

    @classmethod
    def of_bytes(cls, data: bytes, folder: Folder | None, least_bytes: int = LARGE_BYTES) -> Snapshot:
        digest = xxh3_128_hexdigest(data)
        if folder and len(data) >= least_bytes:
            with contextlib.suppress(OSError):
                return cls._kept(folder, digest, len(data), io.BytesIO(data), None)
        return cls(digest, data)

    @classmethod
    def find(cls, digest: str, folder: Folder) -> Snapshot:
        """The cache's snapshot with this digest. Raises an `OSError` if it has none."""
        with folder.open(f"{digest}.source") as file:
            return cls(digest, _again(file), folder)

    @classmethod
    def of_file(cls, path: Path, folder: Folder | None, meanwhile: Callable[[], None] | None = None) -> Snapshot:
        """A snapshot in the cache if possible, else in an unnamed temporary file, and else in memory.

        If the file has to be copied, `meanwhile` may be called during that.
        """
        try:
            with path.open("rb") as file:
                if (size := os.fstat(file.fileno()).st_size) >= LARGE_BYTES:
                    if folder:
                        with contextlib.suppress(OSError):
                            return cls._kept(folder, digest_of(file), size, file, path, meanwhile)
                    if not is_in_memory(path):
                        with contextlib.suppress(OSError):
                            return cls._temporary(file, None if folder else meanwhile)
                    file.seek(0)
                return cls.of_bytes(file.read(), None)
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from None

    def blob(self) -> Blob:
        """The content, checked against the digest if it was found in the cache."""
        blob = self._blob
        steps = (blob.array(at, min(_STEP_BYTES, blob.size - at)).data for at in range(0, blob.size, _STEP_BYTES))
        if not self._found_in or _digest(steps) == self.digest:
            return blob
        self._found_in.remove(f"{self.digest}.source")
        if (
            self._origin
            and self._origin.is_file()
            and (anew := Snapshot.of_file(self._origin, None)).digest == self.digest
        ):
            return anew.blob()
        raise ModelError("the cache's copy of the model is damaged, and the original is gone; load the model again")

    @classmethod
    def _kept(
        cls,
        folder: Folder,
        digest: str,
        size: int,
        original: BinaryIO,
        origin: Path | None,
        meanwhile: Callable[[], None] | None = None,
    ) -> Snapshot:
        name = f"{digest}.source"
        with contextlib.suppress(OSError), folder.open(name) as file:
            if os.fstat(file.fileno()).st_size == size:
                copy = cls(digest, _again(file), folder, origin)
                # Bytes have no file to fall back on, so they are checked while they are still at hand.
                with contextlib.suppress(ModelError):
                    if origin or copy.blob():
                        return copy
        if size > folder.most_bytes:
            raise OSError("too large")
        with folder.writing(name) as file:
            if _copy(original, file, meanwhile) != digest:
                raise OSError("the file is being overwritten")
            return cls(digest, _again(file))

    @classmethod
    def _temporary(cls, original: BinaryIO, meanwhile: Callable[[], None] | None) -> Snapshot:
        import tempfile

        with tempfile.TemporaryFile() as file:
            return cls(_copy(original, file, meanwhile), _again(file))


def is_in_memory(path: Path) -> bool:
    """Whether the path leads to a file that is in no folder, as /proc/self/fd/N does to one from `memfd_create`."""
    return os.path.exists(path) and path.stat().st_nlink == 0


def digest_of(file: BinaryIO) -> str:
    return _digest(chunks(file))


def _again(file: IO[bytes]) -> BinaryIO:
    return open(os.dup(file.fileno()), "rb", buffering=0)


def _copy(original: BinaryIO, file: IO[bytes], meanwhile: Callable[[], None] | None) -> str:
    """Copy a file, on another thread if there is work for `meanwhile`, and give the digest of the bytes copied.

    No timestamp can vouch for them, since a write through a mapping need not change it.
    """
    outcome: list[str | BaseException] = []
    abandoned = threading.Event()

    def steps() -> Iterator[memoryview]:
        buffer = memoryview(bytearray(_STEP_BYTES))
        original.seek(0)
        while not abandoned.is_set() and (count := original.readinto(buffer)):  # type: ignore[attr-defined]
            file.write(buffer[:count])
            yield buffer[:count]
        file.flush()

    def work() -> None:
        try:
            outcome.append(_digest(steps()))
        except BaseException as error:
            outcome.append(error)

    if meanwhile is None or not _started(thread := threading.Thread(target=work, name="lissom-snapshot")):
        return _digest(steps())
    try:
        meanwhile()
        thread.join()
    finally:
        # After Ctrl-C, the files must not be closed under the thread.
        abandoned.set()
        thread.join()
    if isinstance(result := outcome.pop(), BaseException):
        raise result
    return result


def _started(thread: threading.Thread) -> bool:
    try:
        thread.start()
    except RuntimeError:
        return False
    return True


def _digest(steps: Iterable[memoryview]) -> str:
    digest = xxh3_128()
    for step in steps:
        digest.update(step)
    return digest.hexdigest()
