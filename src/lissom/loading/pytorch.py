"""Opening PyTorch's programs as ONNX. The cache keeps what a file turns into, so that a warm load needs no PyTorch."""

from __future__ import annotations

import contextlib
import sys
from importlib.util import find_spec
from typing import Any, BinaryIO

from lissom.cache import entries
from lissom.cache.folder import Folder
from lissom.cache.snapshots import Snapshot, digest_of
from lissom.errors import UnsupportedError

# An ONNX model, and its external data by location.
Translation = tuple[Snapshot, dict[str, Snapshot]]


def is_program(source: object) -> bool:
    return "torch.export" in sys.modules and isinstance(source, sys.modules["torch.export"].ExportedProgram)


def open_program(program: Any, name: str, folder: Folder | None) -> Translation:
    require_extra(name)
    return _translated(program, program._guards_code, name, folder)


def _translated(program: Any, guards: list[str], name: str, folder: Folder | None) -> Translation:
    from lissom.formats.pytorch.exporting import to_onnx

    model, beside = to_onnx(program, guards, name)
    return Snapshot.of_bytes(model, folder, least_bytes=0), {
        location: Snapshot.of_bytes(data, folder, least_bytes=0) for location, data in beside.items()
    }


def open_archive(file: BinaryIO, name: str, folder: Folder | None) -> Translation:
    digest = digest_of(file)
    # The number rises when the translation changes.
    entry = f"{digest}-3.translation"
    if folder:
        with contextlib.suppress(*entries.UNREADABLE), folder.open(entry) as record:
            model, beside = entries.read(record)
            return Snapshot.find(model, folder), {location: Snapshot.find(x, folder) for location, x in beside.items()}
    require_extra(name)
    from lissom.formats.pytorch.archive import read_program

    model, beside = _translated(*read_program(file, name), name, folder)
    # The file may have been overwritten meanwhile.
    if folder and digest_of(file) == digest:
        with contextlib.suppress(OSError), folder.writing(entry) as record:
            entries.write(record, {}, [model.digest, {location: x.digest for location, x in beside.items()}])
    return model, beside


def require_extra(name: str) -> None:
    if not (find_spec("torch") and find_spec("onnxscript")):
        raise UnsupportedError(f"reading {name} needs the torch extra: pip install torch onnxscript")
