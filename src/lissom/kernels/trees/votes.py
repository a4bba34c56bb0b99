"""How a leaf's word becomes votes in the totals. There is a form for each kind of forest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lissom.codegen import Index, Pointer, Span, Target, Val
from lissom.ir.dtypes import I64, Array, DType
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.view import View
from lissom.kernels.trees.keys import key_type
from lissom.ops.trees import COMBINE, Aggregate, TreeEnsemble

# How much larger than its votes a table of whole rows may be.
_MOST_PADDING = 16


@dataclass(frozen=True, eq=False)
class Votes:
    # Whether the totals are [columns, rows], and not [rows, width].
    by_column: ClassVar[bool] = False

    aggregate: Aggregate
    dtype: DType
    width: int
    # For each of the forest's nodes.
    words: Array

    def add(self, k: Kernel, tree: Index, found: Pointer, rows: Index, tile: int, totals: Pointer) -> None:
        """Add one tree's votes for the first rows of a tile, given the words of the leaves that they reached."""
        raise NotImplementedError

    @property
    def blank(self) -> float:
        return COMBINE[self.aggregate][1]

    def clear(self, totals: Pointer, rows: Index) -> None:
        k = totals.k
        for span in k.spans(rows * self.width, lanes=k.target.lanes_of(self.dtype)):
            totals.store(span, k.constant(self.blank, self.dtype))

    def combined(self, total: Val, vote: Val) -> Val:
        if self.aggregate == "sum":
            return total + vote
        return total.k.select(
            (vote < total if self.aggregate == "min" else vote > total) | total.differs(total), vote, total
        )

    def finished(self, total: Val) -> Val:
        return total if self.aggregate == "sum" else total.k.select(total.differs(total), 0, total)


@dataclass(frozen=True, eq=False)
class OneColumn(Votes):
    """Each tree votes in a column of its own, as in boosting. The word is the vote."""

    by_column: ClassVar[bool] = True

    columns: View

    def add(self, k: Kernel, tree: Index, found: Pointer, rows: Index, tile: int, totals: Pointer) -> None:
        column = totals + (k.pointer(self.columns)[tree] * tile if self.width > 1 else 0)
        lanes = min(tile, k.target.lanes_of(self.dtype))
        for span in (Span.whole(start, lanes) for start in range(0, tile, lanes)):
            column.store(span, self.combined(column.load(span), found.of(self.dtype).load(span)))


@dataclass(frozen=True, eq=False)
class WholeRows(Votes):
    """A leaf votes in most columns, as in a random forest. The word says where its row of votes starts."""

    weights: View
    lanes: int

    def add(self, k: Kernel, tree: Index, found: Pointer, rows: Index, tile: int, totals: Pointer) -> None:
        for row in k.loop(rows):
            own, votes = totals + row * self.width, k.pointer(self.weights) + found[row].to(I64)
            for span in k.spans(self.width, lanes=self.lanes):
                own.store(span, self.combined(own.load(span), votes.load(span)))


@dataclass(frozen=True, eq=False)
class Lists(Votes):
    """A leaf votes in a few of many columns. The word says where its list starts, and a negative target ends it."""

    targets: View
    weights: View

    def add(self, k: Kernel, tree: Index, found: Pointer, rows: Index, tile: int, totals: Pointer) -> None:
        targets, weights = k.pointer(self.targets), k.pointer(self.weights)
        for row in k.loop(rows):
            vote = k.variable(found[row].to(I64))
            with k.while_(lambda: targets[vote.value] >= 0):
                total = totals + row * self.width + targets[vote.value]
                total[0] = self.combined(total[0], weights[vote.value])
                vote.value += 1


def votes_of(op: TreeEnsemble, target: Target) -> Votes:
    forest, dtype = op.forest, op.forest.weights.dtype
    blank, word, nodes = COMBINE[op.aggregate][1], key_type(dtype), len(forest.modes)
    is_first = np.diff(forest.voters, prepend=-1) != 0
    if is_first.all() and (columns := _column_of_each_tree(op)) is not None:
        weights = np.full(nodes, blank, dtype)
        weights[forest.voters] = forest.weights
        return OneColumn(op.aggregate, dtype, forest.columns, weights.view(word), View.of(columns))

    # Row 0, or list 0, is for the leaves that do not vote.
    words, rows = np.zeros(nodes, word), is_first.cumsum()
    lanes = min(target.lanes_of(dtype), 1 << (forest.columns - 1).bit_length())
    width = -(-forest.columns // lanes) * lanes
    cells, size = rows * width + forest.targets, (1 + int(is_first.sum())) * width
    if size <= min(_MOST_PADDING * len(cells), np.iinfo(word).max) and np.bincount(cells).max() == 1:
        weights = np.full(size, blank, dtype)
        weights[cells], words[forest.voters] = forest.weights, rows * width
        return WholeRows(op.aggregate, dtype, width, words, View.of(weights), lanes)
    cells = np.arange(len(rows)) + rows
    targets, weights = np.full(2 * len(rows) + 1, -1, I64), np.zeros(2 * len(rows) + 1, dtype)
    targets[cells], weights[cells], words[forest.voters[is_first]] = forest.targets, forest.weights, cells[is_first]
    return Lists(op.aggregate, dtype, forest.columns, words, View.of(targets), View.of(weights))


def _column_of_each_tree(op: TreeEnsemble) -> Array | None:
    """None if some tree votes in two."""
    forest = op.forest
    if forest.columns == 1:
        return np.zeros(len(forest.roots), I64)
    least, most = np.full(len(forest.modes), forest.columns), np.full(len(forest.modes), 0)
    least[forest.voters] = most[forest.voters] = forest.targets
    for level in reversed(forest.levels):
        branches = level[forest.is_branch[level]]
        for extreme, pick in ((least, np.minimum), (most, np.maximum)):
            extreme[branches] = pick(extreme[forest.if_true[branches]], extreme[forest.if_false[branches]])
    return most[forest.roots] if (least >= most)[forest.roots].all() else None
