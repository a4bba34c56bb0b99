"""Nearest and linear resampling, of all axes in one pass."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.codegen import Index, Span, Val
from lissom.ir import dims
from lissom.ir.dtypes import I64, DType
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.ops import Resize, Sampling

# The code of a linear resize doubles with each axis.
MOST_AXES = 5

# The cells on either side of a position, and the weight of the second; or just one cell.
Taps = tuple[Index, Index, Val] | tuple[Index]


def resize(ctx: KernelContext, op: Resize, sink: Sink, x: View) -> None:
    detail = sink.describe(f"{dims.show(x.shape)} -> {dims.show(sink.shape)}")
    tables = {sampling.axis: _tables(ctx, op, sampling, x) for sampling in op.samplings}
    if x.rank - 1 in tables:
        x, sink = x.new_axis(x.rank), sink.map(lambda view: view.new_axis(view.rank))
    lanes = 1 if sink.shape[-1] == 1 else min(ctx.target.lanes_of(x.dtype), ctx.target.lanes)
    reads = 2 ** len(tables) if op.kind == "linear" else 1
    with ctx.kernel(f"resize {op.kind}", detail, sink.out.size * 3 * (reads - 1)) as k:
        source, out = k.tensor(x), sink.open(k)
        for position in ctx.nest(k, sink.shape[:-1], ctx.nominal(sink.shape[-1]) / lanes * (sink.cycles + reads)):
            taps = [
                _read(k, tables[axis], index) if axis in tables else (index,) for axis, index in enumerate(position)
            ]
            for span in k.spans(k.size(sink.shape[-1]), lanes=lanes):
                out[position].store(span, _interpolate(source, taps, span))


def _interpolate(source: Strided, taps: Sequence[Taps], span: Span) -> Val:
    if not taps:
        return source.load(span)
    first, *inner = taps
    low = _interpolate(source[first[0]], inner, span)
    if len(first) == 1:
        return low
    _, high, weight = first
    return low.k.fma(_interpolate(source[high], inner, span), weight, low * (1.0 - weight))


def _read(k: Kernel, tables: Sequence[View], index: Index) -> Taps:
    entries = [k.pointer(table)[index] for table in tables]
    return (entries[0],) if len(entries) == 1 else (entries[0], entries[1], entries[2])


def _tables(ctx: KernelContext, op: Resize, sampling: Sampling, x: View) -> list[View]:
    """The taps of each output along one axis, worked out once for the whole tensor."""
    kinds: list[DType] = [I64, I64, x.dtype] if op.kind == "linear" else [I64]
    tables = [ctx.temporary(dtype, [sampling.size]) for dtype in kinds]
    with ctx.kernel("resize taps", str(sampling.size)) as k:
        size, step, offset, divisor = k.sizes((sampling.size, sampling.step, sampling.offset, sampling.divisor))
        last = k.size(x.shape[sampling.axis] - 1)
        for index in k.loop(size):
            position = k.minimum(k.maximum(index * step + offset, 0), last * divisor)
            cell = position // divisor
            entries = [cell]
            if op.kind == "linear":
                # On a cell, both taps take half of it. A weight of 0 would let in a NaN from its neighbour.
                rest = k.lift(position % divisor)
                weight = k.select(rest > 0, rest.to(x.dtype) / k.lift(divisor).to(x.dtype), 0.5)
                entries += [cell + (rest > 0).to(I64), weight]
            for table, entry in zip(tables, entries, strict=True):
                k.pointer(table)[index] = entry
    return tables
