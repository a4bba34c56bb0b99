"""Pools."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce
from typing import Literal

import numpy as np

from lissom import ops
from lissom.formats.onnx.attributes import USize
from lissom.formats.onnx.read.importers.arithmetic import widened
from lissom.formats.onnx.read.importers.convolution import AutoPad, Ints, window_of
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.ir import dims
from lissom.ir.dtypes import I64
from lissom.ir.padding import Widths, grown, no_widths
from lissom.lowerings.gathers import cells_met

# Up to this many cells in a window, a pool's indices are found with a few nodes for each cell.
MOST_UNROLLED_CELLS = 64


@importer("MaxPool")
def max_pool(
    x: Value,
    *,
    node: Context,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: bool = False,
    strides: Ints = (),
) -> list[Value]:
    window = pool_window(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    pooled = _pooled(x, window, "max")
    if not node.wants(1):
        return [pooled]
    if 0 in pooled.shape:
        return [pooled, pooled.cast(I64)]
    indices = _winning_indices(x, pooled, window)
    return [pooled, _column_major(indices, x) if storage_order else indices]


@importer("AveragePool")
def average_pool(
    x: Value,
    *,
    node: Context,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    declared = window_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    window = _rounded(declared, x, ceil_mode, auto_pad)
    if not count_include_pad:
        return _pooled(x, window, "mean")
    # ONNX Runtime's quantised and older kernels divide by the whole window, wherever it ends.
    if node.operator == "QLinearAveragePool" or (node.opset < 19 and not ceil_mode):
        return _pooled(x, window, "mean", window.pads)
    # The cells that rounding adds do not count.
    pairs = zip(declared.pads, window.pads, strict=True)
    counted = tuple((before, dims.minimum(after, reached)) for (before, after), (_, reached) in pairs)
    return _pooled(x, window, "mean", counted)


@importer("LpPool", since=2)
def lp_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: bool = False,
    dilations: Ints = (),
    p: USize = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    return lp_norms(x, pool_window(x, kernel_shape, strides, dilations, pads, auto_pad, ceil_mode), p)


@importer("GlobalAveragePool", "GlobalMaxPool")
def global_pool(x: Value, *, node: Context) -> Value:
    return build.global_pool("max" if node.operator == "GlobalMaxPool" else "mean", x, channels_last=False)


@importer("GlobalLpPool", since=2)
def global_lp_pool(x: Value, *, p: USize = 2) -> Value:
    return global_lp_norms(x, p)


def pool_window(
    x: Value, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: AutoPad, ceil_mode: bool = False
) -> ops.Window:
    return _rounded(window_of(x, kernel, strides, dilations, pads, auto_pad), x, ceil_mode, auto_pad)


def lp_norms(x: Value, window: ops.Window, p: float) -> Value:
    mean = _pooled(_powers(x, p), window, "mean", window.pads)
    return pointwise("pow", mean * dims.product(window.kernel), 1 / p).cast(x.dtype)


def global_lp_norms(x: Value, p: float) -> Value:
    return pointwise("pow", build.reduce("sum", _powers(x, p), range(2, x.rank)), 1 / p).cast(x.dtype)


def _powers(x: Value, p: float) -> Value:
    x.graph.checks.require(p > 0, "p must be positive")
    return pointwise("pow", pointwise("abs", widened(x)), p)


def _rounded(window: ops.Window, x: Value, ceil_mode: bool, auto_pad: AutoPad) -> ops.Window:
    """The window with the padding that its last position needs.

    Automatic padding has a size rule of its own, which ceil mode does not change. ONNX Runtime rounds the number of
    steps towards zero, so a window that overhangs the padded image by less than a stride still has one position.
    Exported models such as PaddleOCR's rely on that.
    """
    if auto_pad.startswith("SAME"):
        return window
    checks, size = x.graph.checks, x.shape[2:]
    if ceil_mode and auto_pad != "VALID":
        window = build.ceil_mode(window, size)
    elif not checks.may_assume_about(*size) and not dims.is_static(size):
        return build.overhanging(window, size)
    pads = []
    for length, span, stride, (before, after) in zip(size, window.spans, window.strides, window.pads, strict=True):
        padded = before + length + after
        is_partial = not checks.fits(padded, span) and checks.fits(padded + stride - 1, span)
        pads.append((before, span - before - length if is_partial else after))
    return replace(window, pads=tuple(pads))


def _pooled(x: Value, window: ops.Window, kind: Literal["max", "mean"], counted: Widths | None = None) -> Value:
    """The pool's result. It is empty if the window overhangs by a whole stride; two are an error."""
    axes = zip(grown(x.shape[2:], window.pads), window.spans, window.strides, strict=True)
    size = [
        (length - span) // stride + 1 if x.graph.checks.fits(length, span) else 1 - (span - length) // stride
        for length, span, stride in axes
    ]
    if 0 in size:
        return build.full(x.graph, (*x.shape[:2], *size), 0, x.dtype)
    counted = None if counted == no_widths(window.rank) else counted
    return x.graph.add(ops.Pool(window, kind, counted, channels_last=False), x)


def _winning_indices(x: Value, pooled: Value, window: ops.Window) -> Value:
    """For each window, the lowest flat index of a cell that holds its maximum."""
    nowhere = int(np.iinfo(I64).max)
    widths = (*no_widths(2), *window.pads)
    cells = build.pad(x, widths)
    indices = build.pad(x.graph.add(ops.Iota(x.type.size)).reshape(x.shape), widths, value=nowhere)
    if dims.static(dims.product(window.kernel)) > MOST_UNROLLED_CELLS:
        reach, taps = cells_met(x.graph, window, pooled.shape[2:]), range(2, 2 + window.rank)
        cells, indices = (x.graph.add(ops.Gather(2), padded, *reach) for padded in (cells, indices))
        return build.reduce("min", build.where(cells < pooled.unsqueeze(*taps), nowhere, indices), taps, False)

    def met(padded: Value, tap: tuple[int, ...]) -> Value:
        for axis, (offset, dilation, stride) in enumerate(zip(tap, window.dilations, window.strides, strict=True), 2):
            padded = padded.narrow(axis, offset * dilation, pooled.shape[axis], stride)
        return padded

    every = np.ndindex(dims.static_shape(window.kernel))
    candidates = (build.where(met(cells, tap) < pooled, nowhere, met(indices, tap)) for tap in every)
    return reduce(partial(pointwise, "min"), candidates)


def _column_major(indices: Value, x: Value) -> Value:
    """Flat indices into `x`, as they would be if its spatial axes were stored in reverse."""
    flipped = x.graph.add(ops.Iota(x.type.size)).reshape((*x.shape[:2], *x.shape[:1:-1]))
    table = flipped.transpose((0, 1, *range(x.rank - 1, 1, -1))).reshape([x.type.size])
    return build.gather(table, indices, 0)
