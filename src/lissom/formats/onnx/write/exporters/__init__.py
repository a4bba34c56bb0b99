"""A function for each core operator and primitive, in a file for each family."""

from lissom.formats.onnx.write.exporters import (
    activations,
    arithmetic,
    containers,
    control_flow,
    convolution,
    indexing,
    matmul,
    movement,
    normalization,
    padding,
    pooling,
    quantization,
    recurrent,
    reductions,
    resize,
    sampling,
)

__all__ = [
    "activations",
    "arithmetic",
    "containers",
    "control_flow",
    "convolution",
    "indexing",
    "matmul",
    "movement",
    "normalization",
    "padding",
    "pooling",
    "quantization",
    "recurrent",
    "reductions",
    "resize",
    "sampling",
]
