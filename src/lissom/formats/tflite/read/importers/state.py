"""Resource variables. A handle is a constant: the variable's number."""

from __future__ import annotations

from lissom.formats.tflite.read import operands
from lissom.formats.tflite.read.registry import Context, importer
from lissom.formats.tflite.read.variables import Variables
from lissom.graph import Graph, Value, control
from lissom.graph.interpreter import interpret
from lissom.ir.dtypes import I32
from lissom.ir.limits import MOST_CONJURED_BYTES


@importer("VAR_HANDLE")
def var_handle(*, node: Context, container: str = "", shared_name: str = "") -> Value:
    return node.graph.constant(node.scope.variables.handle(container, shared_name), I32)


@importer("READ_VARIABLE", stored=True)
def read_variable(handle: Value, *, node: Context) -> Value:
    return node.scope.variables.read(operands.integer(handle))


@importer("ASSIGN_VARIABLE", stored=True)
def assign_variable(handle: Value, value: Value, *, node: Context) -> None:
    node.scope.variables.write(operands.integer(handle), value)


@importer("CALL_ONCE")
def call_once(*, node: Context, init_subgraph_index: int) -> None:
    """Run the subgraph now. What it leaves in the variables is their initial state."""
    variables, graph = node.scope.variables, Graph()
    assigned = Variables(graph, handles=variables.handles)
    node.require(node.scope.depth == 0, "only the main subgraph can initialise variables")
    node.scope.call(init_subgraph_index, [], assigned)
    if graph.state or variables.current.keys() & assigned.current.keys():
        node.refuse("using a variable before it is initialised")
    # This runs at load, so it must end, and in bounded memory.
    if any(isinstance(step.op, control.ControlFlow) for step in graph.nodes):
        node.refuse("a branch or loop that computes initial values")
    total = node.scope.allowance.initial_bytes + sum(x.type.nbytes for step in graph.nodes for x in step.outputs)
    if not isinstance(total, int) or total > MOST_CONJURED_BYTES:
        node.refuse(f"computing {total} bytes of initial values")
    node.scope.allowance.initial_bytes = total
    for position, value in enumerate(assigned.current.values()):
        graph.output(str(position), value)
    variables.initial.update(zip(assigned.current, interpret(graph, {}).values(), strict=True))
