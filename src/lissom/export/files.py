"""Naming an export, linking it, and putting its files in place."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from lissom.codegen import Target
from lissom.codegen.arch.wasm32 import Wasm32
from lissom.errors import InputError, UnsupportedError
from lissom.export import wasm
from lissom.export.library import Export

OBJECTS, LIBRARIES, MODULE = (".o", ".obj"), (".so", ".dylib", ".dll"), ".wasm"
# With these, a name such as pthread_create or sem_init would stand in for the C library's.
TAKEN_PREFIXES = re.compile(
    r"aio|argp|argz|clnt|cnd|epoll|fanotify|gai|inotify|memfd|mtx|pthread(_\w+)?|res|sem|svc|thrd|timer|timerfd|tss"
)
# How every text that we write begins.
HEADER_START = b"/* A model compiled by Lissom "


def companions(path: Path) -> list[Path]:
    """The texts that go beside the output: a C header, or an ES module and its types."""
    return [path.parent / f"{path.stem}{suffix}" for suffix in (wasm.SUFFIXES if path.suffix == MODULE else [".h"])]


def check_destination(path: Path, target: Target) -> None:
    libraries = [suffix for suffix in LIBRARIES if (suffix == ".dll") == (target.system == "windows")]
    suffixes = (MODULE,) if isinstance(target.arch, Wasm32) else (*OBJECTS, *libraries)
    if path.suffix not in suffixes:
        raise InputError(f"for {target.triple} the output must end in {' or '.join(suffixes)}, unlike {path}")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    for file in (path, *companions(path)):
        if file.is_dir():
            raise InputError(f"cannot write {file}: it is a folder")
    # The user never named these files, and beside main.c there may well be a main.h of their own.
    for file in companions(path):
        with contextlib.suppress(OSError):
            if file.is_file() and not HEADER_START.startswith(_start_of(file)):
                raise InputError(f"cannot write {file}: Lissom did not make the one that is there; choose another name")


def prefix_for(path: Path, name: str | None) -> str:
    """The prefix of every C name. By default it is net for both net.o and libnet.so."""
    if name is None:
        stem = path.stem.removeprefix("lib") if path.suffix in LIBRARIES else path.stem
        words = "_".join(re.findall("[A-Za-z0-9]+", stem))
        return words if _is_prefix(words) else f"model_{words}".rstrip("_")
    if not _is_prefix(name):
        raise InputError(
            f"the name must be a C identifier that starts with a letter and is not libc's, unlike {name!r}"
        )
    return name


def write(exported: Export, path: Path) -> None:
    """Write the files atomically. A library that some process has loaded is replaced, not changed."""
    try:
        with tempfile.TemporaryDirectory(prefix=".lissom-", dir=path.absolute().parent) as folder:
            product, texts = Path(folder, "model.o"), [exported.header]
            with product.open("wb") as file:
                exported.write_object(file)
            if path.suffix in LIBRARIES:
                product = _linked(product, Path(folder, path.name))
            elif path.suffix == MODULE:
                product, texts = wasm.linked(exported, product), wasm.scripts(exported, path.name)
            for companion, text in zip(companions(path), texts, strict=True):
                Path(folder, companion.name).write_text(text, "ascii")
            product.replace(path)
            for companion in companions(path):
                Path(folder, companion.name).replace(companion)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _start_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(HEADER_START))


def _is_prefix(name: str) -> bool:
    return bool(re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name)) and not TAKEN_PREFIXES.fullmatch(name)


def _linked(object_file: Path, library: Path) -> Path:
    compiler = os.environ.get("CC") or "cc"
    remedy = "set CC to a C compiler for the target, or write a .o file, which needs none"
    # Without this, macOS would look for the library in the folder where it was made.
    flags = ["-install_name", f"@rpath/{library.name}"] if library.suffix == ".dylib" else []
    try:
        command = [*shlex.split(compiler.replace(os.sep, "/")), "-shared", *flags, "-o", str(library), str(object_file)]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except (OSError, ValueError) as error:
        raise UnsupportedError(f"cannot run {compiler} ({error}); {remedy}") from None
    if result.returncode:
        raise UnsupportedError(f"{compiler} could not link {library.name}; {remedy}\n{result.stderr.strip()}")
    # Linux's linker takes an object for Windows, and makes of it a library that neither system can use.
    if library.suffix == ".dll" and not _start_of(library).startswith(b"MZ"):
        raise UnsupportedError(f"{compiler} does not link for Windows; {remedy}")
    return library
