"""Ensembles of decision trees."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import InitVar, dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from lissom.ir.dtypes import F32, F64, I64, Array
from lissom.ir.guards import Checks, OpError
from lissom.ir.types import TensorType
from lissom.ops.axis_map import AxisMap, all_but
from lissom.ops.base import Op

Aggregate: TypeAlias = Literal["sum", "min", "max"]
# For each aggregate, how two votes combine, and what stands for no vote.
COMBINE: dict[Aggregate, tuple[np.ufunc, float]] = {
    "sum": (np.add, 0),
    "min": (np.fmin, np.nan),
    "max": (np.fmax, np.nan),
}


class Mode(IntEnum):
    """What a node asks of `x[feature]` and its threshold."""

    LEQ = 0
    LT = 1
    GTE = 2
    GT = 3
    EQ = 4
    NEQ = 5
    MEMBER = 6
    LEAF = 7


_COMPARISONS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
# Pairs of a row and a tree that NumPy walks together.
_WALKS = 1 << 18


@dataclass(frozen=True, eq=False, kw_only=True)
class Forest:
    """Trees as flat tables, which are checked once, here. Branches may share a child.

    Thresholds, members and weights have the dtype of the rows, float32 or float64.
    """

    roots: Array
    # For each node. Only its mode counts for a leaf.
    modes: Array
    features: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    # Whether the branch holds for NaN, whatever the comparison says.
    missing_is_true: Array
    # For each vote: the leaf that casts it, in ascending order, and what it gives to which of the `columns`.
    voters: Array
    targets: Array
    weights: Array
    columns: int
    # For each member of a set: the branch that asks for it, and its value.
    member_of: Array = field(default_factory=lambda: np.empty(0, I64))
    members: Array = field(default_factory=lambda: np.empty(0, F32))

    # What errors call the node at a place.
    name_of: InitVar[Callable[[int], str]] = "node {}".format

    def __post_init__(self, name_of: Callable[[int], str]) -> None:
        def refuse(nodes: Array, complaint: str) -> None:
            if len(nodes):
                raise OpError(f"{name_of(nodes[0])} {complaint}")

        tables = (self.modes, self.features, self.thresholds, self.if_true, self.if_false, self.missing_is_true)
        _require(len(set(map(len, tables))) == 1, "the attributes of the nodes differ in length")
        _require(len(self.voters) == len(self.targets) == len(self.weights), "the leaves' attributes differ in length")
        _require(len(self.roots) and self.columns > 0, "there must be a tree and a target")
        count, branches = len(self.modes), np.flatnonzero(self.is_branch)
        _require(not _outside(self.roots, count).any(), "a tree's root does not exist")
        _require(not _outside(self.voters, count).any(), "a vote belongs to a node that does not exist")
        _require((self.modes[self.member_of] == Mode.MEMBER).all(), "a member belongs to no set")
        refuse(np.flatnonzero(_outside(self.modes, len(Mode))), "has an unknown mode")
        for children in self.if_true, self.if_false:
            refuse(branches[_outside(children[branches], count)], "has a child that does not exist")
        refuse(branches[_outside(self.features[branches], 1 << 31)], "reads a feature whose index is out of range")
        refuse(self.voters[_outside(self.targets, self.columns)], "votes for a target that does not exist")
        if sum(map(len, self.levels)) < count:
            refuse(self._on_cycles(), "is on a cycle")

    @cached_property
    def levels(self) -> list[Array]:
        return levels(np.where(self.is_branch[:, None], np.stack([self.if_true, self.if_false], 1), -1))

    @cached_property
    def is_branch(self) -> Array:
        return np.not_equal(self.modes, Mode.LEAF)

    @property
    def width(self) -> int:
        """The fewest features that a row must have."""
        return int(self.features[self.is_branch].max(initial=-1)) + 1

    def leaves(self, x: Array) -> Array:
        """The leaf that each row reaches in each tree, flattened."""
        reached = np.tile(self.roots, len(x))
        walks = np.arange(len(reached))
        while (walks := walks[self.modes[reached[walks]] != Mode.LEAF]).size:
            nodes = reached[walks]
            holds = self._holds(nodes, x[walks // len(self.roots), self.features[nodes]])
            reached[walks] = np.where(holds, self.if_true[nodes], self.if_false[nodes])
        return reached

    def _on_cycles(self) -> Array:
        """Each node that no level holds has a parent that none holds, so going up for long enough ends on a cycle."""
        is_left = self.is_branch.copy()
        for level in self.levels:
            is_left[level] = False
        left, above = np.flatnonzero(is_left), np.arange(len(self.modes))
        above[self.if_true[left]] = above[self.if_false[left]] = left
        for _ in range(len(left).bit_length()):
            above = above[above]
        return np.sort(above[left])

    def _holds(self, nodes: Array, values: Array) -> Array:
        modes, thresholds = self.modes[nodes], self.thresholds[nodes]
        holds: Array = np.isnan(values) & self.missing_is_true[nodes]
        for mode, compare in enumerate(_COMPARISONS):
            holds |= (modes == mode) & compare(values, thresholds)
        for node in np.unique(nodes[modes == Mode.MEMBER]):
            holds |= (nodes == node) & np.isin(values, self.members[self.member_of == node])
        return holds


@dataclass(frozen=True)
class TreeEnsemble(Op):
    """[rows, features] to [rows, columns]: the votes of the leaves that a row reaches. A column without any is 0.

    Votes add up tree by tree, as in ONNX Runtime, so that a tie rounds the same way.
    """

    forest: Forest = field(repr=False)
    aggregate: Aggregate = "sum"

    def infer(self, checks: Checks, x: TensorType) -> TensorType:
        forest = self.forest
        checks.require(x.rank == 2 and x.dtype in (F32, F64), f"expected a row of floats for each sample, not {x}")
        checks.require(forest.thresholds.dtype == forest.weights.dtype == x.dtype, f"the trees do not take {x.dtype}")
        checks.at_least(x.shape[1], forest.width, "the input has {} features, but the trees need {}")
        return x.with_shape((x.shape[0], forest.columns))

    def evaluate(self, x: Array) -> Array:
        forest, (combine, blank) = self.forest, COMBINE[self.aggregate]
        totals, trees = np.full((len(x), forest.columns), blank, x.dtype), len(forest.roots)
        step = max(_WALKS // trees, 1)
        for start in range(0, len(x), step):
            leaves = forest.leaves(x[start : start + step])
            first = forest.voters.searchsorted(leaves)
            counts = forest.voters.searchsorted(leaves, "right") - first
            walks = np.arange(len(leaves)).repeat(counts)
            votes = np.arange(len(walks)) + (first + counts - counts.cumsum())[walks]
            combine.at(totals, (start + walks // trees, forest.targets[votes]), forest.weights[votes])
        return totals if self.aggregate == "sum" else np.where(np.isnan(totals), x.dtype.type(0), totals)

    def effort(self, *operands: TensorType) -> int:
        return operands[0].size * len(self.forest.modes) if isinstance(operands[0].size, int) else 0

    def axis_map(self, *operands: TensorType) -> AxisMap:
        return all_but([1], 2)

    def describe(self) -> str:
        return f"{self.aggregate} of {len(self.forest.roots)} trees, {len(self.forest.modes)} nodes"


def levels(children: Array) -> list[Array]:
    """The nodes in groups, each after all its parents; those on or below a cycle are left out.

    `children` has a row for each node, and is negative for none.
    """
    parents = np.bincount(children[children >= 0], minlength=len(children))
    groups, level = [], np.flatnonzero(parents == 0)
    while level.size:
        groups.append(level)
        below = children[level]
        below, counts = np.unique(below[below >= 0], return_counts=True)
        parents[below] -= counts
        level = below[parents[below] == 0]
    return groups


def _outside(indices: Array, length: int) -> Array:
    return (indices < 0) | (indices >= length)


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise OpError(complaint)
