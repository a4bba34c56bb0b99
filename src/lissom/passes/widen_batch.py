"""Turning a graph for one item into a graph for a batch, whose results are those of running each item alone.

Exporters write a batch of 1 into constants, such as a Reshape's [1, -1], so reading the file again with a larger batch
could mix the items. Here the finished graph is widened instead. Each value holds the items end to end on one axis, and
a node takes them together only along an axis that its map passes through.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from lissom import ops
from lissom.errors import ModelError
from lissom.graph import Graph, Node, Value, build
from lissom.ir import dims
from lissom.ir.dims import Shape
from lissom.ir.types import replace_at
from lissom.ops.maps import LabelRows

# How many ways to try of choosing an axis for each of a node's operands. The first is nearly always right.
MOST_CHOICES = 16


class Items(NamedTuple):
    """A value for the whole batch."""

    value: Value
    # The axes that can hold the items, outermost first. Beside axes of length 1 there are several, a reshape apart.
    axes: tuple[int, ...]


def widen_batch(graph: Graph, axes: Mapping[str, int], count: int) -> dict[str, tuple[int, ...]]:
    """Give these inputs `count` items along these axes. The items share the other inputs, but not their state.

    Returns the axes that could hold each output's items. They are on the first.
    """
    batch = _Batch(graph, count)
    states = {name: 0 for name, initial in graph.state.items() if initial.shape[:1] == (1,)}
    for name, axis in {**axes, **states}.items():
        old, declared = graph.inputs[name], graph.signature[name]
        graph.signature[name] = declared.with_shape(batch.widened(declared.shape, axis))
        graph.inputs[name] = Value(graph, old.type.with_shape(batch.widened(old.shape, axis)), name=name)
        batch.items[old] = Items(graph.inputs[name], (axis,))
    graph.state |= {name: np.repeat(graph.state[name], count, 0) for name in states}
    for node in list(graph.nodes):
        if isinstance(node.op, ops.Random) or any(x in batch.items for x in node.inputs):
            with graph.at(*node.origin):
                batch.add(node)
    single = dict(graph.outputs)
    for name, x in single.items():
        if x not in batch.items:
            if name in states or (name not in graph.state and x.shape[:1] == (1,)):
                graph.output(name, batch.along(x, 0))
        elif name not in graph.state or (name in states and batch.items[x].axes[0] == 0):
            graph.output(name, batch.items[x].value)
        else:
            raise ModelError(f"the state {name!r} has no axis for a batch")
    graph.prune()
    return {name: batch.items[x].axes for name, x in single.items() if x in batch.items and name not in graph.state}


class _Batch:
    def __init__(self, graph: Graph, count: int) -> None:
        self.graph, self.count = graph, count
        # By the value for one item. Each holds its items on the first of its axes.
        self.items: dict[Value, Items] = {}

    def widened(self, shape: Shape, axis: int) -> Shape:
        return replace_at(shape, axis, shape[axis] * self.count)

    def along(self, x: Value, axis: int | None) -> Value:
        """A value with the items along an axis, repeated if they share it. With None, the shared value itself."""
        if axis is None:
            return x
        if x in self.items:
            return self.items[x].value.reshape(self.widened(x.shape, axis))
        return build.tile(x, self.widened((1,) * x.rank, axis))

    def add(self, node: Node) -> None:
        match node.op:
            case ops.Reshape():
                results = self._reshaped(node)
            case ops.Recurrent():
                results = self._recurrent(node, node.op)
            case LabelRows() if self.items[node.inputs[0]].axes[0] == 0 and list(node.output.uses) == [None]:
                results = [Items(self.graph.add(node.op, self.along(node.inputs[0], 0)), ())]
            case ops.Gather():
                results = self._mapped(node, node.inputs) or self._gathered(node, node.op)
            case ops.Random():
                results = []
            case _:
                results = self._mapped(node, node.inputs)
        if not results:
            raise ModelError(f"{node.label} cannot keep the items of a batch apart")
        self.items.update(zip(node.outputs, results, strict=True))

    def _reshaped(self, node: Node) -> list[Items]:
        (x,), shape = node.inputs, node.output.shape
        axes = _axes_inside(shape, dims.product(x.shape[: self.items[x].axes[0]]))
        return [Items(self.items[x].value.reshape(self.widened(shape, axes[0])), axes)] if axes else []

    def _mapped(self, node: Node, operands: Sequence[Value]) -> list[Items]:
        """The results of a node whose axis map passes the items through."""
        shape = node.outputs[0].shape
        ways = {axis: way for axis in range(len(shape)) for way in islice(self._ways(node, operands, axis), 1)}
        if not ways:
            return []
        # An axis of length 1 is most likely the batch's own.
        axis = min(ways, key=lambda axis: shape[axis] != 1)
        axes = tuple(other for other in _axes_inside(shape, dims.product(shape[:axis])) if other in ways)
        op = node.op.resized(self.widened(shape, axes[0]))
        results = self.graph.add_many(op, *map(self.along, operands, ways[axes[0]]))
        return [Items(result, axes) for result in results]

    def _ways(self, node: Node, operands: Sequence[Value], axis: int) -> Iterator[tuple[int | None, ...]]:
        """Each choice of the operands' axes from which the items reach this axis of the result."""
        shape = node.outputs[0].shape

        def options(x: Value) -> Sequence[int | None]:
            if x not in self.items:
                return [None]
            fitting = (own for own in self.items[x].axes if x.shape[own] == shape[axis])
            return sorted(fitting, key=lambda own: x.rank - own != len(shape) - axis)

        for chosen in islice(product(*map(options, operands)), MOST_CHOICES):
            pairs = list(zip(operands, chosen, strict=True))
            # A map takes an axis of length 1 to broadcast, so it is asked about the widened types.
            types = (x.type if own is None else x.type.with_shape(self.widened(x.shape, own)) for x, own in pairs)
            link = node.op.resized(self.widened(shape, axis)).axis_map(*types).get(axis)
            if link and all(
                source is None or x.shape[source] == shape[axis] if own is None else source == own
                for (x, own), source in zip(pairs, link.sources, strict=True)
            ):
                yield link.sources

    def _gathered(self, node: Node, op: ops.Gather) -> list[Items]:
        """A gather that picks the only item there was, as GatherElements does. Each item now picks itself."""
        data, *indices = node.inputs
        if data not in self.items or op.axis not in self.items[data].axes or (first := indices[0].constant) is None:
            return []
        if first.any() or data.shape[op.axis] != 1 or first.shape[:1] != (1,):
            return []
        own = self.graph.constant(first)
        numbers = np.arange(self.count).reshape(-1, *[1] * (first.ndim - 1))
        self.items[own] = Items(self.graph.constant(first + numbers), (0,))
        return self._mapped(node, [self.along(data, op.axis), own, *indices[1:]])

    def _recurrent(self, node: Node, op: ops.Recurrent) -> list[Items]:
        axes = {"x": 1, "hidden": 0, "cell": 0, "lengths": 0}
        operands = op.named(node.inputs)
        given = {name: self.items[x].axes for name, x in operands.items() if x in self.items}
        # With a single step, the user may have meant more steps.
        if 0 in given.get("x", ()) or any(axes.get(name) not in found for name, found in given.items()):
            return []
        history, *states = self.graph.add_many(op, *(self.along(x, axes.get(name)) for name, x in operands.items()))
        return [Items(history, (1,)), *(Items(state, (0,)) for state in states)]


def _axes_inside(shape: Shape, outside: dims.Dim) -> tuple[int, ...]:
    """The axes that have this many elements outside them."""
    return tuple(axis for axis in range(len(shape)) if dims.product(shape[:axis]) == outside)
