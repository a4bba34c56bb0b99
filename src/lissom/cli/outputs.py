"""A model's outputs as plain tensors, and the files that commands write."""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from lissom.cli import terminal
from lissom.errors import InputError
from lissom.ir import dtypes
from lissom.ir.dtypes import F32, I8, Array
from lissom.loading.source import data_locations, local_path, open_once

# A zip file counts a name's bytes in 16 bits.
LONGEST_MEMBER_NAME = 0xFFFF - len(".npy")


def plain(array: Array) -> Array:
    """The same values in a dtype that NumPy has of its own."""
    if array.dtype.type.__module__ == "ml_dtypes":
        return array.astype(F32 if dtypes.is_float(array.dtype) else I8)
    return array


def check_target(target: Path, suffixes: tuple[str, ...], model: str, others: Iterable[str | None]) -> None:
    """Refuse a target that cannot be written, before any long work is done."""
    if target.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {target}: its name must end in {' or '.join(suffixes)}")
    if not os.path.isdir(target.parent):
        raise InputError(f"cannot write {target}: there is no folder {target.parent}")
    spare_inputs([target], model, others)


def model_files(target: Path) -> list[Path]:
    """The files that writing a model may replace. Large weights go beside the file that a link leads to."""
    weights = Path(os.path.realpath(target)).with_name(f"{target.name}.data")
    return [target, weights] if target.suffix.lower() == ".onnx" else [target]


def spare_inputs(written: Iterable[Path], model: str, others: Iterable[str | None] = ()) -> None:
    """Refuse to write a file that the command reads, whatever its name: the model, its external data or another."""
    if present := list(filter(os.path.exists, written)):
        for given in filter(os.path.exists, _files_read(model, others)):
            if clash := next((path for path in present if path.samefile(given)), None):
                raise InputError(f"{clash} is an input, which is never overwritten; choose another name")


def _files_read(model: str, others: Iterable[str | None]) -> Iterator[Path]:
    yield from (Path(model), path := local_path(model))
    for other in map(Path, filter(None, others)):
        # A folder holds calibration samples, or a test data set.
        yield from [*other.glob("*.npz"), *other.glob("input_*.pb")] if other.is_dir() else [other]
    if path.is_file():
        for location in data_locations(open_once(path)):
            yield from (folder / location for folder in (path.parent, path.resolve().parent))


def write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    """As numpy.savez, which takes names as keyword arguments and so trips over an output called "file"."""
    # The package holds both writers, which take long to import.
    from lissom.conversion.files import staged

    with staged(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            if len((key := _member_name(name)).encode()) > LONGEST_MEMBER_NAME:
                raise InputError(f"cannot write {path}: the name {terminal.first_of([name])!r} is too long for it")
            if key != name:
                terminal.notice(f"Output {name!r} is saved as {key!r}.")
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _storable(name, array), allow_pickle=False)


def _storable(name: str, array: Array) -> Array:
    if not array.dtype.hasobject:
        return plain(array)
    if (strings := array.astype(str)).tolist() != array.tolist():
        terminal.notice(f"Output {name!r} is saved without the NULs that end its strings, which .npy cannot hold.")
    return strings


def _member_name(name: str) -> str:
    """The name escaped as in a URL, so that unzipping neither leaves the folder nor steers a terminal."""

    def escaped(text: str) -> str:
        return "".join(f"%{byte:02X}" for byte in text.encode(errors="surrogatepass"))

    shown = "".join(c if c.isprintable() and c not in "%\\" else escaped(c) for c in name)
    # A root, a drive, or a step up.
    return re.sub(r"^/|(?<=^[A-Za-z]):|(?<![^/])\.\.(?=/)", lambda found: escaped(found[0]), shown)
