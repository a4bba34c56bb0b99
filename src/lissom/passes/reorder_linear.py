"""Cheaper orders of linear operators. Most change the rounding, so weights must be learned, and channels last."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from lissom import ops
from lissom.graph import Graph, Value, build
from lissom.ir import dims, dtypes
from lissom.ir.dims import Dim
from lissom.ir.padding import no_widths
from lissom.ir.types import replace_at
from lissom.passes.fold_affine import is_learned, layer_of
from lissom.passes.rules import Rules, is_private, split_constant

rules = Rules()

# So few output channels leave most of a vector empty.
FEW_CHANNELS = 8
FEW_PHASES = 8


def reorder_linear(graph: Graph) -> None:
    rules.apply(graph)


@rules.on(ops.Conv)
def mix_before_enlarging(result: Value, enlarged: Value, weights: Value) -> Value | None:
    """Move a 1x1 convolution ahead of an enlarging Resize. They commute, as each leaves the other's axes alone."""
    if not isinstance(resize := enlarged.op, ops.Resize) or not is_private(enlarged) or not _only_mixes(result):
        return None
    small = enlarged.operands[0]
    is_spatial = all(0 < sampling.axis < small.rank - 1 for sampling in resize.samplings)
    if not is_spatial or not dims.at_least(enlarged.type.size, 2 * small.type.size) or result.op is None:
        return None
    if resize.kind != "nearest" and not is_learned(result):
        return None
    return result.graph.add(resize, result.graph.add(result.op, small, weights))


@rules.on(ops.Conv)
def merge_layers(result: Value, middle: Value, weights: Value) -> Value | None:
    """Merge two 1x1 convolutions with no activation between them, unless they are a bottleneck."""
    layer = layer_of(middle)
    if not layer or not _only_mixes(result) or not _only_mixes(layer[0]) or not is_learned(result):
        return None
    (x, first), bias = layer[0].operands, layer[1]
    inputs, inner, outputs = dims.static_shape((first.shape[-1], middle.shape[-1], result.shape[-1]))
    if inputs * outputs >= inner * (inputs + outputs) or not is_learned(layer[0]) or result.op is None:
        return None
    merged = result.graph.add(result.op, x, weights @ first.reshape((inner, inputs)))
    return (
        merged
        if bias is None
        else merged + result.graph.add(result.op, bias.expand((*bias.shape[:-1], inner)), weights)
    )


@rules.on(ops.MatMul)
def merge_products(result: Value, middle: Value, second: Value) -> Value | None:
    """Merge two dense layers with no activation between them, where the second is narrow, as in a head."""
    layer = layer_of(middle)
    if not layer or not isinstance(layer[0].op, ops.MatMul) or second.constant is None:
        return None
    (x, first), bias = layer[0].operands, layer[1]
    if first.constant is None or any(w.type.size != dims.product(w.shape[-2:]) for w in (first, second)):
        return None
    (inputs, inner), outputs = dims.static_shape(first.shape[-2:]), dims.static(second.shape[-1])
    # Far less work, since the merged weights are dense even if these are pruned.
    if inputs * outputs * 4 > inner * (inputs + outputs) or not (is_learned(result) and is_learned(layer[0])):
        return None
    merged = x @ (first @ second)
    return merged if bias is None else merged + bias.expand((*bias.shape[:-1], inner)) @ second


@rules.on(ops.MatMul)
def scale_after_multiplying(result: Value, a: Value, b: Value) -> Value | None:
    """Move operands' scales into the product's epilogue, which saves a pass over all the keys of a cache."""
    if a.constant is not None or b.constant is not None or not dtypes.is_float(result.dtype):
        return None
    (a, first), (b, second) = _unscaled(a), _unscaled(b)
    return None if first == second == 1 else (a @ b) * (first * second)


def _unscaled(value: Value) -> tuple[Value, float]:
    if not is_private(value):
        return value, 1
    if (parts := split_constant(value, "mul")) and (scale := parts[1].scalar) and 2**-10 < abs(scale) < 2**10:
        return parts[0], scale
    if isinstance(value.op, ops.Reshape | ops.Transpose):
        inner, scale = _unscaled(value.operands[0])
        return (value, 1) if scale == 1 else (value.graph.add(value.op, inner), scale)
    return value, 1


@rules.on(ops.ConvTranspose)
def all_phases_at_once(result: Value, x: Value, weights: Value) -> Value | None:
    """One convolution gives each phase of the strides its own channels, which are then shuffled into place.

    The shuffle is free in one dimension. In more it pays where a convolution for each phase would be many or narrow.
    """
    op = result.op
    assert isinstance(op, ops.ConvTranspose)
    window, rank, channels = op.window, op.window.rank, result.shape[-1]
    is_plain = op.groups == 1 and op.channels_last and set(window.dilations) == {1} and dims.is_static(weights.shape)
    if not is_plain or not all(isinstance(before, int) and before >= 0 for before, _ in window.pads):
        return None
    if rank > 1 and math.prod(window.strides) <= FEW_PHASES and dims.at_least(channels, FEW_CHANNELS):
        return None
    # Each such axis doubles the convolutions, and joining their results keeps an epilogue from fusing.
    uneven = sum(taps % stride != 0 for taps, stride in zip(window.kernel, window.strides, strict=True))
    if uneven and math.prod(window.strides) < 4 << uneven:
        return None
    # Before cropping, output q * stride + phase gets input q - lag from the tap at lag * stride + phase.
    skipped, size = [], []
    for axis, (taps, stride, (before, _)) in enumerate(zip(window.kernel, window.strides, window.pads, strict=True), 1):
        skipped.append(dims.minimum(before // stride, dims.maximum(taps // stride - 1, 0)))
        size.append(dims.maximum(dims.ceildiv(before + result.shape[axis], stride), x.shape[axis]) - skipped[-1])

    def phases(filters: Value, axis: int) -> Value:
        """Each phase's result [batch, *size, *phases, channels]. Filter axes before `axis` are already split."""
        if axis == rank:
            return _phases(x, filters, skipped, size)
        at, stride = 2 * axis + 1, window.strides[axis]
        lags, longer = divmod(dims.static(filters.shape[at]), stride)
        padded = build.pad(filters, replace_at(no_widths(filters.rank), at, (0, stride - longer)))
        grid = padded.reshape(replace_at(padded.shape, at, lags + 1, stride))
        # Phases with a tap fewer go apart: a zero in its place would let in a NaN from outside their windows.
        groups = [grid.narrow(at + 1, 0, longer), grid.narrow(at + 1, longer, stride - longer).narrow(at, 0, lags)]
        return build.concat([phases(group, axis + 1) for group in groups if group.shape[at + 1]], 1 + rank + axis)

    order = (0, *(axis for spatial in range(1, rank + 1) for axis in (spatial, spatial + rank)), -1)
    image = phases(weights, 0).transpose(order)
    image = image.reshape((x.shape[0], *(n * stride for n, stride in zip(size, window.strides, strict=True)), channels))
    for axis, (skip, stride, (before, _)) in enumerate(zip(skipped, window.strides, window.pads, strict=True), 1):
        image = image.narrow(axis, before - skip * stride, result.shape[axis])
    return image


def _phases(x: Value, filters: Value, skipped: Sequence[Dim], size: Sequence[Dim]) -> Value:
    """Convolve by filters [channels, lag, phase, lag, phase, ..., inputs], giving [batch, *size, *phases, channels]."""
    lag_axes, phase_axes = range(1, filters.rank - 1, 2), range(2, filters.rank - 1, 2)
    lags, shape = filters.shape[1:-1:2], (x.shape[0], *size, *filters.shape[2:-1:2], filters.shape[0])
    if 0 in lags:
        return build.full(x.graph, shape, 0, x.dtype)
    for axis, count in zip(lag_axes, lags, strict=True):
        filters = filters.narrow(axis, count - 1, count, -1)
    filters = filters.transpose((*phase_axes, 0, *lag_axes, -1))
    filters = filters.reshape((dims.product(shape[len(size) + 1 :]), *lags, filters.shape[-1]))
    axes = zip(lags, skipped, size, x.shape[1:], strict=False)
    pads = tuple((count - 1 - skip, length + skip - given) for count, skip, length, given in axes)
    conv = ops.Conv(replace(ops.Window.plain(lags), pads=pads), channels_last=True)
    return x.graph.add(conv, x, filters).reshape(shape)


def _only_mixes(value: Value) -> bool:
    """Whether this comes from a plain 1x1 convolution."""
    return dtypes.is_float(value.dtype) and value.op == ops.Conv(
        ops.Window.plain([1] * (value.rank - 2)), channels_last=True
    )
