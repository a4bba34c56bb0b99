"""Resizing images, where a builtin samples at the very same positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from lissom import ops
from lissom.formats.tflite.write.draft import DraftTensor
from lissom.formats.tflite.write.emitter import TfliteEmitter, exporter
from lissom.graph import Value
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32

# Kernels find a cell in float32 or in 16-bit fractions, so a position must be exact there or clear of the cell's edge.
_CLEARANCE = 2**-15


def resize_options(op: ops.Resize, x: Value) -> dict[str, Any] | None:
    if x.rank != 4 or x.dtype != F32 or op.kind == "cubic" or op.antialias:
        return None
    if any(sampling.axis not in (1, 2) for sampling in op.samplings):
        return None
    same = _same_cells if op.kind == "nearest" else _same_positions
    for corners, centres in ((False, False), (False, True), (True, False)):
        if all(same(sampling, x.shape[sampling.axis], corners, centres) for sampling in op.samplings):
            return {"align_corners": corners, "half_pixel_centers": centres}
    return None


@exporter(ops.Resize)
def resize(e: TfliteEmitter, op: ops.Resize, x: Value) -> DraftTensor:
    if (options := resize_options(op, x)) is None:
        for sampling in op.samplings if op.antialias else ():
            e.static(sampling.step + sampling.divisor, "an antialiasing filter")
        e.refuse(f"{op.kind} Resize on {x.dtype}")
    kind = "RESIZE_NEAREST_NEIGHBOR" if op.kind == "nearest" else "RESIZE_BILINEAR"
    return e.emit(kind, x, e.sizes(e.result.shape[1:3]), **options)


def _same_positions(given: ops.Sampling, length: Dim, corners: bool, centres: bool) -> bool:
    if corners and not dims.at_least(given.size, 2):
        return False
    step, divisor = length - corners, given.size - corners
    same_step = given.step * divisor == step * given.divisor
    return same_step and 2 * given.offset * divisor == (step - divisor) * centres * given.divisor


def _same_cells(given: ops.Sampling, length: Dim, corners: bool, centres: bool) -> bool:
    numbers = length, given.size, given.step, given.offset, given.divisor
    if not dims.is_static(numbers):
        # Each cell is repeated a whole number of times.
        times = given.size // length
        if corners or not isinstance(times, int) or (not centres and times.bit_count() != 1):
            return False
        repeats = given.size == times * length and given.step * times == given.divisor
        return repeats and dims.at_least(given.offset, 0) and dims.at_least(given.step, given.offset + 1)
    old, new, step, offset, divisor = dims.static_shape(numbers)
    if new <= corners:
        return False
    index, scale = np.arange(new), (old - corners) / (new - corners)
    positions = (index + centres / 2) * scale + corners / 2
    error = 0 if (scale * 256).is_integer() else _CLEARANCE * index
    wanted = np.clip((index * step + offset) // divisor, 0, old - 1)
    return all(np.array_equal(np.minimum(np.floor(positions + e), old - 1), wanted) for e in (-error, error))
