"""Which nodes some outputs need, and an order in which they can run. Files are not always sorted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from onnx import GraphProto, NodeProto, SparseTensorProto, TensorProto

from lissom.errors import ModelError


def label_of(node: NodeProto) -> str:
    return f"{node.op_type} {node.name or next(iter(node.output), '')!r}"


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def every_node(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of their bodies."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from every_node(graph.node)


def initializers(graph: GraphProto) -> dict[str, TensorProto | SparseTensorProto]:
    sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    return {**{tensor.name: tensor for tensor in graph.initializer}, **sparse}


def defined_names(graph: GraphProto) -> set[str]:
    produced = (name for node in graph.node for name in node.output if name)
    return {*(declared.name for declared in graph.input), *initializers(graph), *produced}


def needed_nodes(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    """The nodes that `outputs` depend on, sorted topologically. A file's own order is kept where it is valid."""
    nodes = list(nodes)
    producers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producers.setdefault(name, index) != index:
                raise ModelError(f"{label_of(node)}: the tensor {name!r} already comes from another node")

    def sources(names: Iterable[str]) -> list[int]:
        return [producers[name] for name in names if name in producers]

    needs: dict[int, list[int]] = {}
    pending = sources(outputs)
    while pending:
        if (index := pending.pop()) not in needs:
            needs[index] = sources(_names_read(nodes[index]))
            pending += needs[index]

    placed: dict[int, None] = {}
    for root in sorted(needs):
        path = {root: iter(needs[root])}
        while path:
            index = next(reversed(path))
            source = next((other for other in path[index] if other not in placed), None)
            if source is None:
                placed[path.popitem()[0]] = None
            elif source in path:
                raise ModelError(f"{label_of(nodes[source])} depends on its own result")
            else:
                path[source] = iter(needs[source])
    return [nodes[index] for index in placed]


def _names_read(node: NodeProto) -> set[str]:
    names = set(node.input)
    for graph in subgraphs(node):
        inner = {declared.name for declared in graph.output}.union(*map(_names_read, graph.node))
        names |= inner - defined_names(graph)
    return names
