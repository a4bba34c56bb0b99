"""A batch of texts as it runs through a graph: the tensors that hold its tokens, and the layers that attend to them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

from lissom.graph import Graph, Node, Value
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.passes.skip_padding.layers import SHALLOWEST, AttentionLayer, attention_layers, depth
from lissom.passes.skip_padding.places import Factor, Place, any_along, operand_places, quotient, result_place


class Batch:
    """The tensors and attention layers that hold one batch's tokens, traced both ways from one layer's values."""

    def __init__(self, graph: Graph, layers: Sequence[AttentionLayer], first: AttentionLayer) -> None:
        self.graph, self.texts, self.length = graph, _count_texts(first), first.values.shape[-2]
        # Every layer's nodes, also of other batches.
        self.layer_of = {node: layer for layer in layers for node in layer.nodes}
        self.places: dict[Value, Place] = {}
        pending = [(first.values, self.place_on(first.values, -2))]
        while pending:
            x, place = pending.pop()
            if place and x not in self.places and x.constant is None:
                self.places[x] = place
                pending += self._neighbours(x, place)
        self.layers = [layer for layer in layers if self._has_keys(layer)]

    def place_on(self, x: Value, axis: int) -> Place | None:
        """The place in an operand or result of attention, with the tokens on `axis`."""
        if x.shape[axis] != self.length or self.length in (0, 1):
            return None
        token = Factor(x.axis(axis), self.length)
        if self.texts == 1:
            return Place(token)
        group = quotient(x.shape[0], self.texts) if x.rank > 2 else None
        return None if group is None else Place(token, Factor(0, self.texts, group))

    def is_on(self, x: Value, axis: int) -> bool:
        return x in self.places and self.places[x] == self.place_on(x, axis)

    def is_self_attention(self, layer: AttentionLayer) -> bool:
        return self.is_on(layer.queries, -2) and self.is_on(layer.result, -2)

    def by_text(self, flags: Value) -> Value:
        """Flags on a layer's scores as [texts, queries, keys], set if any head's is. The first two may be 1."""
        texts, queries = 1 if flags.shape[0] == 1 else self.texts, flags.shape[-2]
        heads = dims.product(flags.shape[:-2]) // texts
        return any_along(
            flags.expand((*flags.shape[:-1], self.length)).reshape((texts, heads, queries, self.length)), 1
        )

    @property
    def origin(self) -> tuple[str, ...]:
        """The source nodes to credit with the work on masks: those of the first softmax."""
        softmax = self.layers[0].weights[0].producer
        return softmax.origin if softmax else ()

    @cached_property
    def attended(self) -> set[Value]:
        """The values that can only be computed after one of the layers has begun."""
        found, sizes = {layer.scores[0] for layer in self.layers}, set[str]()
        for node in self.graph.nodes:
            waits = sizes and not sizes.isdisjoint(node.op.symbols.union(*(dims.symbols(x.shape) for x in node.inputs)))
            if waits or not found.isdisjoint(node.inputs):
                found.update(node.outputs)
                sizes |= dims.symbols(node.op.defines)
        return found

    def _has_keys(self, layer: AttentionLayer) -> bool:
        """Whether a layer attends to this batch, with the texts first in all its operands."""
        ends = (layer.scores[0], layer.weights[-1])
        groups = zip(ends, ((layer.queries, layer.keys), (layer.values,)), strict=True)
        is_aligned = all((x.rank, x.shape[0]) == (end.rank, end.shape[0]) for end, xs in groups for x in xs)
        is_whole = self.texts == 1 or (is_aligned and quotient(layer.scores[-1].shape[0], self.texts) is not None)
        return is_whole and self.is_on(layer.keys, -1) and self.is_on(layer.values, -2)

    def _neighbours(self, x: Value, place: Place) -> Iterator[tuple[Value, Place | None]]:
        nodes: list[Node | None] = [x.producer, *x.uses]
        for node in filter(None, nodes):
            if layer := self.layer_of.get(node):
                for pair in ([(layer.keys, -1), (layer.values, -2)], [(layer.queries, -2), (layer.result, -2)]):
                    if any(y is x and self.is_on(x, axis) for y, axis in pair):
                        yield from ((y, self.place_on(y, axis)) for y, axis in pair)
            elif node is x.producer:
                reads = zip(node.inputs, operand_places(node, place) or (), strict=False)
                yield from ((y, read[0]) for y, read in reads if read and read[1] == y.shape)
            else:
                yield node.outputs[0], result_place(node, x, place)


def masked_batches(graph: Graph) -> Iterator[Batch]:
    """The batches that some layer masks. The graph may change between them."""
    layers, done = list(attention_layers(graph)), set[AttentionLayer]()
    for layer in layers:
        if layer not in done and depth(layer.masks) >= SHALLOWEST:
            batch = Batch(graph, layers, layer)
            done.update(batch.layers)
            if batch.layers:
                yield batch


def _count_texts(layer: AttentionLayer) -> Dim:
    """The number of texts. With only one axis before the matrices, the heads may be merged into it."""
    shape = layer.values.shape
    if len(shape) != 3:
        return shape[0] if len(shape) > 3 else 1
    tables = (x.shape for x in layer.values.graph.inputs.values() if x.rank == 2 and x.shape[1] == shape[1])
    return next((texts for texts, _ in tables if quotient(shape[0], texts) is not None), shape[0])
