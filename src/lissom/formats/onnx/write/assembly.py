"""From a graph to a GraphProto: only the nodes that are needed, under the names that the source gave."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from lissom.formats.onnx import declarations
from lissom.formats.onnx.order import every_node
from lissom.formats.onnx.write.emitter import Document, OnnxEmitter
from lissom.graph import Graph
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.types import ContainerType, TensorType, UnrankedType


def assemble(document: Document, graph: Graph, inputs: Sequence[str], outputs: Sequence[str]) -> GraphProto:
    """The graph's nodes and outputs. Its inputs and outputs have these names, which the document has set aside."""
    out = OnnxEmitter(document, graph, inputs)
    out.export_all()
    renames: dict[str, str] = {}
    produced = {name for node in out.nodes for name in node.output}
    for wanted, value in zip(outputs, graph.outputs.values(), strict=True):
        name = out.name(value)
        if name != wanted:
            renames[name if name in produced and name not in renames else out.emit("Identity", name)] = wanted
    nodes = _needed(out.nodes, renames)
    alive = {name for node in nodes for name in node.output}
    for value, name in reversed(out.names.items()):
        if value.name and name in alive and name not in renames and value.name not in document.taken:
            renames[name] = document.fresh(value.name)
    for node in every_node(nodes):
        for names in (node.input, node.output):
            names[:] = [renames.get(name, name) for name in names]
    results = [declared(name, x.type, graph.symbols) for name, x in zip(outputs, graph.outputs.values(), strict=True)]
    return helper.make_graph(nodes, document.fresh("graph"), [], results)


def declared(name: str, known: TensorType, symbols: Mapping[str, str | None]) -> ValueInfoProto:
    proto = declarations.type_proto(known)
    if isinstance(known, UnrankedType):
        proto.tensor_type.ClearField("shape")
    elif not isinstance(known, ContainerType):
        for dim, size in zip(proto.tensor_type.shape.dim, known.shape, strict=True):
            if label := _label(size, symbols):
                dim.dim_param = label
    return helper.make_value_info(name, proto)


def _label(size: Dim, symbols: Mapping[str, str | None]) -> str | None:
    """The declared name of a size. Sizes of one name broadcast to that name."""
    atom = None if isinstance(size, int) else size.atom
    parts = atom.args if atom and atom.kind == "broadcast" else (size,)
    labels = {symbols.get(dims.symbol_name(part) or "") for part in parts}
    return labels.pop() if len(labels) == 1 else None


def _needed(nodes: Sequence[NodeProto], results: Iterable[str]) -> list[NodeProto]:
    wanted, kept = set(results), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.output):
            kept.append(node)
            wanted.update(name for inner in every_node([node]) for name in inner.input)
    return kept[::-1]
