"""Writing a model's files atomically."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lissom.errors import InputError


@contextmanager
def staged(target: Path, is_rehearsal: bool = False) -> Iterator[Path]:
    """A path to write the model to. If the block succeeds, it and the files beside it move to the target's folder."""
    try:
        # A link stays a link.
        final = Path(os.path.realpath(target))
        if final.exists() and not final.is_file():
            raise InputError(f"cannot write {target}: it is not a file")
        with tempfile.TemporaryDirectory(prefix=".lissom-", dir=final.parent, ignore_cleanup_errors=True) as scratch:
            draft = Path(scratch, "new", target.name)
            draft.parent.mkdir()
            yield draft
            companions = [path for path in draft.parent.iterdir() if path != draft]
            for place in (final.with_name(path.name) for path in companions):
                # A model that was renamed still finds its weights under the old name.
                if place.exists() and not final.exists():
                    raise InputError(f"cannot write {target}: {place} is in the way, and may be another model's")
            if not is_rehearsal:
                _publish(draft, companions, final, Path(scratch))
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror or error}") from None


def _publish(draft: Path, companions: list[Path], final: Path, attic: Path) -> None:
    """Move the files into place, the model last, so that it never lacks its weights. Roll back on failure."""
    for path in (*companions, draft):
        with path.open("rb+") as file:
            os.fsync(file.fileno())
        if final.exists():
            shutil.copymode(final, path)
    moves = []
    for path in companions:
        if (place := final.with_name(path.name)).is_file():
            moves.append((place, attic / path.name))
        moves.append((path, place))
    done: list[tuple[Path, Path]] = []
    try:
        for source, destination in moves:
            os.replace(source, destination)
            done.append((source, destination))
        os.replace(draft, final)
    except BaseException:
        for source, destination in reversed(done) if draft.exists() else ():
            os.replace(destination, source)
        raise
