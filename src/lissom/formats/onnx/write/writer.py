"""From a graph to an ONNX file."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from onnx import GraphProto, helper

from lissom.errors import InputError, UnsupportedError
from lissom.formats.onnx import opsets
from lissom.formats.onnx.metadata import metadata_of, write_metadata
from lissom.formats.onnx.write import exporters, weights
from lissom.formats.onnx.write.assembly import assemble, declared
from lissom.formats.onnx.write.emitter import Document
from lissom.formats.storage import WriteOptions
from lissom.graph import Graph


def write(graph: Graph, path: Path, storage: WriteOptions) -> None:
    """Write the model, and beside it its weights if they pass 2 GB. Images should have their channels first."""
    document, proto = _in_a_fitting_opset(graph, storage.opset)
    imports = [helper.make_opsetid(*entry) for entry in {"": document.opset, **document.domains}.items()]
    version = helper.find_min_ir_version_for(imports, ignore_unknown=True)
    model = helper.make_model(proto, opset_imports=imports, ir_version=version, producer_name="lissom")
    write_metadata(model, metadata_of(graph))
    weights.store(model.graph, document.constants, storage, path.with_name(f"{path.name}.data"))
    path.write_bytes(model.SerializeToString())


def _in_a_fitting_opset(graph: Graph, asked: int | None) -> tuple[Document, GraphProto]:
    if asked is not None and (not isinstance(asked, int) or not opsets.OLDEST <= asked <= opsets.NEWEST):
        raise InputError(f"the opset must be from {opsets.OLDEST} to {opsets.NEWEST}, not {asked!r}")
    opset, tried = asked or opsets.DEFAULT, set()
    while True:
        tried.add(opset)
        document = Document(opset, exporters.trees.domains_for_trees(graph))
        proto = _main_graph(document, graph.copy())
        if not document.refusals:
            return document, proto
        opset = max((refusal.opset for _, refusal in document.refusals if refusal.opset), default=opset)
        if asked or opset in tried or opset < opsets.OLDEST:
            raise UnsupportedError(_describe_refusals(document))


def _main_graph(document: Document, graph: Graph) -> GraphProto:
    """The main graph. Each state becomes an input whose default is its first value, and an output `NAME:next`."""
    document.taken |= {*graph.inputs, *graph.outputs}
    outputs = [document.fresh(f"{name}:next") if name in graph.state else name for name in graph.outputs]
    for name, value in zip(outputs, graph.outputs.values(), strict=True):
        if not name or graph.inputs.get(name, value) is not value:
            raise UnsupportedError(f"in ONNX, an output needs a name that no other tensor has, unlike {name!r}")
    document.constants |= graph.state | graph.defaults
    proto = assemble(document, graph, list(graph.inputs), outputs)
    proto.input.extend(declared(name, graph.signature[name], graph.symbols) for name in graph.inputs)
    return proto


def _describe_refusals(document: Document) -> str:
    nodes: dict[str, dict[str, None]] = defaultdict(dict)
    for label, refusal in document.refusals:
        nodes[str(refusal)][label] = None
    lines = [f"ONNX opset {document.opset} cannot express this model:"]
    for reason, (first, *others) in nodes.items():
        lines.append(f"  {first}{f' and {len(others)} more' if others else ''}: {reason}")
    return "\n".join(lines)
