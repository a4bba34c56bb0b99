"""A few rows, each down several trees abreast. Threads share out the trees, and their votes are added afterwards."""

from __future__ import annotations

import numpy as np

from lissom.codegen import Index, Val
from lissom.ir import dims
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.trees.keys import key
from lissom.kernels.trees.layout import Layout
from lissom.kernels.trees.nodes import ABREAST, STEP_CYCLES, Places, fetch, walk

# Of walks, abreast.
_VECTORS = 4


def score(ctx: KernelContext, layout: Layout, detail: str, sink: Sink, x: View) -> None:
    _add_votes(ctx, layout, detail, sink, _find_leaves(ctx, layout, detail, x))


def _find_leaves(ctx: KernelContext, layout: Layout, detail: str, x: View) -> View:
    """The word of each row's leaf in each tree."""
    splits, word = layout.splits, layout.nodes.dtype
    heights = splits.heights(splits.roots)
    # A wide row has more columns than its walks will read, so their keys are worked out on the way.
    is_wide = layout.columns > heights.sum() / 2
    # Gathers keep more cache misses in flight.
    lanes = ctx.target.lanes_of(word) if ctx.target.arch.has_fast_gathers and not is_wide else 1
    group = lanes * min(ABREAST if lanes == 1 else _VECTORS, -(-layout.trees // lanes))
    roots = np.pad(Places(splits).roots.astype(word), (0, -layout.trees % group), "edge")
    steps = np.maximum.reduceat(heights, np.arange(0, layout.trees, group))
    each = ctx.chunk(len(steps), group * STEP_CYCLES * steps.mean() + layout.columns * (not is_wide))
    found = ctx.temporary(word, (x.shape[0], len(roots)))
    with ctx.kernel("tree walks", detail) as k:
        row, part = k.tasks(x.shape[0], dims.ceildiv(len(steps), each))
        first, count = k.share(part, each, len(steps))
        features, missing = k.pointer(View.of(splits.features)), k.pointer(View.of(splits.missing))
        source, keys = k.tensor(x)[row], k.scratch(word, 0 if is_wide else layout.columns)

        def key_of(column: Index) -> Val:
            return key(source[features[column]].base[0], missing[column])

        def key_at(_: int, offset: Val) -> Val:
            return key_of(offset // layout.tile) if is_wide else fetch(keys, offset // layout.tile)

        for column in k.loop(0 if is_wide else layout.columns):
            keys[column] = key_of(column)
        for number in k.loop(first + count, first):
            own, out = k.pointer(View.of(roots)) + number * group, k.tensor(found)[row].base + number * group
            starts = [own.vector(tree, lanes) if lanes > 1 else own[tree] for tree in range(0, group, lanes)]
            words = walk(k.pointer(layout.nodes), starts, k.pointer(View.of(steps))[number], steps.max(), key_at)
            for tree, reached in zip(range(0, group, lanes), words, strict=True):
                out[tree] = reached
    return found


def _add_votes(ctx: KernelContext, layout: Layout, detail: str, sink: Sink, found: View) -> None:
    votes = layout.votes
    with ctx.kernel("tree votes", detail) as k:
        totals = k.scratch(votes.dtype, votes.width)
        for row in k.loop(k.size(sink.shape[0])):
            words = k.tensor(found)[row].base
            if votes.by_column and votes.width == 1:
                # In a register, since each sum waits for the last.
                total = k.variable(k.constant(votes.blank, votes.dtype))
                for tree in k.loop(layout.trees):
                    total.value = votes.combined(total.value, words.of(votes.dtype)[tree])
                totals[0] = total.value
            else:
                votes.clear(totals, 1)
                for tree in k.loop(layout.trees):
                    votes.add(k, tree, words + tree, 1, 1, totals)
            for span in k.spans(k.size(sink.shape[1]), lanes=ctx.target.lanes_of(votes.dtype)):
                sink.open(k)[row].store(span, votes.finished(totals.load(span)))
