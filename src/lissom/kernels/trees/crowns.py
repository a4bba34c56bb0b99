"""The top of each tree, scored for vectors of rows with a byte for each.

The byte is the number of the exit at which the row stands. Every split is tried, from the top down: it moves the rows
that stand at its exit, and go right, to a new one. Nothing is gathered, and nothing branches.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.codegen import Index, Pointer, Span, Target, Val
from lissom.codegen.arch.base import ROW
from lissom.codegen.lanes import joined, reinterpreted
from lissom.ir.dtypes import I8, I32, I64, U8, Array
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.view import View
from lissom.kernels.trees.bins import Bins
from lissom.kernels.trees.layout import Layout
from lissom.kernels.trees.nodes import RECORD, VOTE, Places

# A tree with no more leaves than a byte can count is all crown. In a larger one, a further level would soon cost more
# than the step of a walk that it saves.
MOST_EXITS, EXITS_ABOVE_WALKS = 256, 64
# The words of a split. A byte fills its whole word, which is quicker to broadcast.
BAND, THRESHOLD, EXIT, WORDS = range(4)
# Beyond this many, exits are looked up faster one at a time than by shuffles.
_MOST_SHUFFLED = 128


@dataclass(frozen=True, eq=False)
class Crowns:
    bins: Bins
    # The splits of all the crowns, and the first of each, with the end.
    splits: Array
    firsts: Array
    # For each tree, the most steps that a walk from its exits takes.
    heights: Array
    # For each tree, from its `starts` on: its exits' places in the table of nodes, or if it is all crown, their words.
    exits: Array
    starts: Array

    @classmethod
    def of(cls, layout: Layout, target: Target) -> Crowns:
        """Grow all crowns together, each time at the exit with the most below it."""
        splits, table = layout.splits, layout.nodes.constant
        assert table is not None
        whole = splits.sizes(splits.roots) + 1
        counts = np.where(whole <= MOST_EXITS, whole, EXITS_ABOVE_WALKS).astype(I64)
        # For each exit: its node and its place, and the split that made it, with the exit that that stood at.
        nodes, places, makers, sources = np.full((4, len(counts), -(-counts.max() // ROW) * ROW), -1, I32)
        nodes[:, 0], places[:, 0] = splits.roots, Places(splits).roots
        sizes = splits.sizes(nodes)
        for new in range(1, counts.max()):
            tree = np.flatnonzero(counts > new)
            sources[tree, new] = old = sizes[tree, :new].argmax(1)
            makers[tree, new] = split = nodes[tree, old]
            for side, exit in enumerate((old, new)):
                nodes[tree, exit], places[tree, exit] = splits.children[split, side], RECORD * split + side
                sizes[tree, exit] = splits.sizes(splits.children[split, side])

        taken, heights = makers[makers >= 0], splits.heights(nodes).max(1)
        bins = Bins.of(splits.columns[taken], splits.cuts[taken], target)
        repeated = (x.astype(U8).repeat(4).view(I32) for x in (bins.thresholds, sources[makers >= 0]))
        words = np.stack([(bins.bands * layout.tile).astype(I32), *repeated], 1).ravel()
        padded = -(-counts // ROW) * ROW
        exits = np.where(heights[:, None] > 0, places, table[places + VOTE]).astype(table.dtype)
        exits = exits[np.arange(exits.shape[1]) < padded[:, None]]
        firsts, starts = (np.append(0, x.cumsum()) for x in (WORDS * (counts - 1), padded))
        return cls(bins, words, firsts, heights, exits, starts)

    def cross(self, k: Kernel, tree: Index, bins: Pointer, tile: int, found: Pointer) -> None:
        """Store the entry of `exits` that each row of a tile reaches in a tree."""
        taken = self._find_exits(k, tree, bins, tile)
        starts = k.pointer(View.of(self.starts))
        if self.exits.dtype == I32 and k.arch.can_shuffle and np.diff(self.starts).mean() <= _MOST_SHUFFLED:
            planes = self.exits.view(U8).reshape(-1, ROW, 4).transpose(0, 2, 1).ravel()
            _shuffle_up(k.pointer(View.of(planes)) + 4 * starts[tree], starts[tree + 1] - starts[tree], taken, found)
            return
        numbers, exits = k.scratch(U8, tile), k.pointer(View.of(self.exits)) + starts[tree]
        numbers.store(Span.whole(0, tile), joined(taken))
        for first in k.loop(tile, step=ROW):
            for row in range(ROW):
                found[first + row] = exits[numbers[first + row].to(I64)]

    def _find_exits(self, k: Kernel, tree: Index, bins: Pointer, tile: int) -> list[Val]:
        lanes, firsts = k.target.lanes_of(U8), k.pointer(View.of(self.firsts))
        new, *exits = (k.variable(k.constant(0, U8, lanes)) for _ in range(1 + tile // lanes))
        for start in k.loop(firsts[tree + 1], firsts[tree], WORDS):
            split = k.pointer(View.of(self.splits)) + start
            threshold, old = (reinterpreted(k.splat(split[word], lanes // 4), I8) for word in (THRESHOLD, EXIT))
            band = bins + split[BAND].to(I64)
            new.value += 1
            for number, exit in enumerate(exits):
                moves = (threshold > band.vector(number * lanes, lanes)) & exit.value.equals(old.bits_as(U8))
                exit.value = k.select(moves, new.value, exit.value)
        return [exit.value for exit in exits]


def _shuffle_up(planes: Pointer, entries: Val, picks: list[Val], found: Pointer) -> None:
    """Look up words of four bytes. Each `ROW` of them is stored as four rows of bytes, which a shuffle picks from."""
    k, lanes = planes.k, picks[0].lanes or 1
    for number, vector in enumerate(picks):
        left, *parts = k.variable(vector), *(k.variable(k.constant(0, U8, lanes)) for _ in range(4))
        for start in k.loop(4 * entries, step=4 * ROW):
            for plane, part in enumerate(parts):
                part.value |= k.arch.shuffled(planes.vector(start + plane * ROW, ROW), left.value)
            left.value -= ROW
        low, high = joined([parts[0].value, parts[1].value]), joined([parts[2].value, parts[3].value])
        words = low.shuffle([plane * lanes + lane for lane in range(lanes) for plane in range(4)], high)
        found.of(U8).store(Span.whole(4 * number * lanes, 4 * lanes), words)
