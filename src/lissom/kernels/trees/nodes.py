"""The table of nodes, and walks down it that never branch on a comparison."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lissom.codegen import Index, Pointer, Val
from lissom.codegen.lanes import in_any_lane
from lissom.ir.dtypes import I64, Array
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.trees.splits import Splits

# Siblings share a record, in which each field is a pair of words. A node's place is that of its first word.
CUT, COLUMN, NEXT, VOTE, RECORD = 0, 2, 4, 6, 8
# A step is a chain of two loads, so this many walks go abreast.
ABREAST = 8
STEP_CYCLES = 2
# Walks this short are cheaper to finish than to watch.
_SHORT = 4


@dataclass(frozen=True, eq=False)
class Places:
    """Where nodes go. Each split has a record for its children, and after those each root has one to itself."""

    splits: Splits

    @property
    def roots(self) -> Array:
        return RECORD * (len(self.splits.cuts) + np.arange(len(self.splits.roots)))

    def table(self, votes: Array, tile: int) -> Array:
        """The records. A leaf leads to itself, and holds its word of `votes`. Columns lie `tile` keys apart."""
        splits = self.splits
        nodes = np.concatenate([splits.children, splits.roots.repeat(2).reshape(-1, 2)])
        split, own = np.maximum(nodes, -1), RECORD * np.arange(len(nodes))[:, None] + [0, 1]
        table = np.empty((len(nodes), RECORD // 2, 2), splits.cuts.dtype)
        table[:, CUT // 2] = np.append(splits.cuts, np.iinfo(table.dtype).max)[split]
        table[:, COLUMN // 2] = np.append(splits.columns * tile, 0)[split]
        table[:, NEXT // 2] = np.where(nodes < 0, own, RECORD * nodes)
        table[:, VOTE // 2] = votes[np.maximum(~nodes, 0)]
        return table.ravel()


def walk(
    table: Pointer, starts: Sequence[Val], steps: Index, most_steps: int, key_at: Callable[[int, Val], Val]
) -> list[Val]:
    """The words of the leaves at most `steps` below these places. `key_at` takes a start's number and a column.

    The starts may be vectors.
    """
    k = table.k
    places, left = [k.variable(_as_index(start)) for start in starts], k.variable(steps)
    with k.while_(lambda: left.value > 0):
        moved = k.lift(0, places[0].like.dtype)
        for number, place in enumerate(places):
            cut, column, below = (fetch(table + field, place.value) for field in (CUT, COLUMN, NEXT))
            moved |= _as_index(below) ^ place.value
            place.value = _as_index(below) + (key_at(number, _as_index(column)) > cut).to(place.like.dtype)
        left.value -= 1
        if most_steps > _SHORT:
            # Only a leaf leads to itself.
            left.value = k.select(in_any_lane(moved.differs(0)), left.value, 0)
    return [fetch(table + VOTE, place.value) for place in places]


def walk_by_levels(k: Kernel, table: Pointer, found: Pointer, rows: Index, tile: int, keys: Pointer) -> None:
    """Replace each row's place by its leaf's word. All take a step in turn, and those that have arrived drop out.

    A row's next node comes from memory while the others step.
    """
    left = k.variable(rows)
    places, owners = k.scratch(I64, tile), k.scratch(I64, tile)
    for row in k.loop(rows):
        places[row], owners[row] = found[row].to(I64), row
        (table + places[row]).prefetch(into_l1=True)
    with k.while_(lambda: left.value > 0):
        kept = k.variable(0)
        for turn in k.loop(left.value):
            place, row = places[turn], owners[turn]
            cut, column, below, vote = (table[place + field] for field in (CUT, COLUMN, NEXT, VOTE))
            (table + below.to(I64)).prefetch(into_l1=True)
            following = below.to(I64) + (keys[column.to(I64) + row] > cut).to(I64)
            found[row], places[kept.value], owners[kept.value] = vote, following, row
            kept.value += below.to(I64).differs(place).to(I64)
        left.value = kept.value


def _as_index(word: Val) -> Val:
    return word if word.lanes else word.to(I64)


def fetch(table: Pointer, at: Val) -> Val:
    return table.gather(at, table.dtype) if at.lanes else table[at]
