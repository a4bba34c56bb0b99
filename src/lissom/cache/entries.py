"""An entry's file: raw blocks, a JSON body, a JSON label, and a footer with the checksum of them all.

The largest block, the weights, comes first, so it starts on a page of any size.
"""

from __future__ import annotations

import json
import mmap
import os
import struct
import zlib
from typing import Any, BinaryIO

from lissom.cache import codec
from lissom.codegen.target import CACHE_LINE
from lissom.runtime import memory

# The magic word, the lengths of body and label, and the checksum.
_FOOTER = struct.Struct("<8sQQI")
_MAGIC = b"lissom\0\1"
# Small enough to stay in the processor's cache between reading and summing.
_CHUNK_BYTES = 1 << 18


class DamagedError(ValueError):
    pass


def write(file: BinaryIO, label: dict[str, Any], thing: object) -> None:
    encoded, blocks = codec.encode(thing)
    spans, checksum = [(0, 0)] * len(blocks), 0

    def put(data: bytes | memoryview) -> None:
        nonlocal checksum
        file.write(data)
        checksum = zlib.crc32(data, checksum)

    for number, block in sorted(enumerate(blocks), key=lambda item: -item[1].size):
        put(bytes(-file.tell() % (mmap.PAGESIZE if block.size >= mmap.PAGESIZE else CACHE_LINE)))
        spans[number] = file.tell(), file.tell() + block.size
        put(block.data)
    texts = [json.dumps(part, separators=(",", ":")).encode() for part in ([spans, encoded], label)]
    put(b"".join(texts))
    file.write(_FOOTER.pack(_MAGIC, *map(len, texts), checksum))


def label_of(file: BinaryIO) -> Any:
    """Quick, and so not vouched for by the checksum until `read`."""
    _, start, end, _ = _footer(file)
    file.seek(start)
    return json.loads(file.read(end - start))


def read(file: BinaryIO) -> Any:
    """What was written. Its arrays are mapped, and outlive the file."""
    start, middle, end, expected = _footer(file)
    # Summing through the mapping would make every page count as this process's, even those that no call needs.
    file.seek(0)
    chunk, checksum, left = memoryview(bytearray(_CHUNK_BYTES)), 0, end
    while left and (count := file.readinto(chunk[:left])):  # type: ignore[attr-defined]
        checksum, left = zlib.crc32(chunk[:count], checksum), left - count
    if left or checksum != expected:
        raise DamagedError("its checksum is wrong")
    file.seek(start)
    spans, encoded = json.loads(file.read(middle - start))
    contents = memory.map_file(file.fileno(), end)
    return codec.decode(encoded, [contents[first:last] for first, last in spans])


def _footer(file: BinaryIO) -> tuple[int, int, int, int]:
    """Where the body starts, the label starts and the label ends, and the checksum."""
    end = os.fstat(file.fileno()).st_size - _FOOTER.size
    if end > 0:
        magic, body, label, checksum = _FOOTER.unpack(os.pread(file.fileno(), _FOOTER.size, end))
        if magic == _MAGIC and body + label <= end:
            return end - label - body, end - label, end, checksum
    raise DamagedError("it is cut short")
