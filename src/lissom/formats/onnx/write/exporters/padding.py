"""Padding. The modes that ONNX lacks become a Gather by the one rule for border cells."""

from __future__ import annotations

import numpy as np

from lissom import ops
from lissom.formats.mirroring import mirrors_once
from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor, exporter
from lissom.formats.onnx.write.exporters.patterns import parameter
from lissom.graph import Value, build
from lissom.ir.dtypes import I64
from lissom.ir.padding import PaddingMode
from lissom.lowerings.gathers import padded_cells

# Each mode's name, and the opset that brought it.
_MODES = {
    PaddingMode.CONSTANT: ("constant", 1),
    PaddingMode.REFLECT: ("reflect", 1),
    PaddingMode.CLAMP_TO_EDGE: ("edge", 1),
    PaddingMode.WRAP: ("wrap", 19),
}


@exporter(ops.Pad)
def pad(out: OnnxEmitter, op: ops.Pad, x: Value, fill: Value | None = None) -> Tensor:
    mode, widths = op.padding.mode, op.padding.widths
    is_too_wide = mode is PaddingMode.REFLECT and not mirrors_once(x, op.padding)
    if mode not in _MODES or out.opset < _MODES[mode][1] or is_too_wide:
        for axis, (before, after) in enumerate(widths):
            front = [padded_cells(x, axis, -before, before, mode, I64)] if before != 0 else []
            back = [padded_cells(x, axis, x.shape[axis], after, mode, I64)] if after != 0 else []
            x = build.concat([*front, x, *back], axis)
        return x
    pads = out.extents.vector(pair[side] for side in (0, 1) for pair in widths)
    if mode is not PaddingMode.CONSTANT:
        return out.emit("Pad", x, pads, mode=_MODES[mode][0])
    return out.emit("Pad", x, pads, parameter(fill) if fill else np.array(op.padding.value, x.dtype))
