"""Files that only their owner may change, by POSIX permissions. Everyone may read a public one."""

from __future__ import annotations

import os
import stat
import sys
from pathlib import Path

assert sys.platform != "win32"


def open_to_read(path: Path) -> int:
    """A descriptor, got without following a link or waiting on a pipe. The file can still be renamed."""
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)


def create(path: Path) -> int:
    """The descriptor of a new private file, for reading and writing. The file can still be renamed."""
    return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o400)


def create_folder(path: Path, is_public: bool) -> None:
    path.mkdir(0o755 if is_public else 0o700)
    if is_public:
        path.chmod(0o755)


def make_public(file: Path) -> None:
    file.chmod(0o444)


def is_public(file: Path) -> bool:
    return bool(file.lstat().st_mode & stat.S_IROTH)


def can_add_to(folder: Path) -> bool:
    return os.access(folder, os.W_OK)


def others_can_write(place: Path | int, may_add: bool = False) -> bool:
    """Whether anyone but this user and root can change a file or folder. With `may_add`, new names do not count."""
    status = os.fstat(place) if isinstance(place, int) else place.lstat()
    if status.st_uid not in (0, os.geteuid()):
        return True
    # The group's bits also bound whatever an access control list grants. In a sticky folder, such as /tmp, others
    # can add files but cannot replace ours.
    return bool(status.st_mode & 0o022) and not (may_add and status.st_mode & stat.S_ISVTX)
