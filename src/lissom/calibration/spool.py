"""Sequences that live in a temporary file, so that memory does not grow with them."""

from __future__ import annotations

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Generic, TypeVar

from lissom.errors import LissomError

Item = TypeVar("Item")


class Spool(Generic[Item]):
    """A list on disk, in an unnamed file that is deleted with the spool."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._count = self._end = 0
        weakref.finalize(self, _discard, self._file)
        for item in items:
            self.append(item)

    def append(self, item: Item) -> None:
        try:
            self._file.seek(self._end)
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            remedy = "use fewer samples, or point TMPDIR at a larger disk"
            raise LissomError(f"cannot write to {tempfile.gettempdir()}: {error.strerror}; {remedy}") from None
        self._count, self._end = self._count + 1, self._file.tell()

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Item]:
        position = 0
        for _ in range(self._count):
            self._file.seek(position)
            item = pickle.load(self._file)
            position = self._file.tell()
            yield item


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):
        file.close()
