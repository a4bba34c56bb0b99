"""Stream compaction: counting the elements that pass a test, listing them, and giving each task's list its place."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from lissom.codegen import Index, Pointer, Span, Val
from lissom.codegen.lanes import bitmask
from lissom.ir import dims
from lissom.ir.dims import Dim, Expr
from lissom.ir.dtypes import I32, I64, U64
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.view import View

# Gives a flag for each element of a whole span.
Test: TypeAlias = Callable[[Span], Val]
# Positions are written so many at a time, whether they exist or not, which spares most mispredicted branches.
SLACK = 4


def count_passing(k: Kernel, length: Index, test: Test, lanes: int) -> Val:
    count, whole = k.variable(0), length - length % lanes
    for start in k.loop(whole, step=lanes):
        count.value += _population(bitmask(test(Span.whole(start, lanes))))
    for position in k.loop(length, whole):
        count.value += test(Span.whole(position, 1)).lane(0).to(I64)
    return count.value


def list_passing(k: Kernel, length: Index, test: Test, lanes: int, positions: Pointer) -> Val:
    """Write the int32 positions of the elements that pass, and up to SLACK more. Give how many passed."""
    count, whole = k.variable(0), length - length % lanes
    for start in k.loop(whole, step=lanes):
        bits, slot, more = k.variable(bitmask(test(Span.whole(start, lanes)))), k.variable(count.value), k.variable(1)
        count.value += _population(bits.value)
        with k.while_(lambda: more.value.differs(0)):
            for ahead in range(SLACK):
                positions[slot.value + ahead] = (lowest_bit(bits.value) + start).to(I32)
                bits.value &= bits.value - 1
            slot.value, more.value = slot.value + SLACK, bits.value.to(I64)
    for position in k.loop(length, whole):
        positions[count.value] = k.lift(position).to(I32)
        count.value += test(Span.whole(position, 1)).lane(0).to(I64)
    return count.value


def lowest_bit(bits: Val) -> Val:
    """The position of a uint64's lowest set bit, or 64."""
    return Val(bits.k, U64, None, bits.k.intrinsic("cttz.i64", "i64", bits, "i1 false")).to(I64)


def measure_total(ctx: KernelContext, counts: View, symbol: Expr, most: Dim) -> View:
    """Give a symbol the sum of the counts. Gives the sums before each count, and after the last."""
    (length,) = counts.shape
    starts = ctx.temporary(I64, (length + 1,))
    ctx.launch("prefix sums", dims.show(counts.shape), 0, _prefix_sums, counts, starts)
    ctx.measure(symbol, starts.narrow(0, length, 1).drop_axis(0), most)
    return starts


def require_int32(k: Kernel, length: Dim) -> None:
    """Refuse a list whose positions would not fit."""
    most = (1 << 31) - 1
    if not dims.at_least(most, length):
        k.require(k.lift(k.size(length)) <= most, "{} items are too many; the limit is {}", k.size(length), most)


def _prefix_sums(ctx: KernelContext, k: Kernel, counts: View, starts: View) -> None:
    total, sums = k.variable(0), k.pointer(starts)
    sums[0] = 0
    for i in k.loop(k.size(counts.size)):
        total.value += k.pointer(counts)[i]
        sums[i + 1] = total.value


def _population(bits: Val) -> Val:
    return bits.k.apply("ctpop", bits).to(I64)
