"""Dropping the taps of a convolution that only ever meet its padding, as on an image smaller than the window."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from lissom import ops
from lissom.graph import Graph, Value
from lissom.ir import dims
from lissom.ir.types import replace_at
from lissom.passes.rules import Rules

rules = Rules()


def trim_windows(graph: Graph) -> None:
    rules.apply(graph)


@rules.on(ops.Conv)
def without_idle_taps(result: Value, x: Value, weights: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.Conv)
    window = op.window
    if weights.constant is None or weights.dtype.kind != "f" or window.border:
        return None
    for axis, at in enumerate(range(1, x.rank - 1) if op.channels_last else range(2, x.rank)):
        length, outputs, (before, after) = x.shape[at], result.shape[at], window.pads[axis]
        if not (isinstance(length, int) and isinstance(outputs, int) and isinstance(before, int)):
            continue
        # The last output's window reaches the image with its earliest tap, and the first output's with its latest.
        dilation, count = window.dilations[axis], weights.constant.shape[at]
        first = max(-(((outputs - 1) * window.strides[axis] - before) // dilation), 0)
        stop = min((before + length - 1) // dilation + 1, count)
        pads = before - first * dilation, after - (count - stop) * dilation
        is_smaller = 0 < stop - first < count and all(dims.at_least(pad, 0) for pad in pads)
        # An infinite weight makes NaN of the padding.
        if is_smaller and np.isfinite(weights.constant).all():
            kernel = replace_at(window.kernel, axis, stop - first)
            trimmed = replace(window, kernel=kernel, pads=replace_at(window.pads, axis, pads))
            return result.graph.add(replace(op, window=trimmed), x, weights.narrow(at, first, stop - first))
    return None
