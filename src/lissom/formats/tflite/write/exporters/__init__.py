"""The builtins for each core operator, a file for each family."""

from lissom.formats.tflite.write.exporters import (
    control,
    indexing,
    layers,
    movement,
    pointwise,
    quantize,
    reduce,
    resize,
)

__all__ = ["control", "indexing", "layers", "movement", "pointwise", "quantize", "reduce", "resize"]
