"""From a file to a graph: the interface, and what is refused up front."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence

import numpy as np

from lissom.errors import InputError, UnsupportedError
from lissom.formats.files import Blob
from lissom.formats.request import Request
from lissom.formats.tflite import metadata
from lissom.formats.tflite.read.allowance import Allowance
from lissom.formats.tflite.read.parse import parse
from lissom.formats.tflite.read.registry import find_importer
from lissom.formats.tflite.read.scope import Scope
from lissom.formats.tflite.read.variables import Variables
from lissom.formats.tflite.schema import File, Operator, Signature, Subgraph, TensorRecord
from lissom.graph import Graph, Value
from lissom.graph.control import typed_input
from lissom.graph.structure import Unpinned
from lissom.ir.types import TensorType, UnrankedType


def read(data: bytes | Blob, request: Request) -> Graph:
    """The graph of the signature asked for, under its names. By default, the main subgraph under its tensors' names."""
    file = parse(blob := data if isinstance(data, Blob) else Blob(data))
    if request.signature is None:
        main, inputs, outputs = file.main, by_name(file.main.inputs), by_name(file.main.outputs)
    else:
        signature = _signature(file, request.signature)
        main, inputs, outputs = file.subgraphs[signature.subgraph], dict(signature.inputs), dict(signature.outputs)
    # Subgraphs that are never called may hold anything.
    reached = file.reached_from([main])
    _check_supported(reached)
    if request.outputs is not None:
        request.check_outputs(named := by_name(main.tensors) | (outputs if request.signature else {}))
        outputs = {name: named[name] for name in request.outputs}
    request.check_inputs(inputs)

    graph = Graph(request.stretch, request.general)
    graph.metadata = metadata.as_text(file.metadata, _archive(blob))
    if request.signature is not None:
        # The graph is this signature alone, and its tensors go by their aliases.
        sides = {"inputs": {name: name for name in inputs}, "outputs": {name: name for name in outputs}}
        graph.metadata[metadata.SIGNATURES] = json.dumps({request.signature: {"subgraph": 0, **sides}})
    elif file.signatures:
        graph.metadata[metadata.SIGNATURES] = _describe_signatures(file)
    scope = Scope(file, Variables(graph, reserved={*inputs, *outputs}), Allowance(reached, blob.size), request.exact)
    arguments = [_declare(graph, name, tensor, request, file) for name, tensor in inputs.items()]
    try:
        if unranked := [name for name, known in graph.signature.items() if isinstance(known, UnrankedType)]:
            with graph.at(f"input {unranked[0]!r}"):
                raise Unpinned(graph.inputs[unranked[0]], set(), set(unranked))
        with graph.at():
            scope.run(main, dict(zip(inputs.values(), arguments, strict=True)))
            for name, tensor in outputs.items():
                graph.output(name, scope.stored(tensor))
            scope.variables.carry_over()
    except Unpinned as unpinned:
        unpinned.outputs = {name: _declared_type(graph, tensor, file) for name, tensor in outputs.items()}
        unpinned.signature = {name: type_ for name, type_ in graph.signature.items() if name not in graph.state}
        raise
    graph.prune()
    graph.stretch = False
    return graph


def _archive(blob: Blob) -> bytes:
    """The whole file if it may end in a zip archive, whose last record takes at most 22 bytes and a comment."""
    data = blob.view()
    return bytes(data) if b"PK\5\6" in data[-22 - (1 << 16) :] else b""


def _signature(file: File, key: str) -> Signature:
    signatures = {signature.key: signature for signature in file.signatures}
    if key not in signatures:
        raise InputError(f"the model has no signature {key!r}; it has {', '.join(map(repr, signatures)) or 'none'}")
    return signatures[key]


def _check_supported(subgraphs: Sequence[Subgraph]) -> None:
    """Refuse at once every operator without an importer."""
    operators = (operator for subgraph in subgraphs for operator in subgraph.operators)
    missing = Counter(_describe_kind(operator) for operator in operators if find_importer(operator) is None)
    if missing:
        listed = ", ".join(f"{kind} x{count}" if count > 1 else kind for kind, count in sorted(missing.items()))
        raise UnsupportedError(f"the model uses unsupported operators: {listed}")


def _describe_kind(operator: Operator) -> str:
    if not operator.is_custom:
        return operator.kind
    return f"{operator.kind!r} ({'TensorFlow' if operator.kind.startswith('Flex') else 'custom'})"


def by_name(tensors: Sequence[TensorRecord]) -> dict[str, TensorRecord]:
    """The tensors by name. A file's names may repeat, so a later namesake gets its position appended."""
    named: dict[str, TensorRecord] = {}
    for position, tensor in enumerate(dict.fromkeys(tensors)):
        name = tensor.name
        while name in named:
            name += f"_{position}"
        named[name] = tensor
    return named


def _declare(graph: Graph, name: str, tensor: TensorRecord, request: Request, file: File) -> Value:
    """Add an input to the graph. Unless the file states its rank, the caller may."""
    shape = tensor.signature
    if not (shape or tensor.has_rank) and (name in request.values or name in request.shapes):
        shape = (None,) * (np.ndim(request.values[name]) if name in request.values else len(request.shapes[name]))
    elif file.is_unranked(tensor):
        return typed_input(graph, name, UnrankedType(tensor.dtype))
    return request.declare(graph, name, tensor.dtype, shape)


def _declared_type(graph: Graph, tensor: TensorRecord, file: File) -> TensorType:
    if file.is_unranked(tensor):
        return UnrankedType(tensor.dtype)
    return TensorType(tensor.dtype, tuple(graph.symbol() if dim is None else dim for dim in tensor.signature))


def _describe_signatures(file: File) -> str:
    """For each signature, the tensor that each of its inputs and outputs stands for."""
    return json.dumps(
        {
            signature.key: {
                "subgraph": signature.subgraph,
                "inputs": {alias: tensor.name for alias, tensor in signature.inputs.items()},
                "outputs": {alias: tensor.name for alias, tensor in signature.outputs.items()},
            }
            for signature in file.signatures
        }
    )
