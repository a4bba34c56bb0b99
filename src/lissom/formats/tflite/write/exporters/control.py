"""Branches and loops. A subgraph sees nothing of its caller, so all that it needs is passed in."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.formats.tflite.write.draft import DraftSubgraph, DraftTensor
from lissom.formats.tflite.write.emitter import TfliteEmitter, exporter
from lissom.formats.tflite.write.exporters.movement import empty
from lissom.graph import Graph, Value
from lissom.graph.control import If, Loop
from lissom.ir import dims
from lissom.ir.dtypes import BOOL, I32, I64
from lissom.ir.types import TensorType

_TURN, _TRUTH = TensorType(I64, ()), TensorType(BOOL, ())


@exporter(If)
def if_(e: TfliteEmitter, op: If, condition: Value, *operands: Value) -> Sequence[DraftTensor]:
    def arm(body: Graph, first: int) -> DraftSubgraph:
        inner = TfliteEmitter(body, e.refusals, e)
        parameters = [inner.parameter(x.type) for x in operands]
        return inner.finish(_inline(inner, parameters[first : first + len(body.inputs)]))

    arms = arm(op.bodies[0], 0), arm(op.bodies[1], len(op.bodies[0].inputs))
    return e.emit_many(
        "IF", [condition, *operands], op.results, then_subgraph_index=arms[0], else_subgraph_index=arms[1]
    )


@exporter(Loop)
def loop(e: TfliteEmitter, op: Loop, limit: Value, start: Value, *operands: Value) -> Sequence[DraftTensor]:
    """A WHILE that carries the limit, the counter, the condition, the states, the captures and the stacks."""
    stacks = op.results[op.carried :]
    if any(dims.symbols(stack.shape[1:]) & dims.symbols(op.fresh) for stack in stacks):
        e.refuse("a loop that stacks results whose shape only the data decides")
    types = [_TURN, _TURN, _TRUTH, *op.results[: op.carried], *(x.type for x in operands[op.carried :]), *stacks]
    first_stack = len(types) - len(stacks)

    test = TfliteEmitter(Graph(), e.refusals, e)
    most, turn, go_on, *_ = map(test.parameter, types)
    test.finish([test.emit("LOGICAL_AND", test.emit("LESS", turn, most, like=_TRUTH), go_on, like=_TRUTH)])

    body = TfliteEmitter(op.bodies[0], e.refusals, e)
    given = [body.parameter(like) for like in types]
    results = _inline(body, given[1:first_stack])
    grown = [
        body.emit("CONCATENATION", stack, body.reshape(x, (1, *x.shape)), like=stack.type, axis=0)
        for stack, x in zip(given[first_stack:], results[1 + op.carried :], strict=True)
    ]
    following = body.emit(
        "ADD", given[1], _dynamic_one(body, given[2]) if op.defines or stacks else DraftTensor.of(1, I64), like=_TURN
    )
    body.finish([given[0], following, *results[: 1 + op.carried], *given[3 + op.carried : first_stack], *grown])
    # What is only passed on needs no copy.
    for place in (0, *range(3 + op.carried, first_stack)):
        body.subgraph.outputs[place] = given[place]

    unstarted = [empty(e, stack.with_shape((0, *stack.shape[1:]))) for stack in stacks]
    inputs = [e.cast(e[limit], I64), DraftTensor.of(0, I64), e[start], *(e[x] for x in operands), *unstarted]
    finals = e.emit_many("WHILE", inputs, types, cond_subgraph_index=test.subgraph, body_subgraph_index=body.subgraph)
    return [*finals[3 : 3 + op.carried], *finals[first_stack:]]


def _dynamic_one(body: TfliteEmitter, going_on: DraftTensor) -> DraftTensor:
    """The number 1, by way of a tensor whose size is data.

    That tells LiteRT that shapes change from turn to turn. By itself it overlooks an axis that grows from 0 to 1.
    """
    count = body.reshape(body.cast(going_on, I32), [1])
    ones = body.emit("FILL", count, DraftTensor.of(1, I64), like=TensorType(I64, (body.graph.symbol(),)))
    return body.emit("SUM", ones, body.sizes([0]), like=_TURN, keep_dims=False)


def _inline(inner: TfliteEmitter, arguments: Sequence[DraftTensor]) -> list[DraftTensor]:
    for value, tensor in zip(inner.graph.inputs.values(), arguments, strict=True):
        tensor.shape = value.shape
        inner.bind(value, tensor)
    inner.run()
    return [inner[x] for x in inner.graph.outputs.values()]
