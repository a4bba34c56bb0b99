"""What the caller asks of a writer, whatever the format."""

from __future__ import annotations

from dataclasses import dataclass

# Marks blockwise weights whose products may round their inputs to 8 bits, which neither format has a field for.
# It is a key in the metadata of ONNX's DequantizeLinear, and it begins the name of TFLite's scales.
ALLOWS_ROUNDING = "lissom.allows_rounding"


@dataclass(frozen=True)
class WriteOptions:
    # ONNX only. None leaves the choice to the writer.
    opset: int | None = None
    # Whether float32 weights are stored as float16.
    halve_weights: bool = False
    # Whether weights that are mostly zeros take the format's sparse form.
    sparse: bool = False
