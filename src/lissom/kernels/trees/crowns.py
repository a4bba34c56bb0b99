"""The top of each tree, scored for a vector of rows at once as in QuickScorer (Lucchese and others, 2015).

A row has a bit for each exit of the crown, from left to right. Every split is tried, and one that sends the row right
clears the bits on its left. The lowest bit that remains is the row's exit. Nothing is gathered, and no split waits for
another.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.codegen import Index, Pointer, Span, Val
from lissom.codegen.arch.permutes import can_permute, permuted
from lissom.ir.dtypes import F32, I32, I64, U32, Array
from lissom.kernels.trees.nodes import RECORD, Places
from lissom.kernels.trees.splits import Splits

MOST_EXITS = 32
# The words of a split.
COLUMN, CUT, KEPT, WORDS = range(4)


@dataclass(frozen=True, eq=False)
class Crowns:
    # The splits of all the crowns, and the first of each, with the end.
    splits: Array
    firsts: Array
    # For each tree, its exits' places in the table of nodes, and the most steps that a walk from there takes.
    exits: Array
    heights: Array

    @classmethod
    def of(cls, splits: Splits, tile: int) -> Crowns:
        """Grow all crowns together, each time at the exit with the most below it."""
        trees = np.arange(len(splits.roots))
        # An exit's node and place, and the part of the range of 32 bits that it stands for. Unused ones come last.
        nodes, places = np.full((2, len(trees), MOST_EXITS), -1)
        lefts, rights = np.full((2, len(trees), MOST_EXITS), (1 << MOST_EXITS) - 1)
        nodes[:, 0], places[:, 0], lefts[:, 0] = splits.roots, Places(splits).roots, 0
        sizes, taken = splits.sizes(nodes), []
        for new in range(1, MOST_EXITS):
            tree = trees[sizes.any(1)]
            old = sizes[tree].argmax(1)
            split, left, right = nodes[tree, old], lefts[tree, old], rights[tree, old]
            middle = (left + right + 1) // 2
            rights[tree, old], lefts[tree, new], rights[tree, new] = middle, middle, right
            for side, exit in enumerate((old, new)):
                nodes[tree, exit], places[tree, exit] = splits.children[split, side], RECORD * split + side
                sizes[tree, exit] = splits.sizes(splits.children[split, side])
            taken.append(np.stack([tree, split, left, middle]))

        every = np.concatenate(taken, 1)
        tree, split, left, middle = every[:, every[0].argsort(kind="stable")]
        ordered = (np.sort(lefts) + (trees[:, None] << MOST_EXITS)).ravel()
        first, end = (ordered.searchsorted(edge + (tree << MOST_EXITS)) - tree * MOST_EXITS for edge in (left, middle))
        kept = (~((1 << end) - (1 << first))).astype(I32)
        words = np.stack([splits.columns[split] * tile, splits.cuts[split], kept], 1).astype(splits.cuts.dtype)
        counts = np.bincount(tree, minlength=len(trees))
        exits = np.take_along_axis(places, lefts.argsort(kind="stable"), 1)[:, : counts.max() + 1]
        return cls(words.ravel(), WORDS * np.append(0, counts.cumsum()), exits.clip(0), splits.heights(nodes).max(1))


def find_exits(splits: Pointer, first: Index, end: Index, keys: Pointer, tile: int) -> list[Val]:
    """The numbers of the exits that a tile's rows take, as vectors."""
    k, lanes = splits.k, splits.k.lanes
    remaining = [k.variable(k.constant(-1, I32, lanes)) for _ in range(tile // lanes)]
    for start in k.loop(end, first, WORDS):
        split = splits + start
        column, cut, kept = keys + split[COLUMN].to(I64), split[CUT], split[KEPT].to(I32)
        for number, bits in enumerate(remaining):
            goes_right = column.vector(number * lanes, lanes) > cut
            if k.target.has("avx512f"):
                bits.value = k.select(goes_right, bits.value & kept, bits.value)
            else:
                bits.value &= ~(k.select(goes_right, k.lift(-1, I32), 0) & ~kept)
    return [_lowest_bit(bits.value) for bits in remaining]


def _lowest_bit(bits: Val) -> Val:
    """Its position, read from the exponent of its value as a float."""
    return (((bits & -bits).to(F32).bits_as(U32) >> 23).bits_as(I32) + 1) & (MOST_EXITS - 1)


def look_up(table: Pointer, entries: int, picks: Val, found: Pointer) -> None:
    """Store `table[picks]`, for a table that is padded to whole vectors."""
    k, lanes = table.k, picks.lanes or 1
    if table.dtype != I32 or not can_permute(k.target) or entries > 4 * lanes:
        for lane in range(lanes):
            found[lane] = table[picks.lane(lane).to(I64)]
        return
    picked = permuted(table.vector(0, lanes), picks)
    for start in range(lanes, entries, lanes):
        picked = k.select(picks >= start, permuted(table.vector(start, lanes), picks), picked)
    found.store(Span.whole(0, lanes), picked)
