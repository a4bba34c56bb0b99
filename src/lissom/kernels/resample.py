"""Resampling through a filter of any width, one axis at a time: cubic, antialiased, or of integers."""

from __future__ import annotations

from lissom.codegen import Val, maths
from lissom.codegen.maths.quadrants import nearest_whole
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import F32, F64, I64, DType
from lissom.ir.types import replace_at
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.ops import Resize, Sampling


def resample(ctx: KernelContext, op: Resize, sink: Sink, x: View) -> None:
    working = F32 if x.dtype == F32 else F64
    result = x.dtype
    *earlier, last = op.samplings
    for sampling in earlier:
        partial = ctx.temporary(working, replace_at(x.shape, sampling.axis, sampling.size))
        _along(ctx, op, sampling, Sink(partial), x, working)
        x = partial
    _along(ctx, op, last, sink, x, result)


def _along(ctx: KernelContext, op: Resize, sampling: Sampling, sink: Sink, x: View, result: DType) -> None:
    detail, axis = sink.describe(f"{dims.show(x.shape)} -> {dims.show(sink.shape)}"), sampling.axis
    cells, weights = _tables(ctx, op, sampling, x)
    taps = cells.shape[1]
    if axis == x.rank - 1:
        x, sink = x.new_axis(x.rank), sink.map(lambda view: view.new_axis(view.rank))
    lanes = 1 if sink.shape[-1] == 1 else ctx.target.lanes_of(weights.dtype)
    cycles = ctx.nominal(sink.shape[-1]) / lanes * (sink.cycles + 2 * ctx.nominal(taps))
    with ctx.kernel(f"resize {op.kind}", detail, sink.out.size * 2 * taps) as k:
        source, out = k.tensor(x), sink.open(k)
        for position in ctx.nest(k, sink.shape[:-1], cycles):
            cell, weight = (k.tensor(table)[position[axis]].base for table in (cells, weights))
            for span in k.spans(k.size(sink.shape[-1]), lanes=lanes):
                total = k.variable(k.constant(0, weights.dtype, lanes))
                for tap in k.loop(k.size(taps)):
                    # A weight of 0 would let in a NaN from a cell that does not count.
                    with k.when(weight[tap].differs(0)):
                        value = source[(*position[:axis], cell[tap], *position[axis + 1 :])].load(span)
                        # Not fused, so that an integer halfway between two rounds alike on every target.
                        total.value += value.to(weights.dtype) * weight[tap]
                out[position].store(span, _saturated(total.value, result) if result.kind in "iu" else total.value)


def _saturated(x: Val, dtype: DType) -> Val:
    lowest, highest = dtypes.limits(dtype)
    return x.k.select(x >= highest, highest, nearest_whole(maths.at_least(x, lowest)).to(dtype))


def _tables(ctx: KernelContext, op: Resize, sampling: Sampling, x: View) -> tuple[View, View]:
    """The cells that each output reads along one axis, and their weights."""
    unit = dims.maximum(sampling.divisor, 1)
    width = dims.maximum(sampling.step, unit) if op.antialias else unit
    radius = 1 if op.kind == "linear" else 2
    reach = dims.ceildiv(radius * width, unit) if op.antialias else radius
    cells, weights = (ctx.temporary(kind, [sampling.size, 2 * reach]) for kind in (I64, F32 if x.dtype == F32 else F64))
    with ctx.kernel("resize taps", str(sampling.size)) as k:
        size, step, offset, divisor, taps = k.sizes((sampling.size, sampling.step, sampling.offset, unit, 2 * reach))
        last, real_divisor = k.size(x.shape[sampling.axis] - 1), k.lift(divisor).to(F64)
        stretch = k.lift(k.size(width)).to(F64) / real_divisor
        for index in k.loop(size):
            position = k.lift(index * step + offset)
            floor = k.select(position < 0, ~(~position // divisor), position // divisor)
            fraction = (position - floor * divisor).to(F64) / real_divisor
            cell_row, weight_row = (k.tensor(table)[index].base for table in (cells, weights))
            total = k.variable(k.constant(0, F64))
            for tap in k.loop(taps):
                away = k.lift(tap + 1 - k.size(reach))
                cell, weight = floor + away, _filter(op, maths.magnitude(away.to(F64) - fraction) / stretch)
                if op.exclude_outside:
                    weight = k.select((cell >= 0) & (cell <= last), weight, 0)
                cell_row[tap], weight_row[tap] = k.minimum(k.maximum(cell, 0), last), weight.to(weights.dtype)
                total.value += weight
            for tap in k.loop(taps):
                weight_row[tap] /= total.value.to(weights.dtype)
    return cells, weights


def _filter(op: Resize, distance: Val) -> Val:
    if op.kind == "linear":
        return maths.at_least(1.0 - distance, 0)
    k, a = distance.k, op.cubic_coefficient
    near = (distance * (a + 2) - (a + 3)) * (distance * distance) + 1.0
    far = ((distance - 5.0) * distance + 8.0) * distance * a - 4 * a
    return k.select(distance < 1, near, k.select(distance < 2, far, 0))
