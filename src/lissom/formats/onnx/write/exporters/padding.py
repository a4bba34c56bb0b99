"""Padding. The modes that ONNX lacks become a Gather by the one rule for border cells."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import numpy as np

from lissom import ops
from lissom.formats.mirroring import mirrors_once
from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor, exporter
from lissom.formats.onnx.write.exporters.patterns import parameter
from lissom.graph import Value, build, pointwise
from lissom.ir.dims import Dim
from lissom.ir.padding import PaddingMode, source_index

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
            front = [_border(x, axis, -before, before, mode)] if before != 0 else []
            back = [_border(x, axis, x.shape[axis], after, mode)] if after != 0 else []
            x = build.concat([*front, x, *back], axis)
        return x
    pads = out.extents.vector(pair[side] for side in (0, 1) for pair in widths)
    if mode is not PaddingMode.CONSTANT:
        return out.emit("Pad", x, pads, mode=_MODES[mode][0])
    return out.emit("Pad", x, pads, parameter(fill) if fill else np.array(op.padding.value, x.dtype))


def _border(x: Value, axis: int, start: Dim, count: Dim, mode: PaddingMode) -> Value:
    length = x.shape[axis]
    positions = build.arange(x.graph, count) + start
    cells, flips = source_index(mode, _Index(positions), _Index(x.graph.sizes([length])), _Index)
    border = build.gather(x, cells.value, axis)
    if mode is not PaddingMode.ANTI_PERIODIC:
        return border
    signs: Value = (1 - (flips % 2).value * 2).cast(x.dtype)
    return border * signs.reshape([count if other == axis else 1 for other in range(x.rank)])


@dataclass(frozen=True)
class _Index:
    """A tensor of integers with the arithmetic that `source_index` uses."""

    value: Value

    def apply(self, primitive: str, other: Any, swap: bool = False) -> _Index:
        operands = self.value, other.value if isinstance(other, _Index) else other
        return _Index(pointwise(primitive, *operands[:: -1 if swap else 1]))

    __add__, __sub__, __mul__ = partialmethod(apply, "add"), partialmethod(apply, "sub"), partialmethod(apply, "mul")
    __rsub__, __rmul__ = partialmethod(apply, "sub", swap=True), partialmethod(apply, "mul")
    __floordiv__, __mod__ = partialmethod(apply, "div"), partialmethod(apply, "mod")
    __neg__ = partialmethod(apply, "mul", -1)
    minimum, maximum = partialmethod(apply, "min"), partialmethod(apply, "max")
