"""Writing sizes that guards show to be equal in the same way."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from lissom.errors import ModelError
from lissom.graph import Graph
from lissom.ir import dims
from lissom.ir.dims import Dim, Expr
from lissom.ir.guards import Checks, Relation


def assume_equal_sizes(graph: Graph) -> None:
    """Make a general graph one that kernels can run: open sizes that broadcast are equal, under a guard."""
    if not graph.checks.general:
        return
    checks = Checks()
    for guard in graph.checks.guards:
        left, right = dims.unstretched(guard.left), dims.unstretched(guard.right)
        if guard.relation is not Relation.COMPATIBLE:
            checks.guards[replace(guard, left=left, right=right)] = None
        elif left != right and 1 not in (left, right):
            checks.guards[replace(guard, relation=Relation.BROADCASTS, left=left, right=right)] = None
    graph.become(graph.rebuilt(checks, dims.unstretched))


def unify_sizes(graph: Graph) -> None:
    given = dims.symbols(dim for kind in graph.signature.values() for dim in kind.shape)
    sizes: dict[str, Dim] = {}
    for guard in graph.checks.guards:
        if guard.relation in (Relation.EQUAL, Relation.BROADCASTS) and guard.symbols <= given:
            left, right = _without_common_terms(*(dims.substitute(x, sizes) for x in (guard.left, guard.right)))
            for lone, other in ((right, left), (left, right)):
                if (name := dims.symbol_name(lone)) and name not in dims.symbols([other]) and _is_plain(other):
                    sizes = {known: dims.substitute(dim, {name: other}) for known, dim in sizes.items()} | {name: other}
                    break
    # A contradiction only shows that some size must stretch from 1, which the guards find out on each call.
    with contextlib.suppress(ModelError):
        if sizes:
            graph.become(graph.copy(sizes))


def _without_common_terms(left: Dim, right: Dim) -> tuple[Dim, Dim]:
    """The sides of an equation, such as that of two caches which have grown by the same tokens."""
    if isinstance(left, int) or isinstance(right, int):
        return left, right
    common = sum(Expr((term,)) if term[0] else term[1] for term in left.terms if term in right.terms)
    return left - common, right - common


def _is_plain(dim: Dim) -> bool:
    return isinstance(dim, int) or all(atom.kind == "symbol" for monomial, _ in dim.terms for atom in monomial)
