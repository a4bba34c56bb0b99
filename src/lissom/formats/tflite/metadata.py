"""A file's metadata entries and its appended archive of labels, as the text that a graph can carry.

NAME                    an entry that is text
tflite.base64.NAME      any other entry, such as TFLITE_METADATA
tflite.archive.NAME     a file in the archive, in base64
tflite.signatures       the signatures, as JSON
"""

from __future__ import annotations

import base64
import contextlib
import io
import json
import zipfile
import zlib
from collections.abc import Collection, Mapping

from lissom.errors import ModelError

SIGNATURES = "tflite.signatures"
_BINARY, _ARCHIVED = "tflite.base64.", "tflite.archive."
# These describe one file's tensors and operators, and would be false of any other.
_STALE = frozenset(
    {
        "min_runtime_version",
        "OfflineMemoryAllocation",
        "model_control_dependencies",
        "debug_metadata",
        "buffer_location",
    }
)
_MOST_UNPACKED_BYTES = 1 << 26


def as_text(entries: Mapping[str, memoryview], file: bytes) -> dict[str, str]:
    text: dict[str, str] = {}
    for name, content in entries.items():
        if name not in _STALE:
            text |= _plain(name, content) or {_BINARY + name: _encoded(content)}
    return text | {_ARCHIVED + name: _encoded(content) for name, content in _archived(file).items()}


def with_plain_files(text: Mapping[str, str]) -> dict[str, str]:
    """The metadata, with each archived file that is text also under its own name."""
    files: dict[str, str] = {}
    for key in (key for key in text if key.startswith(_ARCHIVED)):
        with contextlib.suppress(ModelError):
            files |= _plain(key.removeprefix(_ARCHIVED), _decoded(key, text[key]))
    return files | dict(text)


def entries(text: Mapping[str, str]) -> dict[str, bytes]:
    return {
        key.removeprefix(_BINARY): _decoded(key, value) if key.startswith(_BINARY) else value.encode()
        for key, value in text.items()
        if key != SIGNATURES and not key.startswith(_ARCHIVED)
    }


def with_archive(file: bytes, text: Mapping[str, str]) -> bytes:
    """The file, followed by the archived files. They are stored plainly, since apps map them into memory."""
    keys = [key for key in text if key.startswith(_ARCHIVED)]
    if not keys:
        return file
    stream = io.BytesIO(file)
    stream.seek(0, io.SEEK_END)
    with zipfile.ZipFile(stream, "w") as archive:
        for key in keys:
            archive.writestr(zipfile.ZipInfo(key.removeprefix(_ARCHIVED)), _decoded(key, text[key]))
    return stream.getvalue()


def signature(
    text: Mapping[str, str], inputs: Collection[str], outputs: Collection[str]
) -> tuple[str, dict[str, str], dict[str, str]]:
    """A key, and the input and the output that each alias stands for: as they were, if the model had them."""
    with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
        for key, sides in json.loads(text.get(SIGNATURES, "{}")).items():
            if (set(sides["inputs"].values()), set(sides["outputs"].values())) == (set(inputs), set(outputs)):
                return key, sides["inputs"], sides["outputs"]
    return "serving_default", {name: name for name in inputs}, {name: name for name in outputs}


def _archived(file: bytes) -> dict[str, bytes]:
    """No engine reads the archive, so a damaged one does not stop the model."""
    with (
        contextlib.suppress(zipfile.BadZipFile, zlib.error, EOFError, OSError, OverflowError, RuntimeError, ValueError),
        zipfile.ZipFile(io.BytesIO(file)) as archive,
    ):
        # Other methods are unpacked without a bound, whatever size is declared.
        members = [m for m in archive.infolist() if m.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)]
        if sum(member.file_size for member in members) <= len(file) + _MOST_UNPACKED_BYTES:
            return {member.filename: archive.open(member).read(member.file_size) for member in members}
    return {}


def _plain(name: str, content: bytes | memoryview) -> dict[str, str]:
    """One entry if the content is text, and otherwise none."""
    decoded = bytes(content).decode(errors="replace")
    return {name: decoded} if "\0" not in decoded and decoded.encode() == content else {}


def _encoded(content: bytes | memoryview) -> str:
    return base64.b64encode(content).decode()


def _decoded(key: str, value: str) -> bytes:
    try:
        return base64.b64decode(value, validate=True)
    except ValueError:
        raise ModelError(f"the metadata entry {key!r} is not in base64") from None
