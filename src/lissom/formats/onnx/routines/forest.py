"""Decision trees as flat tables, walked for many samples at once."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from lissom.formats.onnx.routines.routine import require
from lissom.ir.dtypes import Array
from lissom.ir.guards import OpError

Aggregate: TypeAlias = Literal["AVERAGE", "SUM", "MIN", "MAX"]

# What a node tests, by its mode. After these come a test for membership, and the leaf.
COMPARISONS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
MEMBER, LEAF = 6, 7
# Pairs of a sample and a tree that are walked together.
_WALKS = 1 << 18


@dataclass(frozen=True, kw_only=True)
class Forest:
    roots: Array
    # For each node:
    modes: Array
    features: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array
    # For each vote, the leaf that casts it, in ascending order, and what it gives to which of the `columns`.
    voters: Array
    targets: Array
    weights: Array
    columns: int
    members: dict[int, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        tables = (self.modes, self.features, self.thresholds, self.if_true, self.if_false, self.missing_is_true)
        require(len(set(map(len, tables))) == 1, "the attributes of the nodes differ in length")
        require(len(self.voters) == len(self.targets) == len(self.weights), "the leaves' attributes differ in length")
        require(len(self.roots) and self.columns > 0, "there must be a tree and a target")
        is_branch = self.modes != LEAF
        nodes = np.concatenate([self.roots, self.if_true[is_branch], self.if_false[is_branch]])
        require(((nodes >= 0) & (nodes < len(self.modes))).all(), "a tree refers to a node that does not exist")
        require(((self.targets >= 0) & (self.targets < self.columns)).all(), "a leaf's target does not exist")
        require((self.features[is_branch] >= 0).all(), "a feature's index is negative")

    def scores(self, x: Array, aggregate: Aggregate) -> tuple[Array, Array]:
        """The combined votes, and whether there were any, each as [samples, columns]."""
        needed = self.features[self.modes != LEAF].max(initial=-1) + 1
        require(x.shape[1] >= needed, f"the input has {x.shape[1]} features, but the trees need {needed}")
        combine, neutral = {"MIN": (np.minimum, np.inf), "MAX": (np.maximum, -np.inf)}.get(aggregate, (np.add, 0))
        totals = np.full(len(x) * self.columns, neutral, np.result_type(x, self.weights))
        is_voted, trees = np.zeros(totals.shape, bool), len(self.roots)
        step = max(_WALKS // trees, 1)
        for start in range(0, len(x), step):
            leaves = self._leaves(x[start : start + step])
            first = self.voters.searchsorted(leaves)
            counts = self.voters.searchsorted(leaves, "right") - first
            walks = np.arange(len(leaves)).repeat(counts)
            votes = np.arange(len(walks)) + (first + counts - counts.cumsum())[walks]
            cells = (start + walks // trees) * self.columns + self.targets[votes]
            # Tree by tree, as in ONNX Runtime, so that a tied vote rounds the same way.
            combine.at(totals, cells, self.weights[votes].astype(totals.dtype))
            is_voted[cells] = True
        totals = np.where(is_voted, totals / trees if aggregate == "AVERAGE" else totals, 0)
        return totals.reshape(-1, self.columns), is_voted.reshape(-1, self.columns)

    def _leaves(self, x: Array) -> Array:
        """The leaf that each sample reaches in each tree, flattened."""
        reached = np.tile(self.roots, len(x))
        walks = np.arange(len(reached))
        for _ in self.modes:
            walks = walks[self.modes[reached[walks]] != LEAF]
            if not walks.size:
                return reached
            nodes = reached[walks]
            holds = self._tested(nodes, x[walks // len(self.roots), self.features[nodes]])
            reached[walks] = np.where(holds, self.if_true[nodes], self.if_false[nodes])
        raise OpError("a tree has a cycle")

    def _tested(self, nodes: Array, values: Array) -> Array:
        modes, thresholds = self.modes[nodes], self.thresholds[nodes]
        holds: Array = np.isnan(values) & self.missing_is_true[nodes]
        for mode, compare in enumerate(COMPARISONS):
            if (uses := modes == mode).any():
                holds |= uses & compare(values, thresholds)
        for node in np.unique(nodes[modes == MEMBER]):
            holds |= (nodes == node) & np.isin(values, self.members[node])
        return holds
