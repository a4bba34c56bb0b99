"""Convolutions and pools as TFLite has them: two spatial axes or three, SAME or VALID. Channels must be last."""

from __future__ import annotations

import operator
from dataclasses import replace
from functools import partial, reduce

from lissom import ops
from lissom.conversion.tflite_forms.axes import flipped
from lissom.formats.tflite.options import Padding
from lissom.formats.tflite.write.exporters.quantize import grid_of
from lissom.graph import Value, build, pointwise
from lissom.ir import dims, dtypes
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, I32
from lissom.ir.padding import Widths, no_widths
from lissom.ir.types import replace_at
from lissom.lowerings.quantization import along
from lissom.ops.conv import Windowed
from lissom.passes.rules import Rules, is_private, primitive

rules, epilogues = Rules(), Rules()


def _around(widths: Widths) -> Widths:
    return ((0, 0), *widths, (0, 0))


def _with_window(op: Windowed, **changes: object) -> Windowed:
    return replace(op, window=replace(op.window, **changes))  # type: ignore[arg-type]


def _taps(x: Value, window: ops.Window, axis: int, count: Dim) -> list[Value]:
    """For each tap along a spatial axis, the slice of the padded image that it reads."""
    starts = (tap * window.dilations[axis] for tap in range(dims.static(window.kernel[axis])))
    return [x.narrow(axis + 1, start, count, window.strides[axis]) for start in starts]


@rules.on(ops.Conv, ops.Pool)
def explicit_border(result: Value, x: Value, *weights: Value) -> Value | None:
    op = result.op
    assert isinstance(op, Windowed)
    if not (border := op.window.border):
        return None
    padded = build.pad(x, _around(border.widths), border.mode, border.value)
    return x.graph.add(_with_window(op, border=None), padded, *weights)


@rules.on(ops.Conv, ops.ConvTranspose, ops.Pool)
def line_as_image(result: Value, *operands: Value) -> Value | None:
    op = result.op
    assert isinstance(op, Windowed)
    window = op.window
    if window.rank != 1:
        return None
    flat = ops.Window((1, *window.kernel), (1, *window.strides), (1, *window.dilations), ((0, 0), *window.pads))
    if isinstance(op, ops.Pool) and op.counted:
        op = replace(op, counted=((0, 0), *op.counted))
    return result.graph.add(replace(op, window=flat), *(x.unsqueeze(1) for x in operands)).squeeze(1)


@rules.on(ops.Conv)
def conv(result: Value, x: Value, weights: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.Conv)
    window, graph = op.window, x.graph
    is_builtin = window.rank == 2 or (window.rank == 3 and op.groups == 1)
    padding = Padding.of(window, x.shape[1:-1])
    if padding is None or (padding is Padding.SAME and not is_builtin):
        return graph.add(_with_window(op, pads=no_widths(window.rank)), build.pad(x, _around(window.pads)), weights)
    if is_builtin or not dims.is_static(window.kernel):
        return None
    # The first spatial axis joins the batch, once for each tap along it.
    inner, images = replace(op, window=window.without(0)), result.shape[0] * result.shape[1]
    terms = (
        graph.add(inner, cells.reshape((images, *x.shape[2:])), weights.narrow(1, tap, 1).squeeze(1))
        for tap, cells in enumerate(_taps(x, window, 0, result.shape[1]))
    )
    return reduce(operator.add, terms).reshape(result.shape)


@rules.on(ops.ConvTranspose)
def conv_transpose(result: Value, x: Value, weights: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.ConvTranspose)
    window, graph = op.window, x.graph
    if op.groups > 1 or window.rank > 3 or set(window.dilations) != {1}:
        # It is a convolution, with the kernel reversed, of the image with zeros between its cells.
        for axis, stride in enumerate(window.strides, 1):
            x, weights = _spaced(x, axis, stride), flipped(weights, axis)
        reach = tuple((span - 1 - a, span - 1 - b) for span, (a, b) in zip(window.spans, window.pads, strict=True))
        plain = replace(ops.Window.plain(window.kernel), dilations=window.dilations)
        full = replace(plain, pads=tuple((dims.maximum(a, 0), dims.maximum(b, 0)) for a, b in reach))
        crops = tuple((dims.minimum(a, 0), dims.minimum(b, 0)) for a, b in reach)
        return build.pad(graph.add(ops.Conv(full, op.groups, channels_last=True), x, weights), _around(crops))
    padding = Padding.of(window, result.shape[1:-1])
    multiplied = tuple(length * stride for length, stride in zip(x.shape[1:-1], window.strides, strict=True))
    if padding is Padding.VALID or (padding is Padding.SAME and result.shape[1:-1] == multiplied):
        return None
    whole = graph.add(_with_window(op, pads=no_widths(window.rank)), x, weights)
    return build.pad(whole, _around(tuple((-before, -after) for before, after in window.pads)))


def _spaced(x: Value, axis: int, stride: int) -> Value:
    if stride == 1:
        return x
    length, widths = x.shape[axis], replace_at(no_widths(x.rank + 1), axis + 1, (0, stride - 1))
    spaced = build.pad(x.unsqueeze(axis + 1), widths).reshape(replace_at(x.shape, axis, length * stride))
    return spaced.narrow(axis, 0, (length - 1) * stride + 1)


@rules.on(ops.Pool)
def pool(result: Value, x: Value) -> Value | None:
    op = result.op
    assert isinstance(op, ops.Pool)
    window = op.window
    is_static = dims.is_static(window.kernel)
    is_builtin = is_static and window.rank == 2 and set(window.dilations) == {1} and x.dtype == F32
    padding = Padding.of(window, x.shape[1:-1])
    if is_builtin and padding is not None and (op.counted or no_widths(2)) == no_widths(2):
        return None
    if padding is not Padding.VALID:
        return _padded_pool(op, x)
    if is_builtin:
        return None
    is_whole = [taps == span == n for taps, span, n in zip(window.kernel, window.spans, x.shape[1:-1], strict=True)]
    if not all(whole or isinstance(taps, int) for whole, taps in zip(is_whole, window.kernel, strict=True)):
        return None
    x = build.reduce(op.kind, x, [axis for axis, whole in enumerate(is_whole, 1) if whole])
    for axis in (axis for axis, whole in enumerate(is_whole) if not whole):
        taps = _taps(x, window, axis, result.shape[axis + 1])
        x = reduce(partial(pointwise, "max"), taps) if op.kind == "max" else reduce(operator.add, taps) / len(taps)
    return x


def _padded_pool(op: ops.Pool, x: Value) -> Value:
    window, graph = op.window, x.graph
    valid = replace(op, window=replace(window, pads=no_widths(window.rank)), counted=None)
    if op.kind == "max":
        # Delegates take a pad with zeros more readily, and after a ReLU zeros change no maximum.
        sees_image = set(window.dilations) == {1} and all(
            dims.at_least(taps, cells + 1)
            for taps, pair in zip(window.kernel, window.pads, strict=True)
            for cells in pair
        )
        lowest = 0 if sees_image and _is_never_negative(x) else dtypes.limits(x.dtype)[0]
        return graph.add(valid, build.pad(x, _around(window.pads), value=lowest))
    mean = graph.add(valid, build.pad(x, _around(window.pads)))
    for axis, (pads, counted) in enumerate(zip(window.pads, op.counted or no_widths(window.rank), strict=True)):
        if pads != counted:
            starts = build.arange(graph, mean.shape[axis + 1], I32).unsqueeze(1) * window.strides[axis] - pads[0]
            cells = starts + build.arange(graph, window.kernel[axis], I32) * window.dilations[axis]
            counts = (cells >= -counted[0]) & (cells < x.shape[axis + 1] + counted[1])
            mean = mean / along(build.reduce("mean", counts.cast(x.dtype), [1], keep_axes=False), mean, axis + 1)
    return mean


def _is_never_negative(x: Value) -> bool:
    if isinstance(x.op, ops.Dequantize) and (grid := grid_of(x)):
        return set(grid.zeros) == {dtypes.limits(grid.dtype)[0]}
    if primitive(x) == "clip":
        return all(bound.constant is not None and (bound.constant >= 0).all() for bound in x.operands[1:])
    return _is_never_negative(x.operands[0]) if isinstance(x.op, ops.Reshape) else primitive(x) == "relu"


@epilogues.on("add", "relu", "clip")
def next_to_its_layer(result: Value, x: Value, *constants: Value) -> Value | None:
    """Move a bias or an activation before the reshape or crop that parts it from its layer, so that it fuses."""
    if not isinstance(x.op, ops.Reshape | ops.Slice) or not is_private(x) or not x.rank or result.op is None:
        return None
    source = x.operands[0]
    if not _is_layer(source) or source.shape[-1] != x.shape[-1] or result.shape != x.shape:
        return None
    if any(c.constant is None or c.type.size != c.shape[-1] for c in constants):
        return None
    if isinstance(x.op, ops.Slice) and x.op.steps[-1] != 1:
        return None
    early = x.graph.add(result.op, source, *(c.reshape([-1]).with_rank(source.rank) for c in constants))
    return x.graph.add(x.op, early)


def _is_layer(x: Value) -> bool:
    if primitive(x) == "add" or isinstance(x.op, ops.Reshape | ops.Slice):
        return is_private(x) and _is_layer(x.operands[0])
    return is_private(x) and isinstance(x.op, ops.Conv | ops.ConvTranspose | ops.MatMul)
