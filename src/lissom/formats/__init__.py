"""Readers for model files. Each is imported on first use, since its parser takes long to load."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from lissom.errors import InputError
from lissom.formats.files import Files
from lissom.formats.request import Request

if TYPE_CHECKING:
    from onnx import ModelProto

    from lissom.graph import Graph

__all__ = ["Request", "format_for", "read"]


def read(source: Files | ModelProto, request: Request = Request()) -> Graph:  # noqa: B008 (a Request is immutable)
    """The graph of a model that `loading.source` has opened."""
    if isinstance(source, Files) and source.is_tflite:
        from lissom.formats.tflite.read.reader import read as read_tflite

        return read_tflite(source.model, request)
    from lissom.formats.onnx.read.reader import read as read_onnx

    return read_onnx(source, request)


def format_for(path: Path) -> Literal["ONNX", "TFLite"]:
    """The format that a file of this name is written in."""
    if (suffix := path.suffix.lower()) not in (".onnx", ".tflite"):
        raise InputError(f"cannot tell a format from the name {path.name!r}: it must end in .onnx or .tflite")
    return "ONNX" if suffix == ".onnx" else "TFLite"
