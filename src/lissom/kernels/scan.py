"""Running totals along one axis."""

from __future__ import annotations

from lissom.ir import dims
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.ops import Cumulative


def cumulative(ctx: KernelContext, op: Cumulative, sink: Sink, x: View) -> None:
    """A few neighbouring lines go together, one in each lane."""
    detail = sink.describe(f"{dims.show(x.shape)} along {op.axis}")
    if op.reverse:
        sink, x = sink.map(lambda view: view.reversed(op.axis)), x.reversed(op.axis)
    sink = sink.map(lambda view: view.expand(x.shape))
    sink, (x,) = sink.map(lambda view: view.move_axis(op.axis, 0)).collapse(x.move_axis(op.axis, 0), start=1)
    lanes = min(ctx.target.lanes_of(x.dtype), ctx.target.lanes) if x.strides[-1] == 1 else 1
    sink, x = sink.map(lambda view: view.move_axis(0, -2)), x.move_axis(0, -2)
    *outer, length, width = x.shape
    with ctx.kernel("cumulative", detail, x.size) as k:
        source, writer = k.tensor(x), sink.open(k)
        for indices, spans in ctx.rows(k, (*outer, width), ctx.nominal(length) * (2 + sink.cycles), lanes):
            for columns in spans:
                line, out = source[indices], writer[indices]
                total = k.variable(k.constant(op.kind == "prod", op.accumulator(x.dtype), lanes))
                for i in k.loop(k.size(length)):
                    before, element = total.value, line[i].load(columns).to(total.like.dtype)
                    total.value = before + element if op.kind == "sum" else before * element
                    out[i].store(columns, (before if op.exclusive else total.value).to(x.dtype))
