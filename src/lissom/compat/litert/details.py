"""A tensor as LiteRT describes it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lissom.formats.tflite.schema import RESOURCE, Level, Sparsity, TensorRecord
from lissom.ir.dtypes import F32, I32

Details = dict[str, Any]


def details(tensor: TensorRecord, index: int, shape: Sequence[int]) -> Details:
    given = tensor.quantization
    scales, zeros = (given.scale, given.zero_point) if given else (np.zeros(0), np.zeros(0))
    block = given.block if given else 0
    scales, zeros = scales.ravel(), zeros[:0] if block else zeros
    signature = [-1 if n is None else n for n in tensor.signature] if None in tensor.signature else shape
    return {
        "name": tensor.name,
        "index": index,
        "shape": np.array(shape, I32),
        "shape_signature": np.array(signature, I32),
        "dtype": np.object_ if tensor.type == RESOURCE else tensor.dtype.type,
        "quantization": (float(scales[0]), int(zeros[0])) if len(scales) == len(zeros) == 1 else (0.0, 0),
        "quantization_parameters": {
            "scales": scales.astype(F32),
            "zero_points": zeros.astype(I32),
            "quantized_dimension": given.axis if given and not block else 0,
            "block_size": block,
        },
        "sparsity_parameters": _sparsity(tensor.sparsity) if tensor.sparsity else {},
    }


def _sparsity(sparsity: Sparsity) -> Details:
    return {
        "traversal_order": np.array(sparsity.traversal_order, I32),
        **({"block_map": np.array(sparsity.block_map, I32)} if sparsity.block_map else {}),
        "dim_metadata": list(map(_level, sparsity.levels)),
    }


def _level(level: Level) -> Details:
    if level.segments is None or level.indices is None:
        return {"format": 0, "dense_size": level.size}
    return {"format": 1, "array_segments": level.segments.astype(I32), "array_indices": level.indices.astype(I32)}
