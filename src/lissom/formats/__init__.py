"""Readers for model files. Each is imported on first use, since its parser takes long to load."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

from lissom.errors import InputError
from lissom.formats import hub
from lissom.formats.files import Files
from lissom.formats.request import Request
from lissom.formats.sniff import HEAD_BYTES, contents, sniff

if TYPE_CHECKING:
    from onnx import ModelProto

    from lissom.graph import Graph

__all__ = ["Request", "Source", "format_for", "read"]

Source: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | Files | ModelProto"


def read(source: Source, request: Request = Request()) -> Graph:  # noqa: B008 (a Request is immutable)
    """The graph of an ONNX or TFLite model. The format is told from the content."""
    if isinstance(source, str | os.PathLike):
        return _read_file(hub.fetch(source) if hub.is_address(source) else Path(source), request)
    if isinstance(source, Files):
        return _read_tflite(source.contents(), request) if source.is_tflite else _read_onnx(source, request)
    if isinstance(source, bytes | bytearray | memoryview):
        source = bytes(source)
        if sniff(source[:HEAD_BYTES], "the model") == "tflite":
            return _read_tflite(source, request)
    elif "onnx" not in sys.modules or not isinstance(source, sys.modules["onnx"].ModelProto):
        raise InputError(f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    return _read_onnx(source, request)


def format_for(path: Path) -> Literal["ONNX", "TFLite"]:
    """The format that a file of this name is written in."""
    if (suffix := path.suffix.lower()) not in (".onnx", ".tflite"):
        raise InputError(f"cannot tell a format from the name {path.name!r}: it must end in .onnx or .tflite")
    return "ONNX" if suffix == ".onnx" else "TFLite"


def _read_file(path: Path, request: Request) -> Graph:
    is_tflite = sniff(contents(path, HEAD_BYTES), str(path)) == "tflite"
    return _read_tflite(contents(path), request) if is_tflite else _read_onnx(path, request)


def _read_onnx(source: Path | bytes | Files | ModelProto, request: Request) -> Graph:
    from lissom.formats.onnx.read import reader

    return reader.read(source, request)


def _read_tflite(data: bytes, request: Request) -> Graph:
    from lissom.formats.tflite.read.reader import read

    return read(data, request)
