"""Writing input sizes that guards show to be equal in the same way."""

from __future__ import annotations

import contextlib

from lissom.errors import ModelError
from lissom.graph import Graph
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.guards import Relation


def unify_sizes(graph: Graph) -> None:
    given = dims.symbols(dim for kind in graph.signature.values() for dim in kind.shape)
    sizes: dict[str, Dim] = {}
    for guard in graph.checks.guards:
        if guard.relation in (Relation.EQUAL, Relation.BROADCASTS) and guard.symbols <= given:
            left, right = dims.substitute(guard.left, sizes), dims.substitute(guard.right, sizes)
            for lone, other in ((right, left), (left, right)):
                if (name := dims.symbol_name(lone)) and name not in dims.symbols([other]) and _is_plain(other):
                    sizes = {known: dims.substitute(dim, {name: other}) for known, dim in sizes.items()} | {name: other}
                    break
    # A contradiction only shows that some size must stretch from 1, which the guards find out on each call.
    with contextlib.suppress(ModelError):
        if sizes:
            graph.become(graph.copy(sizes))


def _is_plain(dim: Dim) -> bool:
    return isinstance(dim, int) or all(atom.kind == "symbol" for monomial, _ in dim.terms for atom in monomial)
