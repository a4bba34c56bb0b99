"""Operators as users and file formats think of them, spelled in core operators."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Literal

import numpy as np

from lissom import ops
from lissom.graph.graph import Graph
from lissom.graph.value import Operand, Value, pointwise
from lissom.ir import dims, limits
from lissom.ir.dims import Dim
from lissom.ir.dtypes import I64, DType
from lissom.ir.padding import Padding, PaddingMode, Widths, no_widths
from lissom.ir.types import replace_at
from lissom.ops.reduce import Reduction

# Exporters write some vast number for "to the end", if not one that `is_endless`.
_VAST = 10**7
_LONGEST_FORMULA = 1000


def where(condition: Value, if_true: Operand, if_false: Operand) -> Value:
    return pointwise("where", condition, if_true, if_false)


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else parts[0].graph.add(ops.Concat(parts[0].axis(axis)), *parts)


def is_endless(index: Dim) -> bool:
    """Whether a bound or step is beyond every axis, or is an extreme of int32, which exporters write for that."""
    if isinstance(index, int):
        return abs(index) >= limits.MOST_TENSOR_BYTES or abs(index) in (2**31 - 1, 2**31)
    return abs(dims.constant_term(index)) >= 1 << 62


def slice_axis(
    x: Value, axis: int, start: Dim | None, stop: Dim | None, step: int = 1, *, start_on_axis: bool = False
) -> Value:
    """Python's slicing on one axis: negative bounds count from the end, and all are clamped.

    With `start_on_axis`, a backward slice that starts before the axis takes element 0, as in ONNX.
    """
    checks, length = x.graph.checks, x.shape[x.axis(axis)]
    checks.require(step != 0, "a slice's step cannot be 0")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(bound: Dim | None, default: Dim, low: Dim) -> Dim:
        if bound is None:
            return default
        if is_endless(bound):
            return high if dims.constant_term(bound) > 0 else low
        if isinstance(bound, int) and bound >= _VAST and checks.can_assume(bound, length):
            return high
        negative = is_negative(x.graph, bound)
        if negative == 0:
            return dims.minimum(bound, high)
        return dims.maximum(bound + length if negative == 1 else dims.minimum(bound + negative * length, high), low)

    first = clamped(start, low if step > 0 else high, dims.minimum(0, high) if start_on_axis else low)
    last = clamped(stop, high if step > 0 else low, low)
    reach = last - first if step > 0 else first - last
    if is_endless(step):
        # Only the first element is taken, and arithmetic on such a step would overflow.
        return x.narrow(axis, dims.maximum(first, 0), dims.minimum(dims.maximum(reach, 0), 1))
    count = dims.maximum(dims.ceildiv(reach, abs(step)), 0)
    if not checks.may_assume_about(count) and len(str(count)) > _LONGEST_FORMULA:
        # Allowing for either sign repeats each bound, so a chain of slices would grow exponentially.
        cut = x.graph.sizes([dims.maximum(first, 0), count])
        x.graph.add_many(ops.Measure((first := x.graph.symbol(), count := x.graph.symbol())), cut)
    return x.narrow(axis, first, count, step)


def is_negative(graph: Graph, index: Dim) -> Dim:
    """1 if an index counts from the end, else 0. Only for data, or in a general graph, may that stay open."""
    if graph.checks.may_assume_about(index):
        return 0 if graph.checks.decide(index, 0, likely=not dims.at_least(0, index)) else 1
    return 0 if graph.checks.proves(index, 0) else dims.minimum(dims.maximum(-index, 0), 1)


def split(x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    x.graph.checks.equal(sum(sizes), x.shape[x.axis(axis)], "parts that add up to {} cannot split an axis of length {}")
    return [x.narrow(axis, start, size) for start, size in zip(accumulate([0, *sizes]), sizes, strict=False)]


def pad(x: Value, widths: Widths, mode: PaddingMode = PaddingMode.CONSTANT, value: float = 0) -> Value:
    """Pad every axis. A negative width crops, before any padding."""
    x.graph.checks.require(len(widths) == x.rank, f"{len(widths)} pairs of pads for {x.rank} axes")
    for axis, (before, after) in enumerate(widths):
        front, back = dims.maximum(-before, 0), dims.maximum(-after, 0)
        x = x.narrow(axis, front, x.shape[axis] - front - back)
    widths = tuple((dims.maximum(before, 0), dims.maximum(after, 0)) for before, after in widths)
    return x if widths == no_widths(x.rank) else x.graph.add(ops.Pad(Padding(widths, mode, value)), x)


def tile(x: Value, repeats: Sequence[Dim]) -> Value:
    x.graph.checks.require(len(repeats) == x.rank, f"{len(repeats)} repeats for {x.rank} axes")
    pairs = list(zip(repeats, x.shape, strict=True))
    spread = x.reshape([dim for length in x.shape for dim in (1, length)]).expand(
        [dim for pair in pairs for dim in pair]
    )
    return spread.reshape([times * length for times, length in pairs])


def iota(like: Value, axis: int) -> Value:
    """The index along one axis of `like`, in a shape that broadcasts against it."""
    length = like.shape[axis]
    return like.graph.add(ops.Iota(length)).reshape(replace_at([1] * like.rank, like.axis(axis), length))


def gather(data: Value, indices: Value, axis: int) -> Value:
    return data.graph.add(ops.Gather(data.axis(axis)), data, indices)


def element_indices(indices: Value, axis: int) -> list[Value]:
    """Index operands for `Gather(0)` or `Scatter` that follow `indices` along one axis only."""
    return [indices if other == indices.axis(axis) else iota(indices, other) for other in range(indices.rank)]


def tuple_indices(indices: Value, batch_axes: int = 0) -> list[Value]:
    """Index operands for `Gather(0)` or `Scatter` from a tensor whose last axis holds coordinates."""
    count = indices.shape[-1] if indices.rank else 0
    indices.graph.checks.require(
        isinstance(count, int) and 0 < count <= limits.MOST_AXES, f"{indices.type} does not hold coordinates"
    )
    coordinates = [indices.narrow(-1, i, 1).squeeze(-1) for i in range(dims.static(count))]
    return [iota(coordinates[0], axis) for axis in range(batch_axes)] + coordinates


def reduce(kind: Reduction, x: Value, axes: Iterable[int], keep_axes: bool = True) -> Value:
    axes = tuple(sorted(set(x.axes(axes))))
    if not axes:
        return x
    reduced = x.graph.add(ops.Reduce(kind, axes), x)
    return reduced if keep_axes else reduced.squeeze(*axes)


def spatial_size(x: Value, channels_last: bool) -> tuple[Dim, ...]:
    return x.shape[1:-1] if channels_last else x.shape[2:]


def per_channel(vector: Value, image: Value, channels_last: bool) -> Value:
    """A vector with one element for each channel, shaped to broadcast against an image."""
    axis = image.axis(-1 if channels_last else 1)
    length = image.graph.checks.equal(vector.type.size, image.shape[axis], "{} values do not fit {} channels")
    return vector.reshape(replace_at([1] * image.rank, axis, length))


def global_pool(kind: Literal["max", "mean"], x: Value, channels_last: bool) -> Value:
    window = ops.Window.plain(spatial_size(x, channels_last))
    return x.graph.add(ops.Pool(window, kind, channels_last=channels_last), x)


def ceil_mode(window: ops.Window, size: Sequence[Dim]) -> ops.Window:
    """Add the padding that lets a last, partial window in, unless it would start beyond the image."""
    pads = []
    for length, span, stride, (before, after) in zip(size, window.spans, window.strides, window.pads, strict=True):
        steps = dims.minimum(dims.ceildiv(before + length + after - span, stride), (before + length - 1) // stride)
        pads.append((before, dims.maximum(steps * stride + span - before - length, 0)))
    return replace(window, pads=tuple(pads))


def overhanging(window: ops.Window, size: Sequence[Dim]) -> ops.Window:
    """Add the padding that gives one position to a window that overhangs the image by less than a stride."""
    pads = []
    for length, span, stride, (before, after) in zip(size, window.spans, window.strides, window.pads, strict=True):
        # No image is empty, and the fewer times a formula mentions its length, the slower it grows through a network.
        padded, shortest = before + length + after, before + 1 + after
        if not dims.at_least(shortest, span):
            reach = span if dims.at_least(shortest + stride - 1, span) else dims.minimum(span, padded + stride - 1)
            padded = dims.maximum(padded, reach)
        pads.append((before, padded - before - length))
    return replace(window, pads=tuple(pads))


def full(graph: Graph, shape: Sequence[Dim], fill: float, dtype: DType) -> Value:
    return graph.constant(np.array(fill).astype(dtype)).expand(shape)


def arange(graph: Graph, count: Dim, dtype: DType = I64) -> Value:
    return graph.add(ops.Iota(count)).cast(dtype)


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([part.unsqueeze(axis) for part in parts], axis)


def unstack(x: Value, axis: int, count: int) -> list[Value]:
    return [part.squeeze(axis) for part in split(x, axis, [1] * count)]
