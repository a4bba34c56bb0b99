"""A forest as the tables that the kernels read."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from lissom.codegen import Target
from lissom.kernels.core.view import View
from lissom.kernels.trees.nodes import Places
from lissom.kernels.trees.splits import Splits, splits_of
from lissom.kernels.trees.votes import Votes, votes_of
from lissom.ops import TreeEnsemble


@dataclass(frozen=True, eq=False)
class Layout:
    splits: Splits
    votes: Votes
    # The rows that go through the trees together.
    tile: ClassVar[int] = 128

    @classmethod
    def of(cls, op: TreeEnsemble, target: Target) -> Layout:
        return cls(splits_of(op.forest), votes_of(op, target))

    @property
    def trees(self) -> int:
        return len(self.splits.roots)

    @property
    def columns(self) -> int:
        return len(self.splits.features)

    @cached_property
    def nodes(self) -> View:
        return View.of(Places(self.splits).table(self.votes.words, self.tile))
