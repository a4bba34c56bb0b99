"""Rewriting a portable graph until each node matches a TFLite builtin, and writing it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lissom import ops
from lissom.conversion.tflite_forms import arithmetic, axes, indexing, quantized, ranks, resampling, types, windows
from lissom.conversion.trimming import trimmed_pool
from lissom.formats.storage import WriteOptions
from lissom.formats.tflite.write.writer import write
from lissom.graph import Graph, Node, Value
from lissom.graph.control import ControlFlow
from lissom.lowerings.coupling import by_sweeps
from lissom.lowerings.recurrence import step_by_step
from lissom.lowerings.sampling import SAMPLERS, by_gathering
from lissom.passes import simplify
from lissom.passes.common_subexpressions import merge_duplicates
from lissom.passes.layout import channels_last
from lissom.passes.tidy import tidy
from lissom.passes.widen_halves import widen


def to_tflite(graph: Graph, storage: WriteOptions) -> bytes:
    """The file for a graph, with the graph's own interface. This consumes the graph."""
    _lower(graph)
    return write(graph, storage)


def _lower(graph: Graph) -> None:
    # TFLite's own recurrent layers keep their state between calls, and cannot be handed one.
    graph.rewrite(lambda node: step_by_step(node, most_unrolled=8) if isinstance(node.op, ops.Recurrent) else None)
    graph.rewrite(lambda node: by_gathering(node.op, *node.inputs), SAMPLERS)
    graph.rewrite(lambda node: by_sweeps(node.op, *node.inputs), [ops.PairwiseCoupling])
    graph.rewrite(trimmed_pool)
    for node in graph.nodes:
        if isinstance(node.op, ControlFlow):
            node.op = replace(node.op, bodies=tuple(map(_lowered_body, node.op.bodies)))
    quantized.rules.apply(graph)
    widen(graph, exact=False, portable=True)
    channels_last(graph)
    graph.rewrite(indexing.from_the_front)
    _spell(graph)
    tidy(graph)
    merge_duplicates(graph)
    # Tidying undoes some lowerings, so it must not run again after this.
    _spell(graph)
    windows.epilogues.apply(graph)
    ranks.rules.apply(graph)
    merge_duplicates(graph)


def _spell(graph: Graph) -> None:
    def replacement(node: Node) -> Value | Sequence[Value] | None:
        spellings = (
            quantized.rules.replacement,
            types.widened,
            windows.rules.replacement,
            resampling.rules.replacement,
            indexing.rules.replacement,
            axes.rules.replacement,
            axes.largest_along_the_last,
            axes.unique_as_they_appear,
            arithmetic.rules.replacement,
        )
        return next((found for spelling in spellings if (found := spelling(node)) is not None), None)

    while graph.rewrite(replacement):
        pass


def _lowered_body(shared: Graph) -> Graph:
    body = shared.copy()
    simplify(body)
    _lower(body)
    return body
