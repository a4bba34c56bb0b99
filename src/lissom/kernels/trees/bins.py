"""Keys as bytes: how many of a column's cuts lie below each. A vector then holds four times as many rows.

A column's distinct cuts, in order, form bands of at most 255, and a row gets a byte for each band. That byte counts
down from 127, so that `threshold > byte` says whether the key is above a cut.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from lissom.codegen import Index, Pointer, Span, Target, Val
from lissom.codegen.lanes import joined
from lissom.ir.dtypes import I8, I32, I64, Array
from lissom.kernels.core.kernel import Kernel
from lissom.kernels.core.view import View

MOST_CUTS, TOP = 255, 127
# The vectors of keys that are ranked together.
ABREAST = 4
# Up to this many cuts are cheaper to try one by one than to search.
_FEW_CUTS = 10


@dataclass(frozen=True, eq=False)
class Bands:
    """Bands whose cuts are searched alike. They fall into `groups` of equal length: a key finds its group first."""

    groups: int
    # For each band: its number among all bands, its column, and where its cuts start in the table, with the end.
    numbers: Array
    columns: Array
    starts: Array
    # For each band, [length, groups], filled up with a cut that no key is above.
    table: Array


@dataclass(frozen=True, eq=False)
class Bins:
    kinds: list[Bands]
    # For each of the splits that they were made for.
    bands: Array
    thresholds: Array

    @classmethod
    def of(cls, columns: Array, cuts: Array, target: Target) -> Bins:
        order = np.lexsort((cuts, columns))
        is_new = np.ones(len(cuts), bool)
        is_new[1:] = (columns[order][1:] != columns[order][:-1]) | (cuts[order][1:] != cuts[order][:-1])
        which = np.empty(len(cuts), I64)
        which[order] = is_new.cumsum() - 1
        columns, cuts = columns[order[is_new]], cuts[order[is_new]]
        ranks = (np.arange(len(cuts)) - columns.searchsorted(columns)) % MOST_CUTS
        bands = (ranks == 0).cumsum() - 1
        counts = np.bincount(bands)
        groups_of = np.where(counts > _FEW_CUTS, target.lanes_of(cuts.dtype) if target.can_permute else 1, 1)

        kinds = []
        for groups in np.unique(groups_of).tolist():
            lengths, own = np.where(groups_of == groups, -(-counts // groups), 0), groups_of[bands] == groups
            starts, numbers = np.append(0, (lengths * groups).cumsum()), np.flatnonzero(lengths)
            table = np.full(starts[-1], np.iinfo(cuts.dtype).max, cuts.dtype)
            group, place = np.divmod(ranks[own], lengths[bands[own]])
            table[starts[bands[own]] + place * groups + group] = cuts[own]
            kinds.append(Bands(groups, numbers, columns[ranks == 0][numbers], starts[[*numbers, -1]], table))
        return cls(kinds, bands[which], TOP - ranks[which])

    @property
    def count(self) -> int:
        return sum(len(kind.numbers) for kind in self.kinds)

    @property
    def cycles(self) -> float:
        """For each vector of keys."""
        return sum(len(kind.table) / kind.groups + len(kind.numbers) * kind.groups / 2 for kind in self.kinds)

    def fill(self, k: Kernel, keys: Pointer, rows: Index, tile: int, bins: Pointer) -> None:
        """Fill [bands, tile] from keys of [columns, tile], for the first rows and a few more."""
        lanes = k.target.lanes_of(keys.dtype)
        for kind in self.kinds:
            numbers, columns, starts, table = (
                k.pointer(View.of(x)) for x in (kind.numbers, kind.columns, kind.starts, kind.table)
            )
            for band in k.loop(len(kind.numbers)):
                column, out = keys + columns[band] * tile, bins + numbers[band] * tile
                first, end = starts[band], starts[band + 1]
                for row in k.loop(rows, step=ABREAST * lanes):
                    vectors = [column.vector(row + number * lanes, lanes) for number in range(ABREAST)]
                    ranked = _ranked(vectors, table + first, end - first, kind.groups)
                    out.store(Span.whole(row, ABREAST * lanes), joined(ranked).to(I8))


def _ranked(keys: list[Val], table: Pointer, size: Val, groups: int) -> list[Val]:
    """`TOP` less the number of cuts below each key."""
    k, dtype, lanes = table.k, table.dtype, keys[0].lanes
    ends = [table[size - groups + group] for group in range(groups - 1)]
    found = [sum(((key > end).to(dtype) for end in ends), k.constant(0, dtype, lanes)) for key in keys]
    counts = [k.variable(TOP - group * (size // groups).to(dtype)) for group in found]
    for start in k.loop(size, step=groups):
        for key, group, count in zip(keys, found, counts, strict=True):
            cut = k.arch.permuted(table.vector(start, groups), group.to(I32)) if groups > 1 else table[start]
            count.value -= (key > cut).to(dtype)
    return [count.value for count in counts]
