"""Finding the samples in a folder, among whatever else it holds."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from lissom.calibration.archives import members
from lissom.errors import InputError

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pnm")


def sample_files(folder: Path, inputs: Collection[str]) -> tuple[list[Path], list[Path]]:
    """The folder's .npz files or else its pictures, by name. Arrays for the model win, if it has both."""
    archives = [path for path in _visible(folder) if path.suffix.lower() == ".npz"]
    if any(_feeds_any(path, inputs) for path in archives):
        return archives, []
    if pictures := list(_pictures(folder, set())):
        return [], pictures
    if not archives:
        raise InputError(
            f"calibration folder {folder} holds no .npz file and no picture ({' '.join(PICTURE_SUFFIXES)})"
        )
    return archives, []


def _feeds_any(path: Path, inputs: Collection[str]) -> bool:
    """Whether a file has an array for any input. A damaged one might have, and is refused when it is read."""
    try:
        with members(path) as arrays:
            return not arrays.keys().isdisjoint(inputs)
    except InputError:
        return True


def _pictures(folder: Path, seen: set[str]) -> Iterator[Path]:
    """The pictures in a folder and those below it, which data sets often have for their classes."""
    seen.add(os.path.realpath(folder))
    for path in _visible(folder):
        if not path.is_dir():
            yield from [path] * (path.suffix.lower() in PICTURE_SUFFIXES)
        elif os.path.realpath(path) not in seen:
            yield from _pictures(path, seen)


def _visible(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"cannot read calibration folder {folder}: {error.strerror or error}") from None
