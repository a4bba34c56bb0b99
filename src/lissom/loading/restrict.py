"""Doing to a finished graph what a reader does with a request: choosing outputs, and fixing sizes and values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from lissom.errors import InputError, ModelError
from lissom.formats.request import Request
from lissom.graph import Graph, Value
from lissom.ir import dims
from lissom.ir.guards import Checks, substituted_guards
from lissom.passes.unify_sizes import assume_equal_sizes


def restricted(graph: Graph, request: Request) -> Graph:
    """A copy of the graph with the interface that `request` asks for."""
    request.refuse_signature()
    if not request.general:
        defaults = {name: array for name, array in graph.defaults.items() if name not in request.shapes}
        request = replace(request, values={**defaults, **request.values})
    asked = requested_inputs(graph, request)
    sizes = {
        symbol: length
        for name, x in asked.items()
        for dim, length in zip(graph.signature[name].shape, x.shape, strict=True)
        if (symbol := dims.symbol_name(dim)) and isinstance(length, int)
    }
    if request.outputs is not None:
        graph = graph.extract({}, _named(graph, request.outputs))
    if not graph.outputs:
        raise ModelError("the graph has no output; declare one with Graph.output")
    checks = Checks(graph.checks.general)
    checks.guards = dict.fromkeys(substituted_guards(graph.checks.guards, sizes))
    result = graph.rebuilt(checks, (lambda dim: dims.substitute(dim, sizes)) if sizes else None)
    for name, x in asked.items():
        declared = result.signature[name]
        result.signature[name] = declared.with_shape([dims.substitute(dim, sizes) for dim in declared.shape])
        if x.constant is not None:
            result.fix_input(name, x.constant)
        elif name in request.shapes:
            result.defaults.pop(name, None)
    if not request.general:
        assume_equal_sizes(result)
    return result


def with_defaults(graph: Graph, names: Iterable[str]) -> Graph:
    """A copy of the graph in which these inputs are constants, with their default values."""
    return restricted(graph, Request(values={name: graph.defaults[name] for name in names}, general=True))


def requested_inputs(graph: Graph, request: Request) -> dict[str, Value]:
    """The inputs as the request would have them. Raises if it does not fit the graph's signature."""
    request.check_inputs(graph.signature)
    scratch = Graph()
    return {
        name: request.declare(scratch, name, kind.dtype, [n if isinstance(n, int) else str(n) for n in kind.shape])
        for name, kind in graph.signature.items()
    }


def _named(graph: Graph, names: Sequence[str]) -> dict[str, Value]:
    known = {x.name: x for node in graph.nodes for x in node.outputs if x.name} | graph.inputs | graph.outputs
    for name in names:
        if name not in known:
            raise InputError(f"the graph has no tensor {name!r}; its outputs are {', '.join(map(repr, graph.outputs))}")
    return {name: known[name] for name in (*names, *graph.state)}
