"""A model's files, as the readers take them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from lissom.errors import ModelError
from lissom.ir.dtypes import Array


@dataclass(frozen=True)
class Files:
    # What to call the model in an error.
    name: str
    is_tflite: bool
    # A function, so that the bytes can be freed once they are parsed.
    contents: Callable[[], bytes]
    # ONNX's external data at a location.
    beside: Callable[[str], Array]


def nothing_beside(location: str) -> NoReturn:
    raise ModelError(f"the weights are in the separate file {location!r}, so load the model by its path")
