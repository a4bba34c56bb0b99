"""Copying one graph into another, as a call."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import count

from lissom.graph.graph import Graph
from lissom.graph.value import Value
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.guards import substituted_guards
from lissom.ir.types import TensorType


def inline(graph: Graph, callee: Graph, arguments: Mapping[str, Value]) -> dict[str, Value]:
    """Add a copy of `callee` that computes from these arguments, and return its outputs.

    There is an argument for each input but the state. Each copy keeps a state of its own, which joins the graph's.
    """
    checks, arguments = graph.checks, dict(arguments)
    sizes: dict[str, Dim] = {}
    for name, x in arguments.items():
        sizes |= _bound_sizes(name, callee.signature[name], x)
    states = {name: _unused_name(graph, name) for name in callee.state}
    for name, own in states.items():
        arguments[name], graph.state[own] = input_like(graph, own, callee, name), callee.state[name]
        sizes |= _bound_sizes(name, callee.signature[name], arguments[name])
    sizes |= {name: graph.symbol(declared) for name, declared in callee.symbols.items() if name not in sizes}
    respell = partial(dims.substitute, values=sizes)
    checks.general |= callee.checks.general
    checks.guards |= dict.fromkeys(substituted_guards(callee.checks.guards, sizes))
    # Guards have shown an argument's sizes to equal those by which the callee's operators know them.
    twins = {x: arguments[name].reshape(map(respell, x.shape)) for name, x in callee.inputs.items()}
    results = graph.replay(callee.nodes, twins, callee.outputs, respell)
    for name, own in states.items():
        graph.output(own, results.pop(name))
    return results


def input_like(graph: Graph, name: str, other: Graph, original: str) -> Value:
    """Declare an input of the type that one of another graph's has."""
    kind = other.signature[original]
    x = graph.input(name, kind.dtype, [n if isinstance(n, int) else other.symbols[str(n)] for n in kind.shape])
    graph.signature[name] = x.type = replace(kind, shape=x.shape)
    return x


def _bound_sizes(name: str, declared: TensorType, x: Value) -> dict[str, Dim]:
    """The values that an argument gives the symbols of its input. It must fit the rest of the type."""
    checks, label = x.graph.checks, repr(name).replace("{", "{{").replace("}", "}}")
    is_alike = (type(x.type), x.dtype, x.rank) == (type(declared), declared.dtype, declared.rank)
    checks.require(is_alike, f"input {name!r} is {declared}, but is given {x.type}")
    sizes = {}
    for axis, (wanted, given) in enumerate(zip(declared.shape, x.shape, strict=True)):
        if symbol := dims.symbol_name(wanted):
            sizes[symbol] = given
        else:
            checks.equal(given, wanted, f"axis {axis} of input {label} has length {{}}, not {{}}")
    return sizes


def _unused_name(graph: Graph, name: str) -> str:
    candidates = (f"{name}_{number}" if number else name for number in count())
    return next(x for x in candidates if x not in graph.inputs and x not in graph.outputs)
