"""What the ways of quantising a layer have in common."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias

from lissom.calibration.layers import Layer
from lissom.calibration.progress import Progress
from lissom.graph import Graph, Node, Value

# Given a node of the float graph and its twin in a copy, gives what should replace the twin's result, or None.
Rewriter: TypeAlias = Callable[[Node, Node], Value | Sequence[Value] | None]


class Scheme:
    """One way to quantise the layers of a float graph, which it never changes."""

    # What the report calls a layer that has been through it.
    form: str

    def form_of(self, layer: Layer) -> str:
        return self.form

    def reason_to_leave(self, layer: Layer) -> str | None:
        """Why the layer should stay in float, if it should."""
        return None

    def fit(self, layers: Sequence[Layer], progress: Progress) -> None:
        """Learn what is needed to quantise any of these layers."""

    def product(self, layer: Layer, x: Value) -> Value:
        """Add the nodes that stand for the layer's product, without its bias, on an input in another graph."""
        raise NotImplementedError

    def rewriter(self, layers: Collection[Layer]) -> Rewriter:
        by_node = {layer.node: layer for layer in layers}
        return lambda node, twin: self.product(by_node[node], twin.inputs[0]) if node in by_node else None


def rewritten(graph: Graph, rewriter: Rewriter) -> Graph:
    """A copy of a graph that has nothing left to fold, with some results replaced."""
    copy = graph.copy()
    originals = dict(zip(copy.nodes, graph.nodes, strict=True))
    copy.rewrite(lambda twin: rewriter(originals[twin], twin))
    return copy
