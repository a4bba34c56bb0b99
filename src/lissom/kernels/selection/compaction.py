"""Stream compaction: counting the elements that pass a test, listing them, and giving each task's list its place."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeAlias

from lissom.codegen import Index, Pointer, Span, Val
from lissom.codegen.lanes import bitmask, lowest_bit
from lissom.ir import dims
from lissom.ir.dims import Dim, Expr
from lissom.ir.dtypes import BOOL, I32, I64, U64
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.view import View

# Gives a flag for each element of a whole span.
Test: TypeAlias = Callable[[Span], Val]
# Positions are written so many at a time, whether they exist or not, which spares most mispredicted branches.
SLACK = 4


def count_passing(k: Kernel, length: Index, test: Test, lanes: int) -> Val:
    count = k.variable(0)
    for _, bits in _bitmasks(k, length, test, lanes):
        count.value += _population(bits)
    return count.value


def list_passing(k: Kernel, length: Index, test: Test, lanes: int, positions: Pointer) -> Val:
    """Write the int32 positions of the elements that pass, and up to SLACK more. Give how many passed."""
    count = k.variable(0)
    for start, bits in _bitmasks(k, length, test, lanes):
        left, slot, goes_on = k.variable(bits), k.variable(count.value), k.variable(k.constant(True, BOOL))
        count.value += _population(bits)
        with k.while_(lambda: goes_on.value):
            for ahead in range(SLACK):
                positions[slot.value + ahead] = (lowest_bit(left.value) + start).to(I32)
                left.value &= left.value - 1
            slot.value, goes_on.value = slot.value + SLACK, left.value.differs(0)
    return count.value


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


def _bitmasks(k: Kernel, length: Index, test: Test, lanes: int) -> Iterator[tuple[Index, Val]]:
    """Loop over the outcomes, `lanes` at a time, with the position of the first."""
    whole = length - length % lanes
    for start in k.loop(whole, step=lanes):
        yield start, bitmask(test(Span.whole(start, lanes)))
    for _ in k.provided(whole < length):
        # Few processors can mask a load of bytes, so the last vector reaches back over the one before.
        bits = k.variable(k.constant(0, U64))
        for _ in k.provided(whole > 0):
            bits.value = bitmask(test(Span.whole(length - lanes, lanes))) >> k.lift(whole + lanes - length).to(U64)
        for position in k.loop(k.select(whole > 0, 0, length)):
            bits.value |= bitmask(test(Span.whole(position, 1))) << k.lift(position).to(U64)
        yield whole, bits.value


def _prefix_sums(ctx: KernelContext, k: Kernel, counts: View, starts: View) -> None:
    total, sums = k.variable(0), k.pointer(starts)
    sums[0] = 0
    for i in k.loop(k.size(counts.size)):
        total.value += k.pointer(counts)[i]
        sums[i + 1] = total.value


def _population(bits: Val) -> Val:
    return bits.k.apply("ctpop", bits).to(I64)
