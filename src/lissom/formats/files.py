"""A model's files, held by the caller and so beyond the reach of whoever overwrites them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from lissom.ir.dtypes import Array


@dataclass(frozen=True)
class Files:
    # What to call the model in an error.
    name: str
    is_tflite: bool
    # A function, so that the bytes can be freed once they are parsed.
    contents: Callable[[], bytes]
    # ONNX's external data, by location.
    beside: Mapping[str, Array]
