"""Rounding activations to 8 bits, with a scale for each block of a row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from lissom.codegen import Pointer, Span, Val
from lissom.codegen.lanes import joined, parted
from lissom.ir import dims
from lissom.ir.dtypes import F32, I8, I32
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import dense_rows
from lissom.ops.integer import LEAST_RANGE, USUAL_ZERO, RoundBlocks

# Adding this rounds a float to a whole number, and leaves that in its low bits.
ROUNDER = 1.5 * 2**23
# The blocks that share their horizontal steps and their divisions.
ABREAST = 4


def round_blocks(ctx: KernelContext, op: RoundBlocks, sink: Sink, x: View) -> None:
    assert not sink.formula.terms
    sink, (x,) = sink.collapse(dense_rows(ctx, x).expand((*sink.shape[:-1], op.depth)), stop=x.rank - 1)
    ctx.launch("round", f"{dims.show(x.shape)} to 8 bits in blocks of {op.block}", 0, _round_rows, op, sink.out, x)


def _round_rows(ctx: KernelContext, k: Kernel, op: RoundBlocks, out: View, x: View) -> None:
    depth = op.depth
    groups, left = divmod(depth, ABREAST * op.block)
    for indices in ctx.nest(k, x.shape[:-1], 6 * depth / k.lanes):
        row, records = k.tensor(x)[indices].base, k.tensor(out)[indices].base
        for group in k.loop(groups):
            _round(k, op, row + group * ABREAST * op.block, ABREAST * op.block, records + group * ABREAST * op.words)
        if left:
            _round(k, op, row + (depth - left), left, records + groups * ABREAST * op.words)


def _round(k: Kernel, op: RoundBlocks, row: Pointer, length: int, records: Pointer) -> None:
    """Write the records of a few blocks, which hold `length` elements in all."""
    lanes, starts = min(k.lanes, op.block), range(0, length, op.block)

    def vectors(start: int) -> list[Val]:
        spans = (Span(at, min(length - at, lanes), lanes) for at in range(start, start + op.block, lanes))
        return [span.keep(row.load(span), 0) if span.start < length else k.constant(0, F32, lanes) for span in spans]

    def larger(a: Val, b: Val) -> Val:
        return k.apply("smax", a, b)

    # As integers, magnitudes keep their order, and a NaN is the largest.
    largest = _across_each([[x.bits_as(I32) & 0x7FFFFFFF for x in vectors(start)] for start in starts], larger)
    largest = larger(largest, k.constant(LEAST_RANGE, F32).bits_as(I32)).bits_as(F32)
    inverses, scales = 127 / largest, largest / 127 + (largest - largest)
    steps = []
    for number, start in enumerate(starts):
        inverse = inverses.shuffle([number] * lanes)
        steps.append([(x * inverse + ROUNDER).bits_as(I32) for x in vectors(start)])
        (records + number * op.words).of(I8).store(Span.whole(0, op.block), joined(steps[-1]).to(I8))
    # The rounder has no bits in the low half.
    sums = _across_each(steps, Val.__add__) << 16 >> 16
    offsets = sums.to(F32) * -USUAL_ZERO * scales
    for number in range(len(starts)):
        pair = scales.shuffle([number, ABREAST + number], offsets).bits_as(I32)
        records.store(Span.whole((number + 1) * op.words - 2, 2), pair)


def _across_each(blocks: Sequence[Sequence[Val]], combine: Callable[[Val, Val], Val]) -> Val:
    """Combine all the lanes of each block's vectors into one of `ABREAST` lanes."""
    vectors = [reduce(combine, block) for block in blocks]
    vectors += vectors[-1:] * (ABREAST - len(vectors))
    lanes = vectors[0].lanes or 1

    def merged(a: Val, b: Val) -> Val:
        # Neighbours are paired within each four lanes, where shuffles are cheap.
        evens = [four + side + i for four in range(0, lanes, 4) for side in (0, lanes) for i in (0, 2)]
        return combine(a.shuffle(evens, b), a.shuffle([lane + 1 for lane in evens], b))

    return reduce(combine, parted(merged(merged(*vectors[:2]), merged(*vectors[2:])), lanes // ABREAST))
