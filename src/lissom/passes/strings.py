"""Keeping strings and maps, which need Python, at the program's edges."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from graphlib import TopologicalSorter

import numpy as np

from lissom import ops
from lissom.graph import Graph, Node, Value, build
from lissom.ir import dims
from lissom.ir.dtypes import I64, STRING, Array
from lissom.ir.types import TensorType
from lissom.ops.keys import Keys
from lissom.ops.maps import LabelRows


def number_strings(graph: Graph) -> None:
    """Move numbers in place of strings, on the way to a lookup, and on the way from constants to an output."""
    finds = {node: node.op for node in graph.nodes if isinstance(node.op, ops.Find) and _picked_from(node.inputs[0])}
    if finds:
        _find_codes(graph, finds)
    for name, x in list(graph.outputs.items()):
        if x.producer and (labels := as_labels(x)):
            with graph.at(*x.producer.origin):
                graph.output(name, build.gather(graph.constant(labels[0]), labels[1], 0))
            graph.prune()


def _find_codes(graph: Graph, finds: Mapping[Node, ops.Find]) -> None:
    tables, results = [find.keys.array for find in finds.values()], {}
    # A complaint must be able to spell whichever string it meets.
    strict = [node.inputs[0] for node, find in finds.items() if find.complaint]
    tables += [source.constant for x in strict for source in _ancestry(x) if source.constant is not None]
    coder = _Coder(tables, keeps_identity=bool(strict))
    # The new nodes are made before the sweep, which would merge their origins, and so blame the wrong one for an error.
    nodes, graph.nodes = graph.nodes, []
    for node in nodes:
        graph.nodes.append(node)
        if find := finds.get(node):
            keys, vocabulary = Keys(coder.vocabulary.find(find.keys.array)), coder.vocabulary
            op = ops.Find(keys, find.complaint, vocabulary=vocabulary if find.complaint else None)
            with graph.at(*node.origin):
                results[node] = graph.add(op, coder.codes(node.inputs[0]))
    graph.rewrite(results.get)


def as_labels(x: Value) -> tuple[Array, Value] | None:
    """The strings that a value can hold, and its indices into them; or None unless it is picked from constants."""
    if x.dtype != STRING or type(x.type) is not TensorType:
        return None
    sources = [source for source in _ancestry(x) if not _picked_from(source)]
    tables = [source.constant for source in sources if source.constant is not None]
    if len(tables) < len(sources):
        return None
    coder = _Coder(tables)
    return coder.vocabulary.array, coder.codes(x)


class _Coder:
    """Dictionary encoding: a string's code is its place in a vocabulary. Those of other strings are no place in it."""

    def __init__(self, tables: Iterable[Array], keeps_identity: bool = False) -> None:
        self._keeps_identity = keeps_identity
        self.vocabulary = Keys(np.fromiter(dict.fromkeys(word for table in tables for word in table.flat), STRING))
        self._codes: dict[Value, Value] = {}

    def codes(self, x: Value) -> Value:
        for strings in _ancestry(x, self._codes):
            self._codes[strings] = self._encoded(strings)
        return self._codes[x]

    def _encoded(self, x: Value) -> Value:
        graph = x.graph
        if x.constant is not None:
            return graph.constant(self.vocabulary.find(x.constant))
        if not x.producer or not _picked_from(x):
            return graph.add(ops.Find(self.vocabulary, keeps_identity=self._keeps_identity), x)
        op = replace(x.op, dtype=I64) if isinstance(x.op, ops.Pointwise) else x.producer.op
        with graph.at(*x.producer.origin):
            return graph.add(op, *(self._codes.get(operand, operand) for operand in x.operands))


def _picked_from(x: Value) -> list[Value]:
    """The operands whose strings make up a value, if its operator only moves or chooses them."""
    is_picking = isinstance(x.op, ops.Movement | ops.Gather) or x.op == ops.Pointwise("where", STRING)
    return [operand for operand in x.operands if operand.dtype == STRING] if is_picking else []


def _ancestry(x: Value, known: Container[Value] = ()) -> list[Value]:
    """A value and all that it is picked from, the earliest first, as far back as those that are known."""
    parents, pending = dict[Value, list[Value]](), [x]
    for value in pending:
        if value not in parents and value not in known:
            parents[value] = _picked_from(value)
            pending += parents[value]
    return [value for value in TopologicalSorter(parents).static_order() if value not in known]


def move_to_edges(graph: Graph) -> None:
    """Put first what Python makes of the inputs alone, and last what it makes only for the outputs."""
    given = dims.symbols(dim for kind in graph.signature.values() for dim in kind.shape)
    first, last = dict[Node, None](), dict[Node, None]()
    on_host = [node for node in graph.nodes if _is_on_objects(node)]
    for node in on_host:
        if dims.symbols(node.output.shape) | node.op.symbols <= given and all(
            x.producer is None or x.producer in first for x in node.inputs
        ):
            first[node] = None
    for node in reversed(on_host):
        if node not in first and all(user is None or user in last for user in node.output.uses):
            last[node] = None
    graph.nodes = [*first, *(node for node in graph.nodes if node not in first and node not in last), *reversed(last)]


def _is_on_objects(node: Node) -> bool:
    is_movable = isinstance(node.op, ops.Movement | ops.Gather | ops.Find | LabelRows)
    return is_movable and any(x.dtype.hasobject for x in (*node.inputs, *node.outputs))
