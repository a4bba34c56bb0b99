"""Reading the files given with -i, and matching their contents to inputs."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np

from lissom.calibration.archives import DAMAGE
from lissom.calibration.pictures import Picture, open_picture
from lissom.checking.guesses import MapInfo, random_feeds
from lissom.cli import terminal
from lissom.cli.inputs.numbers import from_array, from_json, map_from_json, parse_json
from lissom.cli.subject import Subject
from lissom.errors import InputError
from lissom.ir import dims
from lissom.ir.dtypes import Array
from lissom.ir.frames import Frames
from lissom.ir.pictures import MODES, Normalisation
from lissom.model import TensorInfo

if TYPE_CHECKING:
    from lissom.graph.grids import Encoding

NPY, ZIP = b"\x93NUMPY", b"PK"
KINDS = "a .npy, .npz, .json or .pb file, or a picture"


@dataclass(frozen=True)
class InputFiles:
    # Each with the input's name, if the user gave one.
    paths: Sequence[tuple[str | None, str]] = ()
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None

    def read(self, inputs: Sequence[TensorInfo], subject: Subject) -> dict[str, Any]:
        """An array of its own dtype, or a dict, for each input that is given."""
        declared, has_picture = {x.name: x for x in inputs}, False
        arrays: dict[str, Any] = {}
        normalisation = Normalisation(self.mean, self.std)
        for asked, path in self.paths:
            try:
                for name, content in _contents(Path(path), asked, declared):
                    if name not in declared:
                        state = "is fixed by --value" if name in subject.values else "is not among the model's inputs"
                        raise InputError(f"{name!r} {state}; it takes {_listed(declared)}")
                    if name in arrays:
                        raise InputError(f"input {name!r} is given twice")
                    if isinstance(x := declared[name], MapInfo):
                        arrays[name] = map_from_json(content, x)
                    elif isinstance(content, Picture) and subject.frames and subject.frames.input in (None, name):
                        arrays[name] = _frame(content, x, subject.frames)
                    elif isinstance(content, Picture):
                        arrays[name] = content.feed(x, normalisation, partial(_grid, subject, name), terminal.notice)
                        has_picture = True
                    else:
                        convert = from_array if isinstance(content, np.ndarray) else from_json
                        arrays[name] = convert(content, x)
            except OSError as error:
                raise InputError(f"cannot read {error.filename or path}: {error.strerror or error}") from None
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
        if normalisation and not has_picture:
            raise InputError("--mean and --std are for pictures, and no -i names one")
        return arrays


@contextmanager
def feeds_for(inputs: Sequence[TensorInfo], given: Mapping[str, Array]) -> Iterator[dict[str, Array]]:
    """Complete the feeds and say what was made up. If the model then refuses them, say how to choose others."""
    made = random_feeds(inputs, given)
    if made:
        listed = ", ".join(f"{name} {show_feed(feed)}" for name, feed in made.items())
        terminal.notice(f"Using seeded random inputs: {listed}")
    try:
        yield {**given, **made}
    except InputError as error:
        if made:
            error.add_note("The random inputs are guesses: choose sizes with --shape, or contents with -i or --value.")
        raise


def show_feed(feed: Array | dict[Any, Any]) -> str:
    return f"map of {len(feed)}" if isinstance(feed, dict) else f"{feed.dtype}{dims.show(feed.shape)}"


def _frame(picture: Picture, x: TensorInfo, frames: Frames) -> Array:
    modes = (mode for count, mode in MODES.items() if x.shape and x.shape[-1] == count)
    return picture.frame(frames.order or next(modes, "RGB"))


def _grid(subject: Subject, name: str) -> Encoding | None:
    # The package takes long to import.
    from lissom.export.tensors import read

    return read(subject.source, subject.request, subject.layout)[1].get(("input", name))


def _contents(path: Path, asked: str | None, declared: Mapping[str, TensorInfo]) -> Iterator[tuple[str, Any]]:
    """Arrays, pictures or parsed JSON, each with its input's name."""
    names = list(declared)
    content = _test_data_set(path, names) if path.is_dir() else _parsed(path, names)
    # An object is a map itself, unless it holds one under the input's name.
    target = names[0] if asked is None and len(names) == 1 else asked or ""
    is_map = isinstance(declared.get(target), MapInfo)
    if not isinstance(content, dict) or (is_map and not isinstance(content.get(target), dict)):
        if asked is None and len(names) != 1:
            raise InputError(f"say which input it is for, as in -i NAME={path}; the model takes {_listed(names)}")
        yield names[0] if asked is None else asked, content
    elif not content:
        raise InputError("it holds no input")
    elif asked is None:
        yield from content.items()
    elif asked in content or len(content) == 1:
        yield asked, content.get(asked, next(iter(content.values())))
    else:
        raise InputError(f"it has no {asked!r}, but {_listed(content)}")


def _parsed(path: Path, names: Sequence[str]) -> Any:
    """A file's contents: a dict if it names what it holds."""
    data, suffix = path.read_bytes(), path.suffix.lower()
    if not data:
        raise InputError("the file is empty")
    if data.startswith((NPY, ZIP)):
        return _numpy(data, names)
    if suffix == ".pb":
        name, array = _tensor(data)
        return {name: array} if name in names else array
    if suffix == ".json" or data.lstrip().startswith((b"[", b"{")):
        return parse_json(data)
    if suffix in (".npy", ".npz"):
        raise InputError(f"it is not a {suffix} file")
    if picture := open_picture(data, terminal.notice):
        return picture
    raise InputError(f"it is not {KINDS}")


def _numpy(data: bytes, names: Sequence[str]) -> Array | dict[str, Array]:
    try:
        if data.startswith(NPY):
            return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
        with np.load(io.BytesIO(data), allow_pickle=False) as archive:
            members = [(key if key in names else unquote(key), archive[key]) for key in archive.files]
    except (*DAMAGE, OverflowError) as error:
        suffix = ".npy" if data.startswith(NPY) else ".npz"
        raise InputError(f"it is not a {suffix} file of numbers ({error})") from None
    if strangers := [key for key, member in members if not isinstance(member, np.ndarray)]:
        raise InputError(f"it is not a .npz file: {strangers[0]!r} is no array")
    if len(arrays := dict(members)) < len(members):
        raise InputError("two of its arrays have one name")
    # This is what numpy.savez calls its positional arguments.
    if list(arrays) == [f"arr_{number}" for number in range(len(names))] and arrays.keys().isdisjoint(names):
        return dict(zip(names, arrays.values(), strict=True))
    return arrays


def _test_data_set(folder: Path, names: Sequence[str]) -> dict[str, Array]:
    """The files input_0.pb, input_1.pb and so on: by the names in them, or else in the order of the inputs."""
    count = sum(bool(re.fullmatch(r"input_\d+\.pb", name)) for name in os.listdir(folder))
    if not count:
        raise InputError("it is a folder, and has no input_0.pb")
    tensors = [_tensor((folder / f"input_{number}.pb").read_bytes()) for number in range(count)]
    if len(named := dict(tensors)) == count and named.keys() <= set(names):
        return named
    if count != len(names) or any(own in names and own != name for (own, _), name in zip(tensors, names, strict=True)):
        raise InputError(f"it holds {_listed([name for name, _ in tensors])}, but the model takes {_listed(names)}")
    return {name: array for name, (_, array) in zip(names, tensors, strict=True)}


def _tensor(data: bytes) -> tuple[str, Array]:
    # Importing onnx takes a second.
    from lissom.formats.onnx.read.samples import read_tensor

    return read_tensor(data)


def _listed(names: Sequence[str] | Mapping[str, object]) -> str:
    return ", ".join(map(repr, names)) or "none"
