"""Opening a file, and telling its format from its first bytes."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Literal

from lissom.errors import ModelError

# Enough of a file for `sniff`.
HEAD_BYTES = 4096


def contents(path: Path, limit: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limit)
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def check_location(location: str) -> None:
    if not isinstance(location, str) or "\0" in location or Path(location).anchor or ".." in Path(location).parts:
        raise ModelError(f"the data file {location!r} lies outside the model's folder")


def data_file(model: Path, location: str) -> Path:
    """The path of a model's external data. Links out of its folder are refused: they could expose any file."""
    check_location(location)
    if not os.path.isfile(path := model.parent / location):
        raise ModelError(f"the data file {location!r} is missing: it must be in {model.parent}")
    folder = model.parent.resolve()
    # A Hugging Face cache links each file into a folder of blobs further up.
    allowed = (folder, model.resolve().parent, *(above / "blobs" for above in folder.parents))
    if not any(map(path.resolve().is_relative_to, allowed)):
        raise ModelError(f"the data file {location!r} is a link out of the model's folder; copy or hard-link it there")
    return path


def is_lfs_pointer(head: bytes) -> bool:
    return head.startswith(b"version https://git-lfs")


def sniff(head: bytes, what: str) -> Literal["onnx", "tflite", "pt2"]:
    """The format of a file that starts with `head`. ONNX has no magic number, so it is the default."""
    if head[4:8] == b"TFL3":
        return "tflite"
    if re.fullmatch(rb"data/(weights|constants|aotinductor)/.+|models/.+\.json|archive_format", _first_member(head)):
        return "pt2"
    if mistake := _mistaken_for_a_model(head):
        raise ModelError(f"{what} is {mistake}")
    return "onnx"


def _first_member(head: bytes) -> bytes:
    """The name of a zip archive's first file, without the folder that PyTorch puts around everything."""
    name = head[30 : 30 + int.from_bytes(head[26:28], "little")] if head.startswith(b"PK\x03\x04") else b""
    return name.split(b"/", 1)[-1]


def _mistaken_for_a_model(head: bytes) -> str | None:
    expected = "expected an ONNX or TFLite model"
    if not head:
        return f"empty; {expected}"
    if is_lfs_pointer(head):
        return "a Git LFS pointer, not the model itself; fetch that with `git lfs pull`"
    if head[4:8] == b"ORTM":
        return "in ONNX Runtime's own .ort format; load the .onnx file that it was made from"
    member, exporting = _first_member(head), "save the module with torch.export.save(torch.export.export(...), path)"
    if re.fullmatch(rb"data/\d+|extra/.+", member) or (member == b"data.pkl" and b"__torch__" in head):
        return f"a TorchScript file, which Lissom does not read; {exporting}"
    if member == b"data.pkl" or head.startswith(b"\x80\x02\x8a\x0a"):
        return f"a PyTorch checkpoint from torch.save, which holds weights but no graph; {exporting}"
    if member == b"serialized_exported_program.json":
        return "a .pt2 file whose weights an older PyTorch pickled; if you trust it, pass torch.export.load(path)"
    if head[4:8] == bytes(4) and re.match(rb'{\s*"', head[8:]):
        making = f"export the model with `optimum-cli export onnx`, or {exporting}"
        return f"a safetensors file, which holds weights but no graph; {making}"
    if head.startswith(b"GGUF"):
        making = "take the model's ONNX version, or make one with onnxruntime-genai's model builder"
        return f"a GGUF file, which holds llama.cpp's weights but no graph; {making}"
    if re.match(rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<net\s", head):
        return "an OpenVINO IR, which Lissom does not read; load the ONNX, TFLite or PyTorch model that it came from"
    others = {
        b"PK\x03\x04": "a zip archive",
        b"\x1f\x8b": "a gzip archive",
        b"\x89HDF": "an HDF5 (Keras) file",
        b"\x93NUMPY": "a NumPy array",
        b"<!DOCTYPE": "a web page",
        b"<!doctype": "a web page",
        b"<html": "a web page",
    }
    return next((f"{name}; {expected}" for magic, name in others.items() if head.startswith(magic)), None)
