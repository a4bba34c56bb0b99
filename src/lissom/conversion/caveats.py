"""What a written file would lack of the model that it comes from."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator

from lissom.errors import UnsupportedError
from lissom.graph import Graph
from lissom.graph.control import ControlFlow
from lissom.graph.printer import shape_advice
from lissom.ir.guards import Guard, Relation


def refuse_assumptions(graph: Graph) -> None:
    """Raise if the graph holds only for some of the sizes that its source takes. A file cannot check that."""
    if graph.checks.general and (guard := next(_assumptions(graph), None)):
        raise UnsupportedError(f"{guard.origin}: what it does depends on open sizes; {shape_advice(graph)}")


def caveats(graph: Graph) -> Iterator[str]:
    if others := _other_signatures(graph):
        yield f"only the main subgraph is written, without the signatures {', '.join(map(repr, others))}"


def _assumptions(graph: Graph) -> Iterator[Guard]:
    yield from (guard for guard in graph.checks.guards if guard.relation is Relation.ASSUMED)
    for node in graph.nodes:
        for body in node.op.bodies if isinstance(node.op, ControlFlow) else ():
            yield from _assumptions(body)


def _other_signatures(graph: Graph) -> list[str]:
    with contextlib.suppress(ValueError, TypeError, KeyError, AttributeError):
        return [key for key, call in json.loads(graph.metadata["tflite.signatures"]).items() if call["subgraph"]]
    return []
