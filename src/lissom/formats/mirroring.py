"""When a mirrored border can be written as one operator. ONNX Runtime and LiteRT both refuse to mirror twice."""

from __future__ import annotations

from lissom.graph import Value
from lissom.ir import dims
from lissom.ir.padding import Padding, PaddingMode


def mirrors_once(x: Value, padding: Padding) -> bool:
    """Whether no border is wider than what it mirrors.

    Where that is open, a graph that was read is bound by its source's engine. A graph that was built is not.
    """
    for length, pair in zip(x.shape, padding.widths, strict=True):
        room, width = length - (padding.mode is PaddingMode.REFLECT), dims.maximum(*pair)
        fits = not dims.at_least(width, room + 1) if x.graph.checks.general else dims.at_least(room, width)
        if width != 0 and not fits:
            return False
    return True
