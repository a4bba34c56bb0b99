"""A graph with other weights."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias

from lissom.graph import Graph, Value
from lissom.ir.dtypes import Array

# New contents for some of a graph's constants.
Changes: TypeAlias = Mapping[Value, Array]


def changed(graph: Graph, changes: Changes) -> Graph:
    """A copy of the graph with other contents in some constants."""
    with applied(changes):
        return graph.copy()


@contextmanager
def applied(changes: Changes) -> Iterator[None]:
    """Give the constants their new contents for the length of a `with` block."""
    originals = {value: value.constant for value in changes}
    try:
        for value, array in changes.items():
            value.constant = array
        yield
    finally:
        for value, original in originals.items():
            value.constant = original
