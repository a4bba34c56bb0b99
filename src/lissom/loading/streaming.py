"""Giving a graph an interface for many calls in a row: outputs that update inputs in place, and caches that grow."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from lissom.errors import UnsupportedError
from lissom.formats.request import Request
from lissom.graph import Graph, Value
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import BOOL
from lissom.ir.guards import Checks
from lissom.ir.types import TensorType, replace_at

# The input whose shape [length, 0] says how much of each cache is in use.
LENGTH = "lissom.length"


def adapt_for_streaming(graph: Graph, request: Request) -> None:
    if name := request.last_position:
        with graph.at(f"output {name!r}"):
            x = graph.outputs[name]
            graph.output(name, x.narrow(1, x.shape[x.axis(1)] - 1, 1))
    axes = _give_capacities(graph, request.updates) if request.grows else {}
    for output, name in request.updates.items():
        buffer, x = graph.inputs[name], graph.outputs[output]
        with graph.at(f"output {output!r}"):
            graph.checks.require(
                (x.dtype, x.rank) == (buffer.dtype, buffer.rank), f"{x.type} cannot update {buffer.type}"
            )
            for axis, (room, length) in enumerate(zip(buffer.shape, x.shape, strict=True)):
                if axis == axes.get(name):
                    graph.checks.at_least(room, length, "a cache with room for {} positions cannot take {}")
                else:
                    graph.checks.equal(room, length, "an input's size of {} cannot take the output's {}")
    graph.updates = dict(request.updates)


def _give_capacities(graph: Graph, caches: Mapping[str, str]) -> dict[str, int]:
    """Have each cache fed as a buffer of any capacity, of which the graph reads the start. Give the axes that grow."""
    length = graph.input(LENGTH, BOOL, ["length", 0]).shape[0]
    axes = {name: _growing_axis(graph.inputs[name], graph.outputs[output]) for output, name in caches.items()}
    sizes: dict[str, Dim] = {}
    for output, name in caches.items():
        for axis, (dim, later) in enumerate(zip(graph.inputs[name].shape, graph.outputs[output].shape, strict=True)):
            if (symbol := dims.symbol_name(dim)) and (axis == axes[name] or isinstance(later, int)):
                sizes[symbol] = length if axis == axes[name] else later

    def respelled(dim: Dim) -> Dim:
        return dims.substitute(dim, sizes)

    checks = Checks(graph.checks.general)
    guards = (replace(x, left=respelled(x.left), right=respelled(x.right)) for x in graph.checks.guards)
    checks.guards = {guard: None for guard in guards if guard.left != guard.right}
    graph.become(graph.rebuilt(checks, respelled))
    capacities = [graph.signature[name].shape[axis] for name, axis in axes.items()]
    for (name, axis), capacity in zip(axes.items(), capacities, strict=True):
        shape = replace_at([*map(respelled, graph.signature[name].shape)], axis, capacity)
        with graph.at(f"input {name!r}"):
            # With one capacity, all layers have the same kernels.
            graph.checks.equal(capacity, capacities[0], "caches with room for {} and {} positions do not go together")
            _feed_as(graph, name, TensorType(graph.signature[name].dtype, shape), axis, length)
    return axes


def _feed_as(graph: Graph, name: str, buffer: TensorType, axis: int, length: Dim) -> None:
    graph.adapt_input(name, lambda _: buffer, lambda x: x.narrow(axis, 0, length))


def _growing_axis(past: Value, present: Value) -> int:
    pairs = list(zip(past.shape, present.shape, strict=True)) if past.rank == present.rank else []
    axes = [axis for axis, (a, b) in enumerate(pairs) if dims.symbol_name(a) and not isinstance(b, int) and a != b]
    # A first call may ignore the past altogether.
    found = [axis for axis in axes if dims.symbols(pairs[axis][:1]) <= dims.symbols(pairs[axis][1:])] or axes
    if not found:
        raise UnsupportedError(f"{past.name!r} is no cache that grows: it is {past.type}, and becomes {present.type}")
    return found[-1]
