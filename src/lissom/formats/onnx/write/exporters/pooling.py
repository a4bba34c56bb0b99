"""Pools."""

from __future__ import annotations

from dataclasses import replace

from lissom import ops
from lissom.formats.onnx.opsets import InexpressibleError
from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor, exporter
from lissom.formats.onnx.write.exporters.convolution import bordered, padding_attributes, spatial, window_attributes
from lissom.graph import Value, build
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import F16, F32
from lissom.ir.padding import Widths, grown, no_widths


@exporter(ops.Pool)
def pool(out: OnnxEmitter, op: ops.Pool, x: Value) -> Tensor:
    if x.dtype.kind in "iu" and x.dtype.itemsize == 2:
        return x.graph.add(op, x.cast(F32)).cast(x.dtype)
    window, nothing = op.window, no_widths(op.window.rank)
    if op.kind == "mean" and window.border and window.border.is_zero and window.pads == nothing:
        cells = window.border.widths
        return x.graph.add(replace(op, window=replace(window, pads=cells, border=None), counted=cells), x)
    x, window = bordered(x, window), replace(window, border=None)
    name, counted = "MaxPool" if op.kind == "max" else "AveragePool", op.counted or nothing
    if window.kernel == x.shape[2:] and window.pads == nothing:
        return out.emit(f"Global{name}", x) if x.dtype in (F16, F32) else build.reduce(op.kind, x, range(2, x.rank))
    if not dims.is_static(window.kernel):
        raise InexpressibleError(f"a pool's window cannot have the varying size {dims.show(window.kernel)}")

    padding = padding_attributes(x, window)
    # ONNX Runtime wants each pad shorter than the kernel.
    is_wide = any(dims.at_least(dims.maximum(*pair), n) for pair, n in zip(window.pads, window.kernel, strict=True))
    if padding is not None and not is_wide and counted in (nothing, window.pads):
        counts = 1 if op.kind == "mean" and counted != nothing else None
        return out.emit(name, x, **window_attributes(window), **padding, count_include_pad=counts)
    # ONNX Runtime's kernels differ on whether the cells that rounding adds count, unless no padding does.
    if counted == nothing and (rounded := _before_rounding(x, window)):
        plain, ceil_mode = rounded
        attributes = {**window_attributes(plain), **(padding_attributes(x, plain) or {}), "ceil_mode": ceil_mode}
        return out.emit(name, x, **attributes)

    unpadded = replace(op, window=replace(window, pads=nothing), counted=None)
    if op.kind == "max":
        return x.graph.add(unpadded, build.pad(x, spatial(window.pads), value=dtypes.limits(x.dtype)[0]))
    if counted == window.pads and (pads := _pads_that_keep_empty(x, window)) != window.pads:
        return out.emit(name, build.pad(x, spatial(pads)), **window_attributes(window))
    mean = x.graph.add(unpadded, build.pad(x, spatial(window.pads)))
    if counted == window.pads:
        return mean
    ones = build.full(x.graph, (1, 1, *grown(x.shape[2:], counted)), 1, x.dtype)
    absent = tuple((a - c, b - d) for (a, b), (c, d) in zip(window.pads, counted, strict=True))
    return mean / x.graph.add(unpadded, build.pad(ones, spatial(absent)))


def _pads_that_keep_empty(x: Value, window: ops.Window) -> Widths:
    """The window's pads, shortened where the result is empty.

    ONNX Runtime gives one position to a window that overhangs the padded image by less than a stride.
    """
    pads = []
    for length, span, stride, (before, after) in zip(
        x.shape[2:], window.spans, window.strides, window.pads, strict=True
    ):
        is_empty = dims.minimum(dims.maximum(span - before - length - after, 0), 1)
        pads.append((before, dims.maximum(after - (stride - 1) * is_empty, 0)))
    return tuple(pads)


def _before_rounding(x: Value, window: ops.Window) -> tuple[ops.Window, int | None] | None:
    """The window with static pads, and the `ceil_mode`, from which ONNX Runtime's rounding gives `window`."""
    size, befores = x.shape[2:], [before for before, _ in window.pads]
    if not dims.is_static(befores) or any(map(dims.at_least, befores, window.kernel)):
        return None
    for pads in (tuple((n, n) for n in befores), tuple((n, 0) for n in befores)):
        plain = replace(window, pads=pads)
        for rounding, ceil_mode in (build.overhanging, None), (build.ceil_mode, 1):
            if rounding(plain, size) == window:
                return plain, ceil_mode
    return None
