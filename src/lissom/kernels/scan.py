"""Kernels that walk along one axis in order: running totals, and the place of an extreme."""

from __future__ import annotations

from collections.abc import Iterator

from lissom.codegen import Span, Val, maths
from lissom.codegen.lanes import across
from lissom.ir import dims
from lissom.ir.dtypes import I32, I64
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
    if x.strides[op.axis] == 1 and not op.last and ctx.nominal(x.shape[op.axis]) >= ctx.target.lanes:
        _arg_reduce_in_vectors(ctx, op, sink.map(lambda view: view.move_axis(op.axis, -1)), x.move_axis(op.axis, -1))
        return
    # One line at a time, LLVM would branch on each comparison.
    x, name = _reversed(x, op.axis) if op.last else x, f"arg {op.kind}"
    for k, line, out, columns in _lines(ctx, name, sink, x, op.axis, strided_lanes=4):
        length = k.size(x.shape[op.axis])
        best, place = k.variable(line[0].load(columns)), k.variable(k.constant(0, I64, columns.lanes))
        for i in k.loop(length, 1):
            element = line[i].load(columns)
            wins = _beats(op, element, best.value)
            best.value, place.value = k.select(wins, element, best.value), k.select(wins, i, place.value)
        out[0].store(columns, length - 1 - place.value if op.last else place.value)


def _arg_reduce_in_vectors(ctx: KernelContext, op: ArgReduce, sink: Sink, x: View) -> None:
    """Each lane finds the extreme among its own elements of a dense line, and the earliest of the best wins."""
    lanes = min(ctx.target.lanes_of(x.dtype), ctx.target.lanes)
    with ctx.kernel(f"arg {op.kind}", sink.describe(f"{dims.show(x.shape)} in vectors"), x.size) as k:
        length = k.size(x.shape[-1])
        for indices in ctx.nest(k, x.shape[:-1], 4 * ctx.nominal(x.shape[-1]) / lanes + 30):
            line = k.tensor(x)[indices]
            # Until a lane finds better, it stands for the first element.
            best, turns = k.variable(k.splat(line.base[0], lanes)), k.variable(k.constant(-1, I32, lanes))
            for span in k.spans(length, lanes=lanes):
                element = span.keep(line.load(span), best.value)
                wins, turn = _beats(op, element, best.value), k.lift(span.start // lanes).to(I32)
                best.value, turns.value = k.select(wins, element, best.value), k.select(wins, turn, turns.value)
            extreme = across(best.value, maths.maximum if op.kind == "max" else maths.minimum)
            is_best = best.value.equals(extreme) | best.value.differs(best.value)
            places = k.select(is_best, turns.value.to(I64) * lanes + k.iota(I64, lanes), length)
            sink.open(k)[indices].store(Span.whole(0, 1), k.lift(k.maximum(across(places, maths.minimum), 0)))


def _beats(op: ArgReduce, element: Val, best: Val) -> Val:
    wins = element > best if op.kind == "max" else element < best
    # The first NaN beats everything.
    return wins | (element.differs(element) & best.equals(best)) if element.is_float else wins


def _lines(
    ctx: KernelContext, name: str, sink: Sink, x: View, axis: int, strided_lanes: int = 1
) -> Iterator[tuple[Kernel, Strided, Writer, Span]]:
    """Write a kernel whose body handles a few neighbouring lines, one in each lane. It sees them as [length, line]."""
    detail = sink.describe(f"{dims.show(x.shape)} along {axis}")
    sink, (x,) = sink.map(lambda view: view.expand(x.shape).move_axis(axis, 0)).collapse(x.move_axis(axis, 0), start=1)
    lanes = min(ctx.target.lanes_of(x.dtype), ctx.target.lanes)
    lanes = lanes if x.strides[-1] == 1 else 1 if x.shape[-1] == 1 else strided_lanes
    sink, x = sink.map(lambda view: view.move_axis(0, -2)), x.move_axis(0, -2)
    *outer, length, width = x.shape
    with ctx.kernel(name, detail, x.size) as k:
        source, out = k.tensor(x), sink.open(k)
        for indices, spans in ctx.rows(k, (*outer, width), ctx.nominal(length) * (2 + sink.cycles), lanes):
            for span in spans:
                yield k, source[indices], out[indices], span


def _reversed(view: View, axis: int) -> View:
    return view.narrow(axis, view.shape[axis] - 1, view.shape[axis], -1)
