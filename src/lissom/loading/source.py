"""Opening a model's source: finding its files, telling their format, and keeping a snapshot to read again."""

from __future__ import annotations

import atexit
import contextlib
import io
import os
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from xxhash import xxh3_128_hexdigest

from lissom.cache import entries
from lissom.cache.folder import Folder
from lissom.cache.folder import find as find_folder
from lissom.cache.snapshots import Snapshot, is_in_memory
from lissom.errors import InputError
from lissom.formats import hub
from lissom.formats.files import Blob, Files, nothing_beside
from lissom.formats.onnx.wire import without_weights
from lissom.formats.request import Request
from lissom.formats.sniff import HEAD_BYTES, contents, data_file, sniff
from lissom.loading import pytorch

if TYPE_CHECKING:
    from lissom.graph import Graph

# An open source. It may also be an `onnx.ModelProto`, which this layer cannot name.
Readable: TypeAlias = "Files | Graph"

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
        beside = cache(lambda location: (self.beside.get(location) or nothing_beside(location)).blob())
        return Files(self.name, self.is_tflite, self.model.blob(), beside)

    def portable(self) -> Callable[[Folder | None], Source]:
        """A picklable function that opens this source again, in any process."""
        beside = {location: bytes(copy.blob().view()) for location, copy in self.beside.items()}
        return partial(_from_bytes, self.name, bytes(self.model.blob().view()), beside)


@dataclass(frozen=True)
class GraphSource:
    """A private copy of a graph, or of a proto too large to serialise. It has no digest, so it is never cached."""

    graph: Any
    name = NAMELESS

    def readable(self) -> Any:
        return self.graph

    def portable(self) -> Callable[[Folder | None], Source]:
        from lissom.loading.pickling import dumps

        return partial(_from_pickle, dumps(self.graph))


Source = FileSource | GraphSource


@dataclass(frozen=True)
class Scattered:
    """An ONNX model whose external data is not beside it, but among `files` by location, or else in a folder."""

    model: Path | bytes
    folder: Path | None
    files: Mapping[str, bytes]


def is_on_disk(source: Any) -> bool:
    """Whether a model is given as a file. One from memory may have been decrypted."""
    if isinstance(source, Scattered):
        return is_on_disk(source.model) and not source.files
    return hub.is_address(source) or (isinstance(source, str | os.PathLike) and not is_in_memory(Path(source)))


def open_source(source: Any, request: Request, folder: Folder | None) -> Source:
    """A snapshot of a source. A model reads it again to specialise, and the user may have changed the original."""
    if isinstance(source, Scattered):
        return _gathered(source, folder)
    if isinstance(source, str | os.PathLike):
        name, kind, path, find = _locate(source if hub.is_address(source) else Path(source).absolute())
        if kind == "pt2":
            return _from_archive(name, path, folder)
        is_tflite = kind == "tflite"
        snapshot = partial(Snapshot.of_file, folder=folder, meanwhile=partial(import_compiler, is_tflite))
        opened = FileSource(name, is_tflite, snapshot(path), {})
        if not is_tflite:
            for location in _locations(opened, folder):
                opened.beside[location] = snapshot(find(location))
        return opened
    if pytorch.is_program(source):
        return FileSource(NAMELESS, False, *pytorch.open_program(source, NAMELESS, folder))
    if _is_proto(source):
        # Protobuf cannot write more than 2 GB, and says so differently from release to release.
        try:
            source = source.SerializeToString(deterministic=True) or source
        except Exception:
            source = deepcopy(source)
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_bytes(NAMELESS, bytes(source), {}, folder)
    if (graph := open_once(source)) is source:
        return GraphSource(source)
    from lissom.loading.restrict import restricted

    # The user may go on building this graph.
    return GraphSource(restricted(graph, Request(outputs=request.outputs, general=True)))


def open_once(source: Any) -> Any:
    """A `Readable` for a caller that needs no snapshot. Files are read into memory; an open source passes through."""
    if isinstance(source, str | os.PathLike):
        name, kind, path, find = _locate(source)
        if kind == "pt2":
            folder = find_folder() if is_on_disk(source) else None
            return _from_archive(name, path, folder if isinstance(folder, Folder) else None).readable()
        beside = cache(lambda location: Blob(contents(find(location))))
        return Files(name, kind == "tflite", Blob(contents(path)), beside)
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_bytes(NAMELESS, bytes(source), {}, None).readable()
    if pytorch.is_program(source):
        return open_source(source, Request(), None).readable()
    if isinstance(source, Files) or _is_proto(source):
        return source
    from lissom import builder, graph
    from lissom.builder.graph import unwrap

    if not isinstance(source, builder.Graph | graph.Graph):
        kinds = "a path, bytes, an onnx.ModelProto or the result of torch.export.export"
        raise InputError(f"a model is {kinds}, not {type(source).__name__}")
    return unwrap(source) if isinstance(source, builder.Graph) else source


def local_path(source: str) -> Path:
    """The model's file, for another engine to open. One on the Hub is fetched, and a .pt2 file is given as ONNX."""
    if not hub.is_address(source) and not os.path.isfile(source):
        return Path(source)
    _, kind, path, find = _locate(source)
    if kind == "pt2":
        return _written_as_onnx(path, path.stat().st_mtime_ns)
    if hub.is_address(source):
        for location in data_locations(open_once(path)):
            find(location)
    return path


@cache
def _written_as_onnx(archive: Path, time: int) -> Path:
    """A .pt2 file's translation, in a folder that lasts as long as the process."""
    import tempfile

    files, folder = open_once(archive), tempfile.TemporaryDirectory(prefix="lissom-")
    atexit.register(folder.cleanup)
    for location in data_locations(files):
        Path(folder.name, location).write_bytes(files.beside(location).view())
    (path := Path(folder.name, f"{archive.stem}.onnx")).write_bytes(files.model.view())
    return path


def data_locations(files: Files) -> list[str]:
    """The files that hold a model's external data, relative to its own."""
    if files.is_tflite:
        return []
    import_compiler(is_tflite=False)
    from lissom.formats.onnx.read.external import locations

    return locations(without_weights(files.model))


def _locations(source: FileSource, folder: Folder | None) -> list[str]:
    return list(_remembered(f"{source.model.digest}.locations", folder, lambda: data_locations(source.readable())))


def _gathered(source: Scattered, folder: Folder | None) -> FileSource:
    if isinstance(model := source.model, bytes):
        opened = _from_bytes(NAMELESS, model, {}, folder)
    else:
        name, kind, path, _ = _locate(model.absolute())
        opened = FileSource(name, kind == "tflite", Snapshot.of_file(path, folder), {})
    for location in _locations(opened, folder):
        if location in source.files:
            opened.beside[location] = Snapshot.of_bytes(source.files[location], folder)
        elif source.folder:
            opened.beside[location] = Snapshot.of_file(data_file(source.folder.absolute() / "model", location), folder)
    return opened


def _locate(source: str | os.PathLike[str]) -> tuple[str, str, Path, Callable[[str], Path]]:
    """A model's name, its format, its file, and a function that finds its external data."""
    download = hub.Download(source) if hub.is_address(source) else None
    path = download.path if download else Path(source)
    name = str(source if download else path)
    kind = sniff(contents(path, HEAD_BYTES), name)
    return name, kind, path, download.beside if download else partial(data_file, path)


def import_compiler(is_tflite: bool) -> None:
    """Import what a cold load needs, on a thread: Ctrl-C would leave a package half made, and spoil later loads."""
    names = f"lissom.formats.{'tflite' if is_tflite else 'onnx'}.read.reader", "lissom.compiler"
    if not sys.modules.keys() >= set(names):
        with ThreadPoolExecutor(1) as importer:
            list(importer.map(import_module, names))


def _is_proto(source: object) -> bool:
    return "onnx" in sys.modules and isinstance(source, sys.modules["onnx"].ModelProto)


def _from_bytes(name: str, model: bytes, beside: dict[str, bytes], folder: Folder | None) -> FileSource:
    if (kind := sniff(model[:HEAD_BYTES], name)) == "pt2":
        return FileSource(name, False, *pytorch.open_archive(io.BytesIO(model), name, folder))
    copies = {location: Snapshot.of_bytes(data, folder) for location, data in beside.items()}
    return FileSource(name, kind == "tflite", Snapshot.of_bytes(model, folder), copies)


def _from_archive(name: str, path: Path, folder: Folder | None) -> FileSource:
    with path.open("rb") as file:
        return FileSource(name, False, *pytorch.open_archive(file, name, folder))


def _from_pickle(data: bytes, folder: Folder | None) -> Source:
    from lissom.loading.pickling import loads

    return GraphSource(loads(data))


def onnx_header(model: Snapshot, folder: Folder | None) -> dict[str, Any]:
    def find() -> dict[str, Any]:
        from lissom.formats.onnx.read.header import header

        return header(without_weights(model.blob()))

    # The number rises when a header gains a key.
    return dict(_remembered(f"{model.digest}-2.header", folder, find))


def _remembered(name: str, folder: Folder | None, find: Callable[[], Any]) -> Any:
    """The result of `find`, kept in the cache so that a warm load need not import the parser."""
    if folder:
        with contextlib.suppress(OSError, ValueError), folder.open(name) as file:
            return entries.read(file)
    found = find()
    if folder:
        with contextlib.suppress(OSError), folder.writing(name) as file:
            entries.write(file, {}, found)
    return found
