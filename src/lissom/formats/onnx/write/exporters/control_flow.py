"""Branches and loops, and the nodes that came from ONNX and that Lissom never looked into."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import GraphProto, NodeProto, defs

from lissom.formats.onnx.fallback import Fallback
from lissom.formats.onnx.opsets import NEWEST, InexpressibleError
from lissom.formats.onnx.write.assembly import assemble, declared
from lissom.formats.onnx.write.emitter import OnnxEmitter, exporter
from lissom.graph import Graph, Value
from lissom.graph.control import If, Loop


@exporter(If)
def branch(out: OnnxEmitter, op: If, condition: Value, *captured: Value) -> list[str]:
    middle = len(op.bodies[0].inputs)
    if_true, if_false = _body(out, op.bodies[0], captured[:middle]), _body(out, op.bodies[1], captured[middle:])
    return out.emit_many("If", len(op.results), condition, then_branch=if_true, else_branch=if_false)


@exporter(Loop)
def loop(out: OnnxEmitter, op: Loop, *operands: Value) -> list[str]:
    own, captured = operands[: 2 + op.carried], operands[2 + op.carried :]
    return out.emit_many("Loop", len(op.results), *own, body=_body(out, op.bodies[0], captured))


@exporter(Fallback)
def verbatim(out: OnnxEmitter, op: Fallback, *operands: Value) -> list[str]:
    node = NodeProto.FromString(op.node)
    if node.domain:
        out.document.domains[node.domain] = max(op.opset, out.document.domains.get(node.domain, 1))
    else:
        # The node can only be copied into an opset that defines it as its source did.
        fitting = [n for n in range(op.opset, NEWEST + 1) if defs.get_schema(op.operator, n).since_version == op.opset]
        if out.opset not in fitting:
            raise InexpressibleError(op.operator, min(fitting, key=lambda n: abs(n - out.opset)))
    names = map(out.name, operands)
    node.input[:] = [name and next(names) for name in node.input]
    node.output[:] = [out.document.fresh(op.operator) for _ in op.results]
    out.nodes.append(node)
    return list(node.output)


def _body(out: OnnxEmitter, body: Graph, captured: Sequence[Value]) -> GraphProto:
    """A subgraph without inputs for its captures, which ONNX reads by their outer names."""
    document = out.document
    own = {
        document.fresh("parameter"): body.signature[name]
        for name in list(body.inputs)[: len(body.inputs) - len(captured)]
    }
    results = [document.fresh("result") for _ in body.outputs]
    proto = assemble(document, body.copy(), [*own, *map(out.name, captured)], results)
    proto.input.extend(declared(name, known, {}) for name, known in own.items())
    return proto
