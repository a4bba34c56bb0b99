"""The coordinates of a mask's true elements. The mask is taken flat, in blocks, so its shape does not matter."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lissom.codegen import Index, Span, Val
from lissom.ir import dims
from lissom.ir.dtypes import F64, I32, I64
from lissom.kernels import pointwise
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.selection.compaction import SLACK, count_passing, list_passing, measure_total
from lissom.ops import NonZero

# A block's positions stay in the first-level cache.
BLOCK = 4096
_LANES = 64
# Adding this rounds a float64 to an integer, and leaves that integer in the low bits.
_ROUNDER = 1.5 * 2**52


def non_zero(ctx: KernelContext, op: NonZero, sink: Sink, mask: View) -> None:
    mask, detail = pointwise.dense(ctx, mask), dims.show(mask.shape)
    counts = ctx.temporary(I64, (dims.ceildiv(mask.size, BLOCK),))
    ctx.launch("count", detail, 0, _count, mask.as_dense((mask.size,)), counts)
    starts = measure_total(ctx, counts, op.count, mask.size)
    if mask.rank:
        ctx.launch("non zero", detail, 0, _write, mask, starts, sink.out)


def _count(ctx: KernelContext, k: Kernel, mask: View, counts: View) -> None:
    for (block,) in ctx.nest(k, counts.shape, BLOCK / 24):
        first, length = k.share(block, BLOCK, mask.size)
        k.pointer(counts)[block] = count_passing(k, length, (k.pointer(mask) + first).load, _LANES)


def _write(ctx: KernelContext, k: Kernel, mask: View, starts: View, coordinates: View) -> None:
    out, lanes = k.tensor(coordinates), ctx.target.lanes_of(F64)
    positions = k.scratch(I32, BLOCK + max(SLACK, lanes))
    for (block,) in ctx.nest(k, (starts.size - 1,), BLOCK / 4):
        start, stop = k.pointer(starts)[block], k.pointer(starts)[block + 1]
        with k.when(stop > start):
            first, length = k.share(block, BLOCK, mask.size)
            count = list_passing(k, length, (k.pointer(mask) + first).load, _LANES, positions)
            # A caller's other thread may have changed the mask since it was counted.
            for span in k.spans(k.minimum(count, stop - start), lanes=lanes):
                flat = positions.load(Span.whole(span.start, lanes)).to(F64) + k.lift(first).to(F64)
                for axis, coordinate in _unravelled(k, flat, k.sizes(mask.shape)):
                    out[axis].store(span.at(start + span.start), coordinate)


def _unravelled(k: Kernel, flat: Val, lengths: Sequence[Index]) -> Iterator[tuple[int, Val]]:
    """Each axis with its coordinate. Vectors cannot divide integers, but float64 is exact for 2**48 elements."""
    for axis in reversed(range(len(lengths))):
        length, coordinate = k.lift(lengths[axis]).to(F64), flat
        if axis:
            # (flat + 0.5) / length is never near an integer, and rounding it less a half gives its floor.
            inverse = 1.0 / length
            flat = k.fma(flat, inverse, inverse * 0.5 - 0.5) + _ROUNDER - _ROUNDER
            coordinate = k.fma(flat, -length, coordinate)
        yield axis, (coordinate + _ROUNDER).bits_as(I64) & (1 << 51) - 1
