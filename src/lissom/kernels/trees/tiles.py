"""Many rows, a tile at a time: through each tree's crown in vectors, and on down from its exits."""

from __future__ import annotations

import numpy as np

from lissom.codegen import Index, Pointer, Span, Target
from lissom.codegen.lanes import transposed
from lissom.ir import dims
from lissom.ir.dtypes import I8, I64, Array
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.kernel import Kernel, Strided
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.trees import bins
from lissom.kernels.trees.crowns import WORDS, Crowns
from lissom.kernels.trees.keys import key
from lissom.kernels.trees.layout import Layout
from lissom.kernels.trees.nodes import ABREAST, RECORD, STEP_CYCLES, walk, walk_by_levels

# The most tiles that go through a grove while it is in the cache.
_MOST_TILES = 32
# Walks of more steps than this differ so much in length that those abreast would mostly wait for the last.
_DEEP = 8


def score(ctx: KernelContext, layout: Layout, detail: str, sink: Sink, x: View) -> None:
    """A forest that overflows the cache is cut into groves, and a block of tiles goes through one after another."""
    tile, votes, crowns = layout.tile, layout.votes, Crowns.of(layout, ctx.target)
    groves, tiles = _groves(layout, crowns, ctx.target), dims.ceildiv(x.shape[0], tile)
    tile_bytes = tile * ((layout.columns + votes.width) * x.dtype.itemsize + crowns.bins.count)
    block = 1 if len(groves) == 2 else int(np.clip(ctx.target.l2_bytes // 2 // tile_bytes, 1, _MOST_TILES))
    vector_cycles = crowns.bins.cycles + len(crowns.splits) / WORDS / 4
    cycles = tile * (
        layout.columns + layout.trees / 2 + vector_cycles / ctx.target.lanes + STEP_CYCLES * crowns.heights.sum()
    )
    each = dims.maximum(ctx.chunk(tiles, cycles), dims.minimum(block, dims.ceildiv(tiles, 2 * ctx.threads)))
    with ctx.kernel("tree tiles", detail) as k:
        (part,) = k.tasks(dims.ceildiv(tiles, each))
        start, count = k.share(part, each * tile, x.shape[0])
        keys = Strided(k.scratch(layout.nodes.dtype, block * tile * layout.columns), (layout.columns,))
        ranks = Strided(k.scratch(I8, block * tile * crowns.bins.count), (crowns.bins.count,))
        totals = Strided(k.scratch(votes.dtype, block * tile * votes.width), (votes.width,))
        bounds, found = k.pointer(View.of(groves)), k.scratch(layout.nodes.dtype, tile)
        for first in k.loop(start + count, start, block * tile):
            rows = k.minimum(start + count - first, block * tile)
            for row in k.loop(rows, step=tile):
                _read_keys(k, layout, x, first + row, filled := k.minimum(rows - row, tile), keys[row].base)
                crowns.bins.fill(k, keys[row].base, filled, tile, ranks[row].base)
                votes.clear(totals[row].base, tile)
            for grove in k.loop(len(groves) - 1):
                for row in k.loop(rows, step=tile):
                    own_keys, own_totals, filled = keys[row].base, totals[row].base, k.minimum(rows - row, tile)
                    for tree in k.loop(bounds[grove + 1], bounds[grove]):
                        crowns.cross(k, tree, ranks[row].base, tile, found)
                        _walk_on(k, layout, crowns, tree, own_keys, filled, found)
                        votes.add(k, tree, found, filled, tile, own_totals)
            for row in k.loop(rows, step=tile):
                _store(k, layout, sink, first + row, k.minimum(rows - row, tile), totals[row].base)


def _groves(layout: Layout, crowns: Crowns, target: Target) -> Array:
    """The first tree of each grove, and the end."""
    splits = layout.splits
    walked = np.where(crowns.heights > 0, np.minimum(splits.sizes(splits.roots), len(splits.cuts)), 0)
    ends = (RECORD * walked + np.diff(crowns.firsts) + np.diff(crowns.starts)).cumsum() * splits.cuts.itemsize
    if ends[-1] <= target.l2_bytes // 2:
        return np.array([0, layout.trees])
    return np.append(np.unique(ends // (target.l2_bytes // 8), return_index=True)[1], layout.trees)


def _read_keys(k: Kernel, layout: Layout, x: View, first: Index, rows: Index, keys: Pointer) -> None:
    """Fill a tile's keys, as [columns, tile]. A few rows past the end repeat the last."""
    tile, splits, lanes = layout.tile, layout.splits, k.target.lanes_of(x.dtype)
    source, width = k.tensor(x)[first].base, int(splits.features.max(initial=-1)) + 1
    row_stride, feature_stride = k.sizes(x.strides)
    features, missing = k.pointer(View.of(splits.features)), k.pointer(View.of(splits.missing))
    # Transposing squares of vectors moves an element for a fraction of what picking it costs.
    turned = None
    if x.has_dense_rows and 0 < width <= 4 * layout.columns:
        turned = k.scratch(x.dtype, -(-width // lanes) * lanes * lanes)
    for start in k.loop((rows + bins.ABREAST * lanes - 1) & -(bins.ABREAST * lanes), step=lanes):
        lines = [source + k.minimum(start + lane, rows - 1) * row_stride for lane in range(lanes)]
        if turned:
            for span in k.spans(width, lanes=lanes):
                for feature, vector in enumerate(transposed([line.load(span) for line in lines])):
                    turned.store(Span.whole((span.start + feature) * lanes, lanes), vector)
        for column in k.loop(layout.columns):
            at = features[column]
            picked = turned.vector(at * lanes, lanes) if turned else k.vector([x[at * feature_stride] for x in lines])
            keys.store(Span.whole(column * tile + start, lanes), key(picked, missing[column]))


def _walk_on(
    k: Kernel, layout: Layout, crowns: Crowns, tree: Index, keys: Pointer, rows: Index, found: Pointer
) -> None:
    """Replace the places at which rows left a tree's crown by the words of their leaves."""
    if not crowns.heights.any():
        return
    height = k.pointer(View.of(crowns.heights.astype(I64)))[tree]
    if crowns.heights[crowns.heights > 0].mean() > _DEEP:
        for _ in k.provided(height > 0):
            walk_by_levels(k, k.pointer(layout.nodes), found, rows, layout.tile, keys)
        return
    for first in k.loop(k.select(height > 0, rows, 0), step=ABREAST):
        own, starts = keys + first, [found[first + n] for n in range(ABREAST)]
        words = walk(k.pointer(layout.nodes), starts, height, crowns.heights.max(), lambda n, at: own[at + n])
        for number, word in enumerate(words):
            found[first + number] = word


def _store(k: Kernel, layout: Layout, sink: Sink, first: Index, rows: Index, totals: Pointer) -> None:
    votes, lanes = layout.votes, k.target.lanes_of(layout.votes.dtype)
    if votes.by_column:
        out = sink.map(lambda view: view.transpose((1, 0))).open(k)
        for column in k.loop(votes.width):
            for span in k.spans(rows, lanes=lanes):
                out[column].store(
                    span.at(first + span.start), votes.finished((totals + column * layout.tile).load(span))
                )
        return
    for row in k.loop(rows):
        for span in k.spans(k.size(sink.shape[1]), lanes=lanes):
            sink.open(k)[first + row].store(span, votes.finished((totals + row * votes.width).load(span)))
