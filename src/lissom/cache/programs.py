"""Finding and keeping compiled programs. An entry's name is its key: model, code, request, processor and threads."""

from __future__ import annotations

import dataclasses
import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128

from lissom.cache import codec, entries
from lissom.cache.entries import UNREADABLE
from lissom.cache.folder import Folder
from lissom.cache.weights import WeightStore
from lissom.codegen.target import Target, host
from lissom.formats.request import Request
from lissom.runtime.weights import Weight

SUFFIX = ".program"
# Why there is no entry, by how many parts of its key some entry shares.
_MISSES = (
    "the model is new to the cache",
    "the model was compiled by another version of Lissom or LLVM",
    "the model was compiled with other options, shapes or values",
)


@dataclass(frozen=True)
class Label:
    """What can be learnt of an entry without loading it."""

    file: str
    model: str
    target: Target
    threads: int
    # Made by `lissom cache warm`, for whichever machine and thread count it can serve.
    is_portable: bool

    @classmethod
    def of(cls, folder: Folder, name: str) -> Label:
        with folder.open(name, is_use=False) as file:
            fields = entries.label_of(file)
        if fields["file"] != name:
            raise entries.DamagedError("it has been renamed")
        return cls(**fields | {"target": Target(**fields["target"])})


def key(digest: str, request: Request, *options: object) -> str:
    """The part of a name that does not depend on the machine."""
    asked = {field.name: _in_order(getattr(request, field.name)) for field in dataclasses.fields(request)}
    try:
        asked["values"] = [(name, np.asarray(value)) for name, value in asked["values"]]
    except (ValueError, TypeError, RuntimeError) as error:
        raise codec.NotDataError(f"a value is not an array: {error}") from None
    encoded, blocks = codec.encode([asked, options])
    return f"{digest}-{_code_digest()}-{_digest(json.dumps(encoded).encode(), *(x.data for x in blocks))}"


def file_name(key: str, target: Target, threads: int) -> str:
    return f"{key}-{_digest(repr(target).encode())[:16]}-{threads}{SUFFIX}"


def save(folder: Folder, label: Label, compiled: object, weights: list[Weight]) -> None:
    with folder.writing(label.file) as file:
        entries.write(file, dataclasses.asdict(label), (compiled, weights))
        # A pack must count as used no earlier than its programs, or it would be evicted before them.
        file.flush()
        for name in {weight.pack.file for weight in weights} - {""}:
            folder.touch(name)


def find(folder: Folder, store: WeightStore, key: str, threads: int, any_tuning: bool) -> Any:
    """The best entry's contents, or why there is none. With `any_tuning`, one tuned for another machine will do."""
    names = [name for name in folder.names() if name.endswith(SUFFIX)]
    if not (matching := [name for name in names if name.startswith(key)]):
        if folder.path.exists() and not os.access(folder.path, os.R_OK | os.X_OK):
            return f"this user may not read {folder.path}"
        parts = key.split("-")
        return _MISSES[sum(any(name.startswith("-".join(parts[:n])) for name in names) for n in (1, 2))]
    usable, reasons = [], set()
    for name in matching:
        try:
            label = Label.of(folder, name)
            if not label.target.runs_on(host()):
                reasons.add(f"an entry for {label.target.cpu} needs features that this processor lacks")
            elif any_tuning or label.is_portable or name == file_name(key, host(), threads):
                usable.append((_shortfall(label, threads), name))
            else:
                reasons.add(f"an entry is tuned for {label.target.cpu} with threads={label.threads}")
        except UNREADABLE as error:
            reasons.add(_unreadable(folder, name, error))
    for _, name in sorted(usable):
        try:
            with folder.open(name) as file:
                compiled, weights = entries.read(file, store.pack)
            store.adopt(weights)
            return compiled
        except UNREADABLE as error:
            reasons.add(_unreadable(folder, name, error))
    return "; ".join(sorted(reasons))


def is_current(name: str) -> bool:
    """Whether this version of Lissom made the entry."""
    return name.split("-")[1:2] == [_code_digest()]


def _shortfall(label: Label, threads: int) -> tuple[float, ...]:
    """A sort key that puts the best entry first. Code for one thread has no tasks, which costs the most."""
    target = label.target
    distance = abs(math.log(label.threads / threads))
    return label.threads == 1 < threads, -target.vector_bytes, -len(target.needs), distance, target != host()


def _unreadable(folder: Folder, name: str, error: Exception) -> str:
    if isinstance(error, OSError):
        return f"an entry cannot be read ({error.strerror})"
    folder.remove(name)
    return f"an entry is damaged ({error})"


def _in_order(thing: Any) -> Any:
    """A field of a request in a canonical form."""
    if not isinstance(thing, Mapping):
        return thing
    plain = {name: [*map(_plain, x)] if isinstance(x, tuple | list) else x for name, x in thing.items()}
    return sorted(plain.items(), key=lambda item: str(item[0]))


def _plain(number: Any) -> Any:
    return int(number) if isinstance(number, np.integer) else number


@cache
def _code_digest() -> str:
    """A digest of Lissom's source and LLVM's version. Neither a version number nor a file's time shows an edit."""
    from llvmlite import __version__, binding

    package, parts = Path(__file__).parent.parent, [repr((__version__, binding.llvm_version_info)).encode()]
    for folder, subfolders, files in os.walk(package):
        subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
        for name in sorted(name for name in files if name.endswith((".py", ".pyc"))):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                parts += (name.encode(), file.read())
    if len(parts) == 1:
        raise codec.NotDataError("Lissom's own code is not in plain files")
    return _digest(*parts)[:16]


def _digest(*parts: bytes | memoryview) -> str:
    digest = xxh3_128()
    for part in parts:
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return digest.hexdigest()
