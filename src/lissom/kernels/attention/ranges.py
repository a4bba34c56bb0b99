"""The range of keys that a mask shows to each query. Attention skips the others."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.codegen import Index, Span, Val
from lissom.codegen.lanes import in_any_lane
from lissom.ir import dims
from lissom.ir.dtypes import BOOL
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.ops.fused import HIDING, VisibleRange


def visible_range(ctx: KernelContext, op: VisibleRange, sink: Sink, mask: View) -> None:
    lanes = ctx.target.lanes_of(mask.dtype)
    with ctx.kernel("visible range", dims.show(mask.shape)) as k:
        length = k.size(mask.shape[-1])
        for indices in ctx.nest(k, mask.shape[:-1], ctx.nominal(mask.shape[-1]) / lanes + 20):
            row, hidden = k.tensor(mask)[indices], [k.variable(0), k.variable(0)]
            # From each end, first whole vectors and then single keys.
            for is_back, count in enumerate(hidden):
                for step in (lanes, 1):
                    goes_on = k.variable(k.lift(length) >= count.value + step)
                    with k.while_(lambda: goes_on.value):
                        x = row.load(Span.whole(length - count.value - step if is_back else count.value, step))
                        shown = (x if op.shown_by else ~x) if mask.dtype == BOOL else ~(x <= HIDING)
                        count.value += k.select(in_any_lane(shown), 0, step)
                        goes_on.value = ~in_any_lane(shown) & (count.value + step <= length)
            front, back = (k.select(count.value < length, count.value, 0) for count in hidden)
            sink.open(k)[indices].store(Span.whole(0, 2), k.vector([front, length - back]))


def union(k: Kernel, ranges: Sequence[Strided], count: Index = 1, stride: Index = 0) -> tuple[Val, Val]:
    """The first key and the end of the keys in any of these ranges, and in `count` neighbours of each."""
    first, stop = (k.variable(ranges[0][side].base[0]) for side in (0, 1))
    for neighbour in k.loop(count):
        for own in ranges:
            first.value = k.minimum(first.value, own[0].base[neighbour * stride])
            stop.value = k.maximum(stop.value, own[1].base[neighbour * stride])
    return first.value, stop.value
