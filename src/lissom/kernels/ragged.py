"""Between padded batches and ragged ones."""

from __future__ import annotations

from dataclasses import dataclass

from lissom.codegen import Index, Val
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import I64
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.ops.ragged import LiveRanges, Repad, Unpad


@dataclass(frozen=True, eq=False)
class LiveRange:
    """A text's first live position, how many it has, and where they start among all live tokens."""

    first: Val
    length: Val
    start: Val

    @classmethod
    def of(cls, k: Kernel, ranges: View, text: Index) -> LiveRange:
        return cls(*(k.tensor(ranges)[text, column].base[0] for column in range(3)))


def live_ranges(ctx: KernelContext, op: LiveRanges, sinks: tuple[Sink, ...], flags: View) -> None:
    count = ctx.temporary(I64, ())
    with ctx.kernel("live ranges", dims.show(flags.shape)) as k:
        (texts, length), total = k.sizes(flags.shape), k.variable(0)
        for text in k.loop(texts):
            first, stop = k.variable(length), k.variable(0)
            for position in k.loop(length):
                is_live = k.tensor(flags)[text, position].base[0]
                first.value = k.minimum(first.value, k.select(is_live, position, length))
                stop.value = k.select(is_live, position + 1, stop.value)
            first.value = k.select(stop.value > 0, first.value, 0)
            for column, number in enumerate((first.value, stop.value - first.value, total.value)):
                k.tensor(sinks[0].out)[text, column].base[0] = number
            total.value += stop.value - first.value
        k.pointer(count)[0] = total.value
    ctx.measure(op.count, count, flags.size)


def unpad(ctx: KernelContext, op: Unpad, sink: Sink, x: View, ranges: View) -> None:
    padded = _by_text(x, ranges, op.group, op.axis)
    ragged = sink.map(lambda view: view.move_axis(op.axis, 0).expand(padded.shape))
    ragged, (padded,) = ragged.collapse(padded, start=2)
    ctx.launch("unpad", sink.describe(dims.show(x.shape)), 0, _unpad, ragged, padded, ranges)


def repad(ctx: KernelContext, op: Repad, sink: Sink, x: View, ranges: View) -> None:
    padded = sink.map(lambda view: _by_text(view, ranges, x.shape[0], op.axis))
    padded, (ragged,) = padded.collapse(x.move_axis(op.axis, 0).expand(padded.shape), start=2)
    ctx.launch("repad", sink.describe(dims.show(sink.shape)), 0, _repad, padded, ragged, ranges)


def _by_text(padded: View, ranges: View, group: Dim, axis: int) -> View:
    """A padded tensor as [texts, positions, ...]. Its ragged twin, expanded to that, has every token in text 0."""
    return padded.split_axis(0, ranges.shape[0], group).move_axis(axis + 1, 1)


def _unpad(ctx: KernelContext, k: Kernel, ragged: Sink, padded: View, ranges: View) -> None:
    lanes = min(ctx.target.lanes_of(padded.dtype), ctx.target.lanes)
    cycles = ctx.nominal(dims.product(padded.shape[2:])) / lanes * ragged.cycles
    for text, token in ctx.nest(k, padded.shape[:2], cycles):
        live = LiveRange.of(k, ranges, text)
        with k.when(token < live.length):
            source, out = k.tensor(padded)[text, live.first + token], ragged.open(k)[0, live.start + token]
            for indices in k.grid(k.sizes(padded.shape[2:-1])):
                for span in k.spans(k.size(padded.shape[-1]), lanes=lanes):
                    out[indices].store(span, source[indices].load(span))


def _repad(ctx: KernelContext, k: Kernel, padded: Sink, ragged: View, ranges: View) -> None:
    lanes = min(ctx.target.lanes_of(ragged.dtype), ctx.target.lanes)
    cycles = ctx.nominal(dims.product(padded.shape[2:])) / lanes * padded.cycles
    for text, position in ctx.nest(k, padded.shape[:2], cycles):
        live, out = LiveRange.of(k, ranges, text), padded.open(k)[text, position]
        token = position - live.first
        is_live, source = (token >= 0) & (token < live.length), k.tensor(ragged)[0, live.start + token]
        for copies in (True, False):
            with k.when(is_live if copies else ~is_live):
                for indices in k.grid(k.sizes(padded.shape[2:-1])):
                    for span in k.spans(k.size(padded.shape[-1]), lanes=lanes):
                        vector = source[indices].load(span) if copies else k.constant(0, ragged.dtype, lanes)
                        out[indices].store(span, vector)
