"""Reading a model again with more of its inputs fixed, until its structure is known."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from lissom.graph.structure import Unpinned

T = TypeVar("T")


def fixing_as_needed(read: Callable[[set[str], set[str]], T], shapes: Iterable[str], values: Iterable[str]) -> T:
    """The result of `read`, given the names of the inputs whose shapes, and whose values, it has asked for so far.

    It asks by raising `Unpinned`. Only `shapes` and `values` can be fixed: if it needs others, the error propagates.
    """
    fixed: tuple[set[str], set[str]] = set(), set()
    while True:
        try:
            return read(*fixed)
        except Unpinned as unpinned:
            more = fixed[0] | unpinned.shapes.intersection(shapes), fixed[1] | unpinned.values.intersection(values)
            if more == fixed:
                raise
            fixed = more
