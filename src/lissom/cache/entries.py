"""An entry's file: raw blocks, a JSON body, a JSON label, and a footer with the checksum of them all."""

from __future__ import annotations

import json
import os
import struct
import sys
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from xxhash import xxh3_64

from lissom.cache import codec
from lissom.codegen.target import CACHE_LINE
from lissom.ir.mapping import map_file
from lissom.runtime.weights import Pack

# The magic word, the lengths of body and label, and the checksum.
_FOOTER = struct.Struct("<8sQQQ")
_MAGIC = b"lissom\0\2"
# Small enough to stay in the processor's cache between reading and summing.
_CHUNK_BYTES = 1 << 18
# What reading a file can raise, if it is damaged in just the right way.
UNREADABLE = (OSError, ValueError, LookupError, TypeError)


class DamagedError(ValueError):
    pass


def write(file: BinaryIO, label: dict[str, Any], thing: object) -> None:
    encoded, blocks = codec.encode(thing)
    spans, checksum = [], xxh3_64()

    def put(data: bytes | memoryview) -> None:
        file.write(data)
        checksum.update(data)

    for block in blocks:
        put(bytes(-file.tell() % CACHE_LINE))
        spans.append((file.tell(), file.tell() + block.size))
        put(block.data)
    texts = [json.dumps(part, separators=(",", ":")).encode() for part in ([spans, encoded], label)]
    put(b"".join(texts))
    file.write(_FOOTER.pack(_MAGIC, *map(len, texts), checksum.intdigest()))


def label_of(file: BinaryIO) -> Any:
    """The label alone. The checksum vouches for it only in `read`."""
    _, start, end, _ = _footer(file)
    file.seek(start)
    return json.loads(file.read(end - start))


def read(file: BinaryIO, packs: Callable[[str], Pack] = codec.no_packs) -> Any:
    """What was written. Its arrays are mapped, and outlive the file. `packs` opens a pack by its file's name."""
    start, middle, end, expected = _footer(file)
    checksum = xxh3_64()
    for chunk in chunks(file, end):
        checksum.update(chunk)
    if checksum.intdigest() != expected:
        raise DamagedError("its checksum is wrong")
    file.seek(start)
    spans, encoded = json.loads(file.read(middle - start))
    contents = map_file(file.fileno(), end)
    return codec.decode(encoded, [contents[first:last] for first, last in spans], packs)


def chunks(file: BinaryIO, size: int = sys.maxsize) -> Iterator[memoryview]:
    """The first `size` bytes, through one buffer. A mapping would make every page count as this process's."""
    file.seek(0)
    buffer = memoryview(bytearray(_CHUNK_BYTES))
    while size and (count := file.readinto(buffer[:size])):  # type: ignore[attr-defined]
        size -= count
        yield buffer[:count]


def _footer(file: BinaryIO) -> tuple[int, int, int, int]:
    """Where the body starts, the label starts and the label ends, and the checksum."""
    end = os.fstat(file.fileno()).st_size - _FOOTER.size
    if end > 0:
        file.seek(end)
        magic, body, label, checksum = _FOOTER.unpack(file.read(_FOOTER.size))
        if magic == _MAGIC and body + label <= end:
            return end - label - body, end - label, end, checksum
    raise DamagedError("it is cut short")
