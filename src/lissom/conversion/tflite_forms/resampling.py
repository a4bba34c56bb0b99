"""Padding modes and resizes that TFLite lacks, as gathers."""

from __future__ import annotations

from lissom import ops
from lissom.formats.mirroring import mirrors_once
from lissom.formats.tflite.write.exporters.movement import MIRRORS
from lissom.formats.tflite.write.exporters.resize import resize_options
from lissom.graph import Value
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import F32, I32
from lissom.ir.padding import PaddingMode
from lissom.lowerings.gathers import padded_cells, resized_axis
from lissom.lowerings.resizing import rounded
from lissom.passes.rules import Rules

rules = Rules()


@rules.on(ops.Pad)
def pad_by_gathering(result: Value, x: Value, *_: Value) -> Value | None:
    assert isinstance(result.op, ops.Pad)
    mode, widths = result.op.padding.mode, result.op.padding.widths
    padded = [(axis, pair) for axis, pair in enumerate(widths) if pair != (0, 0)]
    if mode is PaddingMode.CONSTANT or (mode in MIRRORS and mirrors_once(x, result.op.padding)):
        return None
    for axis, (before, _after) in padded:
        x = padded_cells(x, axis, -before, result.shape[axis], mode, I32)
    return x


@rules.on(ops.Resize)
def resize_by_gathering(result: Value, x: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.Resize)
    if resize_options(op, x) is not None:
        return None
    if op.kind != "nearest":
        if op.antialias and not all(dims.is_static((each.step, each.divisor)) for each in op.samplings):
            return None
        if x.dtype.itemsize <= 2 and dtypes.is_integer(x.dtype):
            return rounded(x.graph.add(op, x.cast(F32)), x.dtype)
        if x.dtype != F32:
            return None
    for sampling in op.samplings:
        x = resized_axis(op, x, sampling, I32)
    return x
