"""Kernels that walk along one axis in order: running totals, and the place of an extreme."""

from __future__ import annotations

from collections.abc import Iterator

from lissom.codegen import Span
from lissom.ir import dims
from lissom.ir.dtypes import I64
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink, Writer
from lissom.kernels.core.view import View
from lissom.ops import ArgReduce, Cumulative


def cumulative(ctx: KernelContext, op: Cumulative, sink: Sink, x: View) -> None:
    if op.reverse:
        sink, x = sink.map(lambda view: _reversed(view, op.axis)), _reversed(x, op.axis)
    for k, line, out, columns in _lines(ctx, "cumulative", sink, x, op.axis):
        total = k.variable(k.constant(op.kind == "prod", op.accumulator(x.dtype), columns.lanes))
        for i in k.loop(k.size(x.shape[op.axis])):
            before, element = total.value, line[i].load(columns).to(total.like.dtype)
            total.value = before + element if op.kind == "sum" else before * element
            out[i].store(columns, (before if op.exclusive else total.value).to(x.dtype))


def arg_reduce(ctx: KernelContext, op: ArgReduce, sink: Sink, x: View) -> None:
    for k, line, out, columns in _lines(ctx, f"arg {op.kind}", sink, _reversed(x, op.axis) if op.last else x, op.axis):
        length = k.size(x.shape[op.axis])
        best, place = k.variable(line[0].load(columns)), k.variable(k.constant(0, I64, columns.lanes))
        for i in k.loop(length, 1):
            element = line[i].load(columns)
            wins = element > best.value if op.kind == "max" else element < best.value
            if element.is_float:
                # The first NaN beats everything.
                wins |= element.differs(element) & best.value.equals(best.value)
            best.value, place.value = k.select(wins, element, best.value), k.select(wins, i, place.value)
        out[0].store(columns, length - 1 - place.value if op.last else place.value)


def _lines(
    ctx: KernelContext, name: str, sink: Sink, x: View, axis: int
) -> Iterator[tuple[Kernel, Strided, Writer, Span]]:
    """Write a kernel whose body handles a few neighbouring lines, one in each lane. It sees them as [length, line]."""
    detail = sink.describe(f"{dims.show(x.shape)} along {axis}")
    sink, (x,) = sink.map(lambda view: view.expand(x.shape).move_axis(axis, 0)).collapse(x.move_axis(axis, 0), start=1)
    lanes = min(ctx.target.lanes_of(x.dtype), ctx.target.lanes) if x.strides[-1] == 1 else 1
    sink, x = sink.map(lambda view: view.move_axis(0, -2)), x.move_axis(0, -2)
    *outer, length, across = x.shape
    with ctx.kernel(name, detail, x.size) as k:
        source, out = k.tensor(x), sink.open(k)
        for indices, spans in ctx.rows(k, (*outer, across), ctx.nominal(length) * (2 + sink.cycles), lanes):
            for span in spans:
                yield k, source[indices], out[indices], span


def _reversed(view: View, axis: int) -> View:
    return view.narrow(axis, view.shape[axis] - 1, view.shape[axis], -1)
