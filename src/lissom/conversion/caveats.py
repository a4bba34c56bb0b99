"""Where a written file does less than the model that it came from."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator

from lissom.graph import Graph
from lissom.graph.printer import as_declared
from lissom.ir.guards import Relation


def caveats(graph: Graph, option: str) -> Iterator[str]:
    """`option` is how the caller would fix a shape."""
    for guard in graph.checks.guards:
        if guard.relation is Relation.ASSUMED:
            condition = as_declared(f"{guard.left} >= {guard.right}", graph.symbols)
            yield f"{guard.origin or 'the model'} is written for sizes with {condition}; fix any others with {option}"
    if any(guard.relation is Relation.BROADCASTS for guard in graph.checks.guards):
        yield f"open sizes that meet in one operator are written as equal; fix any that is 1 with {option}"
    if others := _other_signatures(graph):
        yield f"only the main subgraph is written, without the signatures {', '.join(map(repr, others))}"


def _other_signatures(graph: Graph) -> list[str]:
    with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
        return [key for key, call in json.loads(graph.metadata["tflite.signatures"]).items() if call["subgraph"]]
    return []
