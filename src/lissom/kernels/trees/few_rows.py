"""A few rows, each down several trees abreast. Threads share out the trees, and their votes are added afterwards."""

from __future__ import annotations

import numpy as np

from lissom.codegen import Index, Pointer, Val
from lissom.ir import dims
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.trees.keys import key
from lissom.kernels.trees.layout import Layout
from lissom.kernels.trees.nodes import ABREAST, STEP_CYCLES, Places, walk


def score(ctx: KernelContext, layout: Layout, detail: str, sink: Sink, x: View) -> None:
    groups = -(-layout.trees // ABREAST)
    found = ctx.temporary(layout.nodes.dtype, (x.shape[0], groups, ABREAST))
    _find_leaves(ctx, layout, detail, found, x)
    _add_votes(ctx, layout, detail, sink, found.as_dense((x.shape[0], groups * ABREAST)))


def _find_leaves(ctx: KernelContext, layout: Layout, detail: str, found: View, x: View) -> None:
    splits, groups = layout.splits, dims.static(found.shape[1])
    roots, heights = (
        np.pad(each, (0, -layout.trees % ABREAST), "edge").reshape(groups, ABREAST)
        for each in (Places(splits).roots, splits.heights(splits.roots))
    )
    steps = heights.max(1)
    each = dims.static(ctx.chunk(groups, ABREAST * STEP_CYCLES * steps.mean()))
    with ctx.kernel("tree walks", detail) as k:
        row, part = k.tasks(x.shape[0], dims.ceildiv(groups, each))
        first, count = k.share(part, each, groups)
        features, missing = k.pointer(View.of(splits.features)), k.pointer(View.of(splits.missing))
        source = k.tensor(x)[row]

        def computed(column: Index) -> Val:
            return key(source[features[column]].base[0], missing[column])

        # A wide row has more columns than its walks will read.
        keys: Pointer | None = None
        if layout.columns < each * ABREAST * steps.mean() / 2:
            keys = k.scratch(found.dtype, layout.columns)
            for column in k.loop(layout.columns):
                keys[column] = computed(column)

        def key_at(_: int, offset: Val) -> Val:
            return keys[offset // layout.tile] if keys else computed(offset // layout.tile)

        for group in k.loop(first + count, first):
            places = k.tensor(View.of(roots))[group].base
            starts = [places[tree] for tree in range(ABREAST)]
            words = walk(k.pointer(layout.nodes), starts, k.pointer(View.of(steps))[group], steps.max(), key_at)
            for tree, word in enumerate(words):
                k.tensor(found)[row, group].base[tree] = word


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
