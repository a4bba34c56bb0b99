"""Leaving large tensors in the file, where protobuf's parser would copy them.

A walk over the wire format swaps each large `raw_data` for a short reference to its place. The reference is still the
field's value, so the parser's rules for repeated and merged fields apply to it unchanged.
"""

from __future__ import annotations

import mmap
import os
import struct
from collections.abc import Iterator

from lissom.formats.files import MAPPED_BYTES, Blob

# A reference is this prefix, which no file can foresee, and then an offset and a length.
_PREFIX, _SPAN = os.urandom(16), struct.Struct("<QQ")
# For each message, the fields that lead to weights, by their numbers in onnx.proto.
_FIELDS = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {9: "raw_data"},
}
# Any other node may be kept whole for the fallback, so its tensors must stay in it.
_OP_TYPE, _DOMAIN, _OPERATORS = 4, 7, (b"Constant", b"If", b"Loop", b"Scan")
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


def without_weights(model: Blob) -> bytes:
    """A serialised model with references for its large tensors. A damaged one stays whole, for the parser to refuse."""
    data = model.view()
    try:
        return _stripped(data, 0, len(data), "model")
    except (LookupError, RecursionError):
        return bytes(data)


def reference(raw_data: bytes) -> tuple[int, int] | None:
    """The offset and length in the model's file that a tensor's `raw_data` stands for, if it is a reference."""
    return _SPAN.unpack_from(raw_data, len(_PREFIX)) if raw_data.startswith(_PREFIX) else None


def _stripped(data: bytes | mmap.mmap, start: int, end: int, message: str) -> bytes:
    if message == "raw_data":
        return _PREFIX + _SPAN.pack(start, end - start)
    fields = list(_delimited_fields(data, start, end))
    if message == "node":
        texts = {number: data[first:last] for number, _, first, last in fields if number in (_OP_TYPE, _DOMAIN)}
        if texts.get(_OP_TYPE) not in _OPERATORS or texts.get(_DOMAIN):
            return data[start:end]
    parts = []
    for number, length_at, first, last in fields:
        if last - first >= MAPPED_BYTES and (inner := _FIELDS[message].get(number)):
            value = _stripped(data, first, last, inner)
            parts += [data[start:length_at], _encoded(len(value)), value]
            start = last
    return b"".join([*parts, data[start:end]])


def _delimited_fields(data: bytes | mmap.mmap, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each length-delimited field's number, where its length starts, and where its value starts and ends."""
    while at < end:
        tag, at = _varint(data, at)
        if tag & 7 == _DELIMITED:
            length, first = _varint(data, at)
            yield tag >> 3, at, first, first + length
            at = first + length
        else:
            at = _varint(data, at)[1] if tag & 7 == _VARINT else at + _FIXED_BYTES[tag & 7]
    if at > end:
        raise IndexError("a field overruns its message")


def _varint(data: bytes | mmap.mmap, at: int) -> tuple[int, int]:
    """The number at a position, and the position after it."""
    number = 0
    for count in range(10):
        number |= ((byte := data[at + count]) & 0x7F) << 7 * count
        if byte < 0x80:
            return number, at + count + 1
    raise IndexError("a number has no end")


def _encoded(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _encoded(number >> 7)
