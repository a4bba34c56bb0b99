"""Axis maps: which axes pass through an operator, so that it can work on any part of them alone.

An axis passes through if index i of the result depends only on index i of the operands' matching axes. Slicing the
operands there then slices the result. An axis that a map leaves out may be mixed, so an empty map is always safe.

Only a literal 1 broadcasts. A map does not hold for a general graph, in which an open size may stretch.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

from lissom.ir import dims
from lissom.ir.dims import Dim


@dataclass(frozen=True)
class Link:
    """Where one axis of a result comes from."""

    # For each operand, the matching axis; or None if every index of the result sees the whole operand.
    sources: tuple[int | None, ...]
    # Whether a reshape merges or splits the axis, which stays outermost. Equal fractions of the two lengths then
    # correspond, and not equal indices.
    regrouped: bool = False


# By the axis of the result. All of an operator's results share one map.
AxisMap: TypeAlias = dict[int, Link]


def all_but(mixed: Container[int], rank: int, others: int = 0) -> AxisMap:
    """The map that keeps the first operand's axes in place, except the `mixed`, and reads `others` operands whole."""
    return {axis: Link((axis, *[None] * others)) for axis in range(rank) if axis not in mixed}


def broadcasting(*shapes: Sequence[Dim]) -> AxisMap:
    """The map of NumPy's broadcasting."""
    rank = max(map(len, shapes))
    return {
        rank - back: Link(tuple(len(s) - back if back <= len(s) and s[-back] != 1 else None for s in shapes))
        for back in range(rank, 0, -1)
    }


def reshaping(old: Sequence[Dim], new: Sequence[Dim]) -> AxisMap:
    """The map of a reshape: it links the axes that have equally many elements outside them."""
    before, after = (
        {dims.product(shape[:axis]): axis for axis, length in enumerate(shape) if length != 1} for shape in (old, new)
    )
    pairs = [] if 0 in (*old, *new) else [(before[outside], after[outside]) for outside in after if outside in before]
    return {axis: Link((source,), regrouped=old[source] != new[axis]) for source, axis in pairs}


def reshaped_runs(old: Sequence[Dim], new: Sequence[Dim]) -> list[tuple[list[int], list[int]]] | None:
    """The runs of axes, none of length 1, that a reshape turns into each other. None if that cannot be proved."""
    if 0 in old or dims.product(old) != dims.product(new):
        return None
    links = reshaping(old, new)
    starts = [link.sources[0] for link in links.values()]
    before, after = (
        [[axis for axis in range(start or 0, end or len(shape)) if shape[axis] != 1] for start, end in pairwise(cuts)]
        for shape, cuts in ((old, [*starts, None]), (new, [*links, None]))
    )
    return list(zip(before, after, strict=True))
