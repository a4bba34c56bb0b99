"""Shortening a pool's window where it lies mostly in padding, which a file may have to spell out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lissom import ops
from lissom.graph import Node, Value
from lissom.ir import dims
from lissom.ir.guards import Checks
from lissom.ir.padding import no_widths
from lissom.ir.types import replace_at
from lissom.lowerings.quantization import along


def trimmed_pool(node: Node) -> Value | None:
    """The same pool without the taps that only ever read padding."""
    op = node.op
    if not isinstance(op, ops.Pool) or op.window.border:
        return None
    (x,), window, shares = node.inputs, op.window, {}
    sizes, counts = (op.split(Checks(), y.type)[1] for y in (x, node.output))
    counted = op.counted or no_widths(window.rank)
    for axis, stride in enumerate(window.strides):
        numbers = sizes[axis], counts[axis], window.kernel[axis], *window.pads[axis], *counted[axis]
        if not dims.is_static(numbers) or window.dilations[axis] != 1:
            continue
        length, count, taps, before, after, counted_before, counted_after = dims.static_shape(numbers)
        front, back = max(before - (count - 1) * stride, 0), max(taps - before - length, 0)
        if not length < front + back < taps:
            continue
        kept, pads = taps - front - back, (before - front, after - back)
        window = replace(window, kernel=replace_at(window.kernel, axis, kept), pads=replace_at(window.pads, axis, pads))
        if counted[axis] != (0, 0):
            # The shorter window divides by all of its cells, and is then scaled to the original's divisor.
            starts = np.arange(count) * stride - before
            cells = np.minimum(starts + taps, length + counted_after) - np.maximum(starts, -counted_before)
            shares[axis], counted = kept / cells, replace_at(counted, axis, pads)
    if window == op.window:
        return None
    y = x.graph.add(replace(op, window=window, counted=None if counted == no_widths(window.rank) else counted), x)
    for axis, share in shares.items():
        y = y * along(x.graph.constant(share, y.dtype), y, axis + (1 if op.channels_last else 2))
    return y
