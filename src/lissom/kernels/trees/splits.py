"""A forest in which every branch asks one question: is this column's key above this cut?"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lissom.ir.dtypes import I64, Array
from lissom.kernels.trees.keys import key_type, keys_of
from lissom.ops.trees import Forest, Mode, levels


@dataclass(frozen=True, eq=False)
class Splits:
    """A root or child is a split's number, or the complement of a leaf's in the forest."""

    roots: Array
    # For each split. The second child is for keys above the cut.
    columns: Array
    cuts: Array
    children: Array
    # For each column: its feature, and the key that it gives to NaN.
    features: Array
    missing: Array

    def heights(self, nodes: Array) -> Array:
        """The most splits between each of these nodes and a leaf."""
        return np.asarray(self._measures[0][np.maximum(nodes, -1)], I64)

    def sizes(self, nodes: Array) -> Array:
        """The splits at and below each of these nodes."""
        return np.asarray(self._measures[1][np.maximum(nodes, -1)])

    @cached_property
    def _measures(self) -> Array:
        # The last entry stands for every leaf. Shared children count for each parent, which may overflow to infinity.
        heights, sizes = measures = np.zeros((2, len(self.cuts) + 1))
        with np.errstate(over="ignore"):
            for level in reversed(levels(self.children)):
                below = np.maximum(self.children[level], -1)
                heights[level], sizes[level] = heights[below].max(1) + 1, sizes[below].sum(1) + 1
        return measures


def splits_of(forest: Forest) -> Splits:
    """A branch cuts the keys into intervals, which lead to its two children in turn. It becomes a binary search."""
    forest = _with_sets(forest)
    modes, limits = forest.modes, np.iinfo(key_type(forest.thresholds.dtype))
    # Whether the branch holds above an odd number of its cuts, and whether NaN goes that way.
    holds_if_odd = np.isin(modes, (Mode.GT, Mode.GTE, Mode.MEMBER))
    missing_is_odd = forest.missing_is_true == holds_if_odd
    owners, cuts = _cuts(forest, holds_if_odd, missing_is_odd)

    counts = np.bincount(owners, minlength=len(modes))
    starts = counts.cumsum() - counts
    entries = np.where(forest.is_branch, starts + counts // 2, ~np.arange(len(modes)))
    odd, even = np.where(holds_if_odd, [forest.if_true, forest.if_false], [forest.if_false, forest.if_true])
    children = np.empty((len(cuts), 2), I64)
    low, high = starts[forest.is_branch], (starts + counts)[forest.is_branch]
    while low.size:
        middle = (low + high) // 2
        branch, low, high = owners[middle], np.stack([low, middle + 1]), np.stack([middle, high])
        found = entries[np.where((low - starts[branch]) % 2, odd[branch], even[branch])]
        children[middle] = np.where(low < high, (low + high) // 2, found).T
        low, high = low[low < high], high[low < high]

    sorts_last = missing_is_odd | (modes == Mode.MEMBER)
    used, columns = np.unique((2 * forest.features.astype(I64) + sorts_last)[owners], return_inverse=True)
    missing = np.where(used % 2, limits.max, limits.min).astype(cuts.dtype)
    return Splits(entries[forest.roots], columns, cuts, children, used // 2, missing)


def _cuts(forest: Forest, holds_if_odd: Array, missing_is_odd: Array) -> tuple[Array, Array]:
    """Every cut's branch and key, in order."""
    modes, word = forest.modes, key_type(forest.thresholds.dtype)
    least, most = word.type(np.iinfo(word).min), word.type(np.iinfo(word).max)
    cuts = keys_of(forest.thresholds) - np.isin(modes, (Mode.LT, Mode.GTE))
    # No number passes a comparison with NaN.
    cuts = np.where(np.isnan(forest.thresholds), np.where(holds_if_odd, most - 1, least), cuts)
    # A set has a cut on each side of a member, and a last one that only a NaN which belongs to it passes.
    cuts = np.where(modes == Mode.MEMBER, most - missing_is_odd, cuts)
    is_number = ~np.isnan(forest.members)
    sets, members = np.unique([forest.member_of[is_number], keys_of(forest.members[is_number])], axis=1)
    branches = np.flatnonzero(forest.is_branch)
    owners, cuts = np.concatenate([sets, sets, branches]), np.concatenate([members - 1, members, cuts[branches]])
    order = np.lexsort((cuts, owners)) if sets.size else slice(None)
    return owners[order], cuts[order].astype(word)


def _with_sets(forest: Forest) -> Forest:
    """Tests for equality as sets. A chain of them, which is how converters spell a set of categories, becomes one."""
    is_equal, is_unequal = forest.modes == Mode.EQ, forest.modes == Mode.NEQ
    if not (tests := np.flatnonzero(is_equal | is_unequal)).size:
        return forest
    if_true, if_false = np.where(is_unequal, [forest.if_false, forest.if_true], [forest.if_true, forest.if_false])
    modes, missing_is_true = (
        np.where(is_equal | is_unequal, Mode.MEMBER, forest.modes),
        forest.missing_is_true & ~is_unequal,
    )

    parents = np.bincount(np.concatenate([forest.roots, if_true[forest.is_branch], if_false[forest.is_branch]]))
    after = if_false[tests]
    is_linked = (is_equal | is_unequal)[after] & (parents[after] == 1) & (if_true[after] == if_true[tests])
    is_linked &= forest.features[after] == forest.features[tests]
    heads = np.arange(len(modes))
    heads[after[is_linked]] = tests[is_linked]
    while (heads != (further := heads[heads])).any():
        heads = further
    if_false[heads[tests[~is_linked]]] = after[~is_linked]
    missing_is_true[heads[tests[missing_is_true[tests]]]] = True
    modes[after[is_linked]] = Mode.LEAF
    return replace(
        forest,
        modes=modes,
        if_true=if_true,
        if_false=if_false,
        missing_is_true=missing_is_true,
        member_of=np.concatenate([forest.member_of, heads[tests]]),
        members=np.concatenate([forest.members, forest.thresholds[tests]]),
    )
