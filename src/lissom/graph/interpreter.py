"""Running a graph by the NumPy meaning of its operators: slow, plain, and the oracle for everything else."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from lissom import ops
from lissom.errors import InputError
from lissom.graph import folding
from lissom.graph.graph import Graph
from lissom.graph.value import Node, Value
from lissom.ir import dims
from lissom.ir.dtypes import Array
from lissom.ir.guards import OpError, check_guards
from lissom.ir.types import TensorType, bind_sizes


def interpret(
    graph: Graph, feeds: Mapping[str, Array], observe: Callable[[Node, Sequence[Array]], None] | None = None
) -> dict[str, Array]:
    """Give the graph's outputs for feeds that fit its signature. `observe` sees each node's results."""
    sizes: dict[str, int] = {}
    for name, declared in graph.signature.items():
        bind_sizes(sizes, declared, feeds[name])
    waiting = check_guards(graph.checks.guards, sizes)
    arrays = {value: feeds[name] for name, value in graph.inputs.items()}
    unread = {value: len(value.uses) for node in graph.nodes for value in node.inputs}

    def array_of(value: Value) -> Array:
        return arrays[value] if value.constant is None else value.constant

    for node in graph.nodes:
        results = run_op(node.op, node.label, [array_of(x) for x in node.inputs], [x.type for x in node.outputs], sizes)
        if node.op.defines:
            waiting = check_guards(waiting, sizes)
        arrays.update(zip(node.outputs, results, strict=True))
        if observe:
            observe(node, results)
        for x in set(node.inputs):
            unread[x] -= 1
            if not unread[x]:
                arrays.pop(x, None)
    return {name: array_of(value) for name, value in graph.outputs.items()}


def run_op(
    op: ops.Op, label: str, operands: Sequence[Array], types: Sequence[TensorType], sizes: dict[str, int]
) -> tuple[Array, ...]:
    """Evaluate one operator, and add the symbols that it defines to `sizes`."""
    try:
        results = folding.evaluate(op.bound(sizes), operands)
    except OpError as error:
        raise InputError(f"{label}: {error}") from None
    for result, expected in zip(results, types, strict=True):
        bind_sizes(sizes, expected, result)
        # Generated code trusts the type rule, so a meaning that departs from it must never get through.
        shape = tuple(dims.substitute(dim, sizes) for dim in expected.shape)
        if (result.dtype, result.shape) != (expected.dtype, shape):
            raise AssertionError(f"{label}: {op.name} gave {result.dtype}{list(result.shape)} for {expected}")
    return results
