"""Storing weights in less room: as float16, and in sparse form. Operators restore them, once, as a model loads."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lissom.formats.storage import WriteOptions
from lissom.formats.tflite.schema import Level, Sparsity
from lissom.formats.tflite.write.draft import LAYERS, DraftOperator, DraftSubgraph, DraftTensor
from lissom.ir.dtypes import F16, F32, I8, I32, U8, U16, Array

# The inputs that may be weights.
_WEIGHTS = {kind: (weights,) for kind, (_, weights, _) in LAYERS.items()} | {"BATCH_MATMUL": (0, 1), "GATHER": (0,)}
# What the extra tensors and operator take in the file.
_OVERHEAD_BYTES = 256


def shrink_weights(subgraph: DraftSubgraph, storage: WriteOptions) -> None:
    restoring: list[DraftOperator] = []
    restored: dict[DraftTensor, DraftTensor] = {}

    def through(kind: str, stored: DraftTensor, like: DraftTensor) -> DraftTensor:
        restoring.append(DraftOperator(kind, [stored], [replace(like, data=None)]))
        return restoring[-1].outputs[0]

    def shrunk(x: DraftTensor, is_layer: bool) -> DraftTensor:
        if storage.halve_weights and (half := _halved(x)):
            return through("DEQUANTIZE", shrunk(half, is_layer), x)
        if storage.sparse and is_layer and (sparse := _compressed(x)):
            return through("DENSIFY", sparse, x)
        return x

    for operator in subgraph.operators:
        for place in _WEIGHTS.get(operator.kind, ()):
            if (x := operator.inputs[place]) not in restored:
                restored[x] = shrunk(x, operator.kind in LAYERS)
            operator.inputs[place] = restored[x]
    subgraph.operators[:0] = restoring


def _halved(x: DraftTensor) -> DraftTensor | None:
    if x.data is None or x.dtype != F32 or not x.data.size or not np.abs(x.data).max() <= np.finfo(F16).max:
        return None
    return DraftTensor.of(x.data.astype(F16))


def _compressed(x: DraftTensor) -> DraftTensor | None:
    """The tensor in CSR form along its last axis, if most elements are zero and that is smaller."""
    dense = x.data
    if dense is None or x.dtype not in (F32, F16, I8) or (x.grid and any(x.grid.zeros)):
        return None
    if not 0 < 2 * np.count_nonzero(dense) <= dense.size:
        return None
    rows = dense.reshape(-1, dense.shape[-1])
    present = rows != 0
    segments, indices = _narrowest(np.append(0, present.sum(1).cumsum())), _narrowest(present.nonzero()[1])
    values = rows[present]
    if values.nbytes + segments.nbytes + indices.nbytes + _OVERHEAD_BYTES >= dense.nbytes:
        return None
    levels = (*map(Level, dense.shape[:-1]), Level(0, segments, indices))
    return replace(x, data=values, sparsity=Sparsity(tuple(range(dense.ndim)), (), levels))


def _narrowest(numbers: Array) -> Array:
    return numbers.astype(next(dtype for dtype in (U8, U16, I32) if numbers.max() <= np.iinfo(dtype).max))
