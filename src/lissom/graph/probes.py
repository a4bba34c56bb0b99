"""Probes: small graphs that work out, from a call's inputs, one operand that shapes the model's graph.

With a probe it is the operand that a program is compiled for, and never the data that it follows from.
"""

from __future__ import annotations

from dataclasses import fields, is_dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from xxhash import xxh3_128_hexdigest

from lissom.graph.graph import Graph
from lissom.graph.value import Value
from lissom.ir import dims
from lissom.ir.dims import Dim, Expr
from lissom.ir.guards import Relation

if TYPE_CHECKING:
    from lissom.graph.structure import Lineage


def probe_for(lineage: Lineage) -> Graph:
    """A graph with one output: a copy of the nodes that lead from the model's inputs to an operand."""
    probe, twins, sizes = Graph(), dict[Value, Value](), dict[str, Dim]()

    def copy_nodes(graph: Graph) -> None:
        for node in filter(lineage.nodes.__contains__, graph.nodes):
            sizes.update((name, probe.symbol()) for name in sorted(dims.symbols(node.op.defines)))
            operands = [twins[x] if x.constant is None else probe.constant(x.constant) for x in node.inputs]
            with probe.at(*node.origin):
                twins.update(zip(node.outputs, probe.add_many(node.op.bound(sizes), *operands), strict=True))
        # The nodes compute the operand only for the sizes that they were built for.
        for guard in graph.checks.guards:
            if guard.relation is Relation.ASSUMED and guard.symbols <= sizes.keys():
                left, right = (dims.substitute(side, sizes) for side in (guard.left, guard.right))
                probe.checks.guards[replace(guard, left=left, right=right)] = None

    for name in sorted(lineage.values | lineage.shapes):
        x = lineage.model.inputs[name]
        twins[x] = probe.input(name, x.dtype, [dim if isinstance(dim, int) else None for dim in x.shape])
        sizes |= {s: new for old, new in zip(x.shape, twins[x].shape, strict=True) if (s := dims.symbol_name(old))}
    copy_nodes(lineage.model)
    for body, closure in lineage.bodies.items():
        known = {name: dim for name, dim in closure.outer_dims().items() if dims.symbols([dim]) <= sizes.keys()}
        sizes = {name: dims.substitute(dim, sizes) for name, dim in known.items()}
        twins |= {inside: twins[outside] for outside, inside in closure.values.items() if outside in twins}
        copy_nodes(body)
    probe.output("answer", twins[lineage.operand])
    probe.prune()
    return probe


def fingerprint(probe: Graph) -> str:
    """A name that probes share only if they compute the same, in whichever reading of a model they arose."""
    return xxh3_128_hexdigest(repr(_spelled(probe)).encode())


def _spelled(thing: object) -> object:
    """Nested lists whose `repr` leaves nothing out."""
    if isinstance(thing, Graph):
        values = [*thing.inputs.values(), *(x for node in thing.nodes for x in node.outputs)]
        numbers = {x: number for number, x in enumerate(values)}
        steps = [(node.op, [numbers.get(x, x.constant) for x in node.inputs]) for node in thing.nodes]
        outputs = [numbers.get(x, x.constant) for x in thing.outputs.values()]
        guards = [(guard.relation, guard.left, guard.right) for guard in thing.checks.guards]
        return _spelled([list(thing.signature.items()), guards, steps, outputs])
    if isinstance(thing, np.ndarray):
        return [thing.dtype, thing.shape, thing.tolist() if thing.dtype.hasobject else thing.tobytes()]
    if isinstance(thing, tuple | list):
        return [*map(_spelled, thing)]
    if is_dataclass(thing) and not isinstance(thing, Expr):
        return [type(thing).__name__, *(_spelled(getattr(thing, field.name)) for field in fields(thing))]
    return thing
