"""What the caller asks of a writer, whatever the format."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class WriteOptions:
    # ONNX only. None leaves the choice to the writer.
    opset: int | None = None
    # Whether float32 weights are stored as float16.
    halve_weights: bool = False
    # Whether weights that are mostly zeros take the format's sparse form.
    sparse: bool = False
