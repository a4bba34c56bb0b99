"""Pools."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from lissom import ops
from lissom.formats.onnx.attributes import USize
from lissom.formats.onnx.importers.arithmetic import widened
from lissom.formats.onnx.importers.convolution import AutoPad, Ints, window_of
from lissom.formats.onnx.importers.patches import cells_met
from lissom.formats.onnx.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.ir import dims
from lissom.ir.dtypes import I64
from lissom.ir.padding import no_widths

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
    window = _rounded(window_of(x, kernel_shape, strides, dilations, pads, auto_pad), x, ceil_mode, auto_pad)
    pooled = node.graph.add(ops.Pool(window, "max", channels_last=False), x)
    if not node.wants(1):
        return [pooled]
    indices = _winning_indices(x, pooled, window)
    return [pooled, _column_major(indices, x) if storage_order else indices]


@importer("AveragePool")
def average_pool(
    x: Value,
    *,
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
    # The cells that ceil mode adds never count.
    pairs = zip(declared.pads, window.pads, strict=True)
    counted = tuple((before, dims.minimum(after, reached)) for (before, after), (_, reached) in pairs)
    is_counting = count_include_pad and counted != no_widths(window.rank)
    return x.graph.add(ops.Pool(window, "mean", counted if is_counting else None, channels_last=False), x)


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
    window = _rounded(window_of(x, kernel_shape, strides, dilations, pads, auto_pad), x, ceil_mode, auto_pad)
    powers = _powers(x, p)
    mean = x.graph.add(ops.Pool(window, "mean", window.pads, channels_last=False), powers)
    return pointwise("pow", mean * dims.product(window.kernel), 1 / p).cast(x.dtype)


@importer("GlobalAveragePool", "GlobalMaxPool")
def global_pool(x: Value, *, node: Context) -> Value:
    return build.global_pool("max" if node.operator == "GlobalMaxPool" else "mean", x, channels_last=False)


@importer("GlobalLpPool", since=2)
def global_lp_pool(x: Value, *, p: USize = 2) -> Value:
    return pointwise("pow", build.reduce("sum", _powers(x, p), range(2, x.rank)), 1 / p).cast(x.dtype)


def _powers(x: Value, p: int) -> Value:
    x.graph.checks.require(p > 0, "p must be positive")
    return pointwise("pow", pointwise("abs", widened(x)), p)


def _rounded(window: ops.Window, x: Value, ceil_mode: bool, auto_pad: AutoPad) -> ops.Window:
    """Automatic padding has a size rule of its own, which ceil mode does not change."""
    return build.ceil_mode(window, x.shape[2:]) if ceil_mode and auto_pad in ("NOTSET", "") else window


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
