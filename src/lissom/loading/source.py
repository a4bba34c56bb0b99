"""What a model keeps of its source, to read it again. A user may change a file, a buffer or a graph meanwhile."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from lissom.cache import entries
from lissom.cache.folder import Folder
from lissom.cache.snapshots import Snapshot, is_in_memory
from lissom.formats import hub
from lissom.formats.files import Files
from lissom.formats.request import Request
from lissom.formats.sniff import HEAD_BYTES, contents, data_file, sniff
from lissom.ir.dtypes import U8
from lissom.runtime import interrupts

NAMELESS = "the model"


@dataclass(frozen=True)
class FileSource:
    name: str
    is_tflite: bool
    model: Snapshot
    # ONNX's external data, by location.
    beside: dict[str, Snapshot]

    @property
    def digest(self) -> str:
        parts = [self.model.digest, *(self.beside[location].digest for location in sorted(self.beside))]
        return xxh3_128_hexdigest(" ".join(parts).encode())

    def readable(self) -> Files:
        beside = {location: np.frombuffer(copy.view(), U8) for location, copy in self.beside.items()}
        return Files(self.name, self.is_tflite, lambda: bytes(self.model.view()), beside)

    def portable(self) -> Callable[[Folder | None], Source]:
        """Something to pickle, which gives this source again wherever it is called."""
        beside = {location: bytes(copy.view()) for location, copy in self.beside.items()}
        return partial(_from_bytes, self.name, bytes(self.model.view()), beside)


@dataclass(frozen=True)
class GraphSource:
    """A graph has no bytes to be known by, so it is never cached."""

    graph: Any
    name = NAMELESS

    def readable(self) -> Any:
        return self.graph

    def portable(self) -> Callable[[Folder | None], Source]:
        from lissom.loading.graphs import flattened

        return partial(_from_flattened, flattened(self.graph))


Source = FileSource | GraphSource


def is_on_disk(source: Any) -> bool:
    """Whether a model is given as a file. One from memory may have been decrypted."""
    return hub.is_address(source) or (isinstance(source, str | os.PathLike) and not is_in_memory(Path(source)))


def open_source(source: Any, request: Request, folder: Folder | None) -> Source:
    if hub.is_address(source):
        download = hub.Download(source)
        return _from_file(source, download.path, download.beside, folder)
    if isinstance(source, str | os.PathLike):
        path = Path(source).absolute()
        return _from_file(str(path), path, partial(data_file, path), folder)
    if "onnx" in sys.modules and isinstance(source, sys.modules["onnx"].ModelProto):
        # Protobuf cannot write more than 2 GB, and says so differently from release to release.
        try:
            source = source.SerializeToString(deterministic=True) or source
        except Exception:
            source = deepcopy(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_bytes(NAMELESS, bytes(source), {}, folder)
    from lissom.loading.graphs import retained

    return GraphSource(retained(source, request))


def _from_file(name: str, path: Path, find: Callable[[str], Path], folder: Folder | None) -> Source:
    is_tflite = sniff(contents(path, HEAD_BYTES), name) == "tflite"
    model = Snapshot.of_file(path, folder)
    locations = [] if is_tflite else _locations(model, folder)
    return FileSource(name, is_tflite, model, {place: Snapshot.of_file(find(place), folder) for place in locations})


def _from_bytes(name: str, model: bytes, beside: dict[str, bytes], folder: Folder | None) -> Source:
    is_tflite = sniff(model[:HEAD_BYTES], name) == "tflite"
    copies = {location: Snapshot.of_bytes(data, folder) for location, data in beside.items()}
    return FileSource(name, is_tflite, Snapshot.of_bytes(model, folder), copies)


def _from_flattened(data: bytes, folder: Folder | None) -> Source:
    from lissom.loading.graphs import unflattened

    return GraphSource(unflattened(data))


def onnx_header(model: Snapshot, folder: Folder | None) -> dict[str, Any]:
    def find() -> dict[str, Any]:
        from lissom.formats.onnx.read.header import header

        return header(bytes(model.view()))

    return dict(_remembered(f"{model.digest}.header", folder, find))


def _locations(model: Snapshot, folder: Folder | None) -> list[str]:
    def find() -> list[str]:
        with interrupts.between_imports():
            from lissom.formats.onnx.read.external import locations

        return locations(bytes(model.view()))

    return list(_remembered(f"{model.digest}.locations", folder, find))


def _remembered(name: str, folder: Folder | None, find: Callable[[], Any]) -> Any:
    """Something that takes the parser to find, which a warm load is spared."""
    if folder:
        with contextlib.suppress(OSError, ValueError), folder.open(name) as file:
            return entries.read(file)
    found = find()
    if folder:
        with contextlib.suppress(OSError), folder.writing(name) as file:
            entries.write(file, {}, found)
    return found
