"""Transposed convolution, as one ordinary convolution for each phase of the strides."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lissom.ir import dims
from lissom.ir.limits import MOST_WINDOW_CELLS
from lissom.ir.types import TensorType
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import pointwise
from lissom.ops import Conv, ConvTranspose, Window

# Each phase is code of its own. Most of those that no weight accounts for would only write zeros.
MOST_PHASES, MOST_IDLE_PHASES = 2048, 64


def fits(op: ConvTranspose, w: TensorType) -> bool:
    if not dims.is_static((*w.shape, *op.window.kernel)):
        return False
    phases, taps = math.prod(op.window.strides), dims.static(dims.product(op.window.kernel))
    return phases <= min(MOST_PHASES, taps + MOST_IDLE_PHASES) and taps <= MOST_WINDOW_CELLS


def conv_transpose(
    ctx: KernelContext,
    op: ConvTranspose,
    sink: Sink,
    x: View,
    w: View,
    conv: Callable[[KernelContext, Conv, Sink, View, View], None],
) -> None:
    window = op.window
    for phases in np.ndindex(window.strides):
        part, cells, weights, dilations, pads = sink, x, w, [], []
        for axis, phase in enumerate(phases, 1):
            stride, dilation = window.strides[axis - 1], window.dilations[axis - 1]
            kernel, cropped = dims.static(window.kernel[axis - 1]), window.pads[axis - 1][0]
            # Before cropping, output q * stride + phase gets input q - lag from each tap at lag * stride + phase.
            taps = [tap for tap in range(kernel) if tap * dilation % stride == phase]
            spacing = stride // math.gcd(stride, dilation)
            weights = weights.narrow(axis, taps[-1] if taps else 0, len(taps), -spacing)
            lags = [tap * dilation // stride for tap in taps] or [0]
            start = (phase - cropped) % stride
            count = dims.maximum(dims.ceildiv(sink.shape[axis] - start, stride), 0)
            part = part.map(lambda view: view.narrow(axis, start, count, stride))
            first = (start + cropped - phase) // stride - lags[-1]
            end, length = first + count + lags[-1] - lags[0], x.shape[axis]
            low = dims.minimum(dims.maximum(first, 0), length)
            kept = dims.maximum(dims.minimum(end, length) - low, 0)
            cells = cells.narrow(axis, low, kept)
            before = dims.minimum(dims.maximum(-first, 0), end - first)
            pads.append((before, end - first - before - kept))
            dilations.append(dilation * spacing // stride)
        if part.out.size == 0:
            continue
        if weights.size == 0:
            # No tap reaches this phase, but the epilogue must still run.
            zeros = View.of(np.zeros((), w.dtype)).expand(part.shape)
            pointwise(ctx, replace(part, operands=(zeros, *part.operands)))
            continue
        phase_window = Window(weights.shape[1:-1], (1,) * window.rank, tuple(dilations), tuple(pads))
        conv(ctx, Conv(phase_window, op.groups, channels_last=True), part, cells, weights)
