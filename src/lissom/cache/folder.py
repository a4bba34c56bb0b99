"""The cache's folder: where it is, whether to trust it, and how files enter and leave."""

from __future__ import annotations

import contextlib
import errno
import logging
import os
import re
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO

from lissom import system
from lissom.errors import InputError

log = logging.getLogger("lissom")

DEFAULT_MEGABYTES = 10_000
# A file that nobody has written to for this long was left by a process that died.
ABANDONED_SECONDS = 3600
_TRIES_TO_PUBLISH = 16
# The user may name any folder, so nothing else in it is ever touched.
_OURS = re.compile(r"[0-9a-f]{32}[0-9a-f-]*\.(program|weights|source|locations|header|translation|partial)")


@dataclass(frozen=True)
class Folder:
    # Free of links, so that what was judged is what is opened.
    path: Path
    most_bytes: int
    # Whether other users may read what is written. A model is its owner's secret unless they say so.
    is_public: bool = False
    # Whether nothing may be added to it.
    is_read_only: bool = False

    def files(self, prefix: str = "") -> dict[str, os.stat_result]:
        """The status of each file by its name, the least recently used first."""
        found = {}
        for name in (name for name in self.names() if name.startswith(prefix)):
            with contextlib.suppress(OSError):
                found[name] = (self.path / name).lstat()
        return dict(sorted(found.items(), key=lambda item: item[1].st_mtime_ns))

    def names(self) -> list[str]:
        try:
            return [name for name in os.listdir(self.path) if _OURS.fullmatch(name)]
        except OSError:
            return []

    def open(self, name: str, is_use: bool = True) -> BinaryIO:
        descriptor = system.files.open_to_read(path := self.path / name)
        try:
            is_plain = stat.S_ISREG(os.fstat(descriptor).st_mode)
            if not is_plain or system.files.others_can_write(descriptor) or distrust(self.path):
                warn_once(f"ignoring {path}: it is not a plain file, or other users can write to it")
                raise PermissionError(errno.EPERM, "not trusted")
        except OSError:
            os.close(descriptor)
            raise
        if is_use:
            with contextlib.suppress(OSError):
                os.utime(path)
                if self.is_public:
                    system.files.make_public(path)
        return open(descriptor, "rb")

    def others_can_read(self, name: str) -> bool:
        try:
            return system.files.is_public(self.path / name)
        except OSError:
            return False

    @contextlib.contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """A file that appears whole or not at all, and never changes afterwards."""
        with self.draft() as file:
            yield file
            self.publish(file, name)

    @contextlib.contextmanager
    def draft(self) -> Iterator[BinaryIO]:
        """A new file, which is removed unless it is published."""
        if self.is_read_only:
            raise PermissionError(errno.EROFS, "this model must stay off the disk")
        self._create()
        path, file = self._unused_path(), None
        try:
            file = open(path, "x+b", opener=lambda *_: system.files.create(path))  # noqa: SIM115
            if self.is_public:
                system.files.make_public(path)
            yield file
        finally:
            self.remove(path.name)
            # Closing would try once more to write what a full disk has refused.
            with contextlib.suppress(OSError):
                if file:
                    file.close()

    def check_size(self, draft: BinaryIO) -> None:
        if draft.tell() > self.most_bytes:
            raise OSError(errno.EFBIG, "it would exceed LISSOM_CACHE_MB")

    def publish(self, draft: BinaryIO, name: str) -> None:
        self.check_size(draft)
        draft.flush()
        for tries_left in reversed(range(_TRIES_TO_PUBLISH)):
            try:
                os.replace(draft.name, self.path / name)
                break
            except PermissionError:
                if not tries_left:
                    raise
                # Windows does not replace a file that is open. Another process may take the name again at once.
                self.remove(name)
        self._evict(keep=name)

    def touch(self, name: str) -> None:
        with contextlib.suppress(OSError):
            self.open(name).close()

    def remove(self, name: str) -> None:
        """Free a name. Windows may only let a file in use be renamed, and it then goes later, as a leftover."""
        with contextlib.suppress(OSError):
            (self.path / name).rename(self._unused_path()).unlink()

    def _unused_path(self) -> Path:
        return self.path / f"{os.urandom(16).hex()}.partial"

    def _create(self) -> None:
        # With `parents=True` the umask would decide who can write to them.
        for folder in (*reversed(self.path.parents), self.path):
            if not folder.is_dir():
                with contextlib.suppress(FileExistsError):
                    system.files.create_folder(folder, self.is_public)
        if reason := distrust(self.path):
            raise PermissionError(errno.EPERM, reason)

    def _evict(self, keep: str) -> None:
        files = self.files()
        excess = sum(status.st_size for status in files.values()) - self.most_bytes
        for name, status in files.items():
            is_partial = name.endswith(".partial")
            if time.time() - status.st_mtime > ABANDONED_SECONDS if is_partial else excess > 0 and name != keep:
                self.remove(name)
                excess -= status.st_size


def find() -> Folder | str:
    """The user's cache, or why there is none."""
    if not (place := os.environ.get("LISSOM_CACHE_DIR") or _default_place()):
        return "there is no home folder, and LISSOM_CACHE_DIR is not set"
    megabytes = os.environ.get("LISSOM_CACHE_MB", "").strip() or str(DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise InputError(f"LISSOM_CACHE_MB must be a whole number of megabytes, not {megabytes!r}")
    path = Path(os.path.realpath(os.path.expanduser(place)))
    if reason := distrust(path):
        warn_once(complaint := f"ignoring the cache in {path}: {reason}")
        return complaint
    return Folder(path, int(megabytes) * 10**6)


def distrust(path: Path) -> str | None:
    """Why anyone but this user and the administrator could put code there."""
    for folder in (path, *path.parents):
        # What is missing or shut holds nothing to run. Whatever is opened later is judged again.
        with contextlib.suppress(OSError):
            if system.files.others_can_write(folder, may_add=folder != path):
                return f"other users can write to {folder}"
    return None


@cache
def warn_once(message: str) -> None:
    log.warning("%s", message)


def _default_place() -> str | None:
    from platformdirs import user_cache_dir

    try:
        place = user_cache_dir("lissom", appauthor=False)
    except (RuntimeError, KeyError):
        return None
    return place if os.path.isabs(place) else None
