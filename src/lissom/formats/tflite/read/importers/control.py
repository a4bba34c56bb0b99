"""Operators that call subgraphs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial

from lissom.formats.tflite.read import operands
from lissom.formats.tflite.read.registry import Context, importer
from lissom.formats.tflite.read.variables import Variable, Variables
from lissom.graph import Value, control
from lissom.graph.conditions import choose
from lissom.ir import dtypes
from lissom.ir.dtypes import BOOL, I64


@importer("STABLEHLO_COMPOSITE", stored=True)
def composite(*inputs: Value, node: Context, decomposition_subgraph_index: int) -> list[Value]:
    return node.scope.call(decomposition_subgraph_index, inputs)


@importer("IF", stored=True)
def if_(
    condition: Value, *inputs: Value, node: Context, then_subgraph_index: int, else_subgraph_index: int
) -> Sequence[Value]:
    condition = _truth(node, [condition])

    def inline(holds: bool) -> list[Value]:
        return node.scope.call(then_subgraph_index if holds else else_subgraph_index, inputs)

    return choose(
        condition, inline, partial(_branch, node, condition, inputs, then_subgraph_index, else_subgraph_index)
    )


def _branch(node: Context, condition: Value, inputs: Sequence[Value], *subgraphs: int) -> Sequence[Value]:
    shared = _shared_variables(node)

    def arm(subgraph: int, body: control.Body) -> list[Value]:
        variables = _inside(node, body, shared, map(body.capture, shared.values()))
        results = node.scope.call(subgraph, [body.capture(x) for x in inputs], variables)
        return [*map(variables.read, shared), *results]

    results = control.branch(condition, *(partial(arm, subgraph) for subgraph in subgraphs))
    return _after_variables(node, shared, results)


@importer("WHILE", stored=True)
def while_(*inputs: Value, node: Context, cond_subgraph_index: int, body_subgraph_index: int) -> list[Value]:
    scope, declared = node.scope, node.scope.file.subgraphs[body_subgraph_index]
    node.require(len(inputs) == len(declared.inputs) == len(declared.outputs), "the body must pass every input on")
    # Converters hand weights and shapes round the loop too. As captures, they stay constants.
    changing = [i for i, tensor in enumerate(declared.inputs) if tensor is not declared.outputs[i]]
    start = _truth(node, scope.call(cond_subgraph_index, inputs))
    shared = _shared_variables(node)

    def step(body: control.Body, parameters: Sequence[Value]) -> list[Value]:
        states = parameters[2:]
        variables = _inside(node, body, shared, states[: len(shared)])
        carried = dict(zip(changing, states[len(shared) :], strict=True))
        arguments = [carried.get(i) or body.capture(x) for i, x in enumerate(inputs)]
        results = scope.call(body_subgraph_index, arguments, variables)
        go_on = _truth(node, scope.call(cond_subgraph_index, results, variables))
        return [go_on, *map(variables.read, shared), *(results[i] for i in changing)]

    endless = node.graph.constant(dtypes.limits(I64)[1], I64)
    results = control.loop(endless, start, [*shared.values(), *(inputs[i] for i in changing)], step)
    final = dict(zip(changing, _after_variables(node, shared, results), strict=True))
    return [final.get(i, x) for i, x in enumerate(inputs)]


def _truth(node: Context, results: Sequence[Value]) -> Value:
    node.require([x.dtype for x in results] == [BOOL], "a condition must be one bool")
    return operands.single(results[0])


def _shared_variables(node: Context) -> dict[Variable, Value]:
    """The variables that the operator's subgraphs may use. They travel in and out like operands."""
    file, variables = node.scope.file, node.scope.variables
    subgraphs = file.reached_from(file.subgraphs[index] for index in node.operator.subgraphs)
    shared: list[Variable] = [tensor for subgraph in subgraphs for tensor in subgraph.tensors if tensor.is_variable]
    if any(step.kind in ("READ_VARIABLE", "ASSIGN_VARIABLE") for subgraph in subgraphs for step in subgraph.operators):
        shared += [*variables.initial, *variables.current]
    return {variable: variables.read(variable) for variable in shared}


def _inside(node: Context, body: control.Body, shared: Iterable[Variable], values: Iterable[Value]) -> Variables:
    return Variables(body.graph, handles=node.scope.variables.handles, current=dict(zip(shared, values, strict=True)))


def _after_variables(node: Context, shared: dict[Variable, Value], results: Sequence[Value]) -> Sequence[Value]:
    """Store the variables that lead the results, and give the rest."""
    node.scope.variables.current.update(zip(shared, results, strict=False))
    return results[len(shared) :]
