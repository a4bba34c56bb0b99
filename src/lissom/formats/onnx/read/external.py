"""Which other files a model keeps its weights in."""

from __future__ import annotations

from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message


def locations(model: bytes) -> list[str]:
    """Every location that a tensor names, in a branch or function too. A damaged model is the reader's to refuse."""
    if b"location" not in model:
        return []
    try:
        pending: list[Any] = [onnx.ModelProto.FromString(model)]
    except DecodeError:
        return []
    found: dict[str, None] = {}
    while pending:
        message = pending.pop()
        if not isinstance(message, onnx.TensorProto):
            for field, value in message.ListFields():
                if field.message_type:
                    pending += [value] if isinstance(value, Message) else value
        elif message.data_location == onnx.TensorProto.EXTERNAL:
            found[{entry.key: entry.value for entry in message.external_data}.get("location", "")] = None
    return list(found)
