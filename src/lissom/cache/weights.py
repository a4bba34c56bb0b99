"""The weight store: the packs of one model, which all of its programs share, in memory and on disk.

A pack's file holds its tensors, a JSON index of them, and the index's length. A tensor is checked against its digest
before its first use, so the file needs no checksum of its own.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import BinaryIO
from weakref import WeakValueDictionary

from xxhash import xxh3_128, xxh3_128_hexdigest

from lissom.cache.entries import UNREADABLE, DamagedError
from lissom.cache.folder import Folder
from lissom.ir.dtypes import Array
from lissom.ir.mapping import HUGE_PAGE, map_file, release
from lissom.runtime.weights import Pack, PackWriter, Weight

SUFFIX = ".weights"
# A smaller pack is not worth a file, and goes into its program's entry.
SMALL_BYTES = 1 << 16
_LENGTH_BYTES = 8

# For each digest, a file's name, and the tensor's offset and size in it.
Index = dict[str, tuple[str, int, int]]


class UnwritableError(Exception):
    """The cache cannot take the rest of a pack that a compilation has begun to write."""


class WeightStore:
    """Finds and checks a model's packed tensors. A pack is freed with the last program that uses it."""

    def __init__(self, folder: Folder | None, model_digest: str) -> None:
        self._folder, self._prefix = folder, f"{model_digest}-"
        # Set once a pack could not be written. Later ones then stay in memory.
        self.is_full = False
        self._mapped: WeakValueDictionary[str, Pack] = WeakValueDictionary()
        # The tensors in use, all of which have been checked.
        self._in_use: WeakValueDictionary[str, Weight] = WeakValueDictionary()

    def pack(self, name: str) -> Pack:
        """Map a pack's file."""
        assert self._folder
        if pack := self._mapped.get(name):
            return pack
        with self._folder.open(name) as file:
            return self._mapped.setdefault(name, _mapped(file, name))

    def adopt(self, weights: Iterable[Weight]) -> None:
        """Check the tensors that a cached program names. A pack that fails is removed."""
        for weight in weights:
            known, name = self._in_use.get(weight.digest), weight.pack.file
            if not name or (known and (known.pack, known.offset) == (weight.pack, weight.offset)):
                continue
            if _digest(weight.data) != weight.digest:
                assert self._folder
                self._folder.remove(name)
                self._mapped.pop(name, None)
                raise DamagedError("its weights have changed")
            self._in_use[weight.digest] = weight

    @contextlib.contextmanager
    def writer(self, may_store: bool) -> Iterator[PackWriter]:
        """A writer for one compilation's new tensors. Unless it `may_store` them, they stay in memory."""
        files, folder = self._files(), self._folder
        may_store = may_store and folder is not None and not folder.is_read_only
        writer = PackWriter(find := partial(self._find, self._index(files), files if may_store else None))
        with contextlib.ExitStack() as stack:
            if folder and may_store and not self.is_full:
                with contextlib.suppress(OSError):
                    writer = _FileWriter(find, folder, stack.enter_context(folder.draft()), self._prefix)
            yield writer
        self._in_use.update(writer.added)
        if writer.pack.file:
            self._mapped[writer.pack.file] = writer.pack

    def _find(self, index: Index, files: list[str] | None, digest: str) -> Weight | None:
        """The tensor, if the model has it. A stored program keeps to `files`: other packs may hold a call's data."""
        if (weight := self._in_use.get(digest)) and (files is None or weight.pack.file in files):
            return weight
        with contextlib.suppress(*UNREADABLE):
            name, offset, nbytes = index[digest]
            self.adopt([weight := Weight(digest, self.pack(name), offset, nbytes)])
            return weight
        return None

    def _files(self) -> list[str]:
        """The model's packs. A public entry uses no private one, which may hold what another load fixed."""
        if not self._folder:
            return []
        packs = [name for name in self._folder.files(self._prefix) if name.endswith(SUFFIX)]
        return list(filter(self._folder.others_can_read, packs)) if self._folder.is_public else packs

    def _index(self, files: list[str]) -> Index:
        index: Index = {}
        for name in files:
            assert self._folder
            with contextlib.suppress(*UNREADABLE), self._folder.open(name, is_use=False) as file:
                end = file.seek(-_LENGTH_BYTES, os.SEEK_END)
                file.seek(end - (length := min(int.from_bytes(file.read()), end)))
                index |= {digest: (name, int(at), int(size)) for digest, at, size in json.loads(file.read(length))}
        return index


class _FileWriter(PackWriter):
    """Writes the pack to the cache as it grows, and maps it at the end."""

    def __init__(self, find: Callable[[str], Weight | None], folder: Folder, draft: BinaryIO, prefix: str) -> None:
        super().__init__(find)
        self._folder, self._file, self._prefix = folder, draft, prefix

    def seal(self) -> None:
        if self.size < SMALL_BYTES:
            super().seal()
            return
        index = json.dumps([(x.digest, x.offset, x.nbytes) for x in self.added.values()]).encode()
        self.pack.file = f"{self._prefix}{xxh3_128_hexdigest(index)}{SUFFIX}"
        with _as_unwritable():
            self._file.write(self._block[: self.size % HUGE_PAGE].data)
            self._file.write(index + len(index).to_bytes(_LENGTH_BYTES))
            self._folder.publish(self._file, self.pack.file)
            self.pack.data = _mapped(self._file, self.pack.file).data

    def _put_block(self, block: Array) -> None:
        with _as_unwritable():
            self._folder.check_size(self._file)
            self._file.write(block.data)

    def _keep_blocks(self, count: int) -> None:
        with _as_unwritable():
            self._file.truncate(self._file.seek(count * HUGE_PAGE))


@contextlib.contextmanager
def _as_unwritable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnwritableError(error) from None


def _mapped(file: BinaryIO, name: str) -> Pack:
    return Pack(map_file(file.fileno(), os.fstat(file.fileno()).st_size), name)


def _digest(data: Array) -> str:
    """A mapped tensor's digest. A large one's pages are released: it may be a table of which few rows are read."""
    checksum = xxh3_128()
    for start in range(0, len(data), 4 * HUGE_PAGE):
        checksum.update((part := data[start : start + 4 * HUGE_PAGE]).data)
        if len(data) > 4 * HUGE_PAGE:
            release(part)
    return checksum.hexdigest()
