"""From a graph to a TFLite file.

Call `lissom.conversion.for_tflite.to_tflite`, not this module: it puts the channels last and spells what TFLite lacks
with what it has, which takes passes that a format may not import. Here each node must match a builtin.
"""

from __future__ import annotations

from collections.abc import Mapping

from lissom.formats.storage import WriteOptions
from lissom.formats.tflite import metadata
from lissom.formats.tflite.write import exporters  # noqa: F401 (exporters register themselves)
from lissom.formats.tflite.write.aliasing import protect_shared
from lissom.formats.tflite.write.draft import DraftSubgraph, DraftTensor
from lissom.formats.tflite.write.emitter import Refusals, TfliteEmitter
from lissom.formats.tflite.write.fusing import fuse
from lissom.formats.tflite.write.integers import use_integers
from lissom.formats.tflite.write.serialise import DraftSignature, serialise
from lissom.formats.tflite.write.type_numbers import TYPE_NUMBERS
from lissom.formats.tflite.write.weights import shrink_weights
from lissom.graph import Graph
from lissom.ir import dims
from lissom.ir.dtypes import I32
from lissom.ir.types import TensorType

_FIRST_SIZES = (*range(1, 65), 96, 128, 224, 256, 320, 512, 1024, 4096, 16384, 65536)


def write(graph: Graph, storage: WriteOptions) -> bytes:
    inputs, outputs = ([name for name in side if name not in graph.state] for side in (graph.inputs, graph.outputs))
    main = _export(graph, inputs, outputs)
    for subgraph in main.with_callees():
        subgraph.prune()
        fuse(subgraph)
        use_integers(subgraph)
        shrink_weights(subgraph, storage)
        protect_shared(subgraph)
        _name_tensors(subgraph, {})
    fed, given = dict(zip(inputs, main.inputs, strict=True)), dict(zip(outputs, main.outputs, strict=True))
    _name_tensors(main, {x: name for side in (fed, given) for name, x in side.items()})

    key, input_names, output_names = metadata.signature(graph.metadata, inputs, outputs)
    signature = DraftSignature(
        key,
        {alias: fed[name] for alias, name in input_names.items()},
        {alias: given[name] for alias, name in output_names.items()},
    )
    file = serialise(main, signature, metadata.entries(graph.metadata), _first_sizes(graph))
    return metadata.with_archive(file, graph.metadata)


def _export(graph: Graph, inputs: list[str], outputs: list[str]) -> DraftSubgraph:
    emitter = TfliteEmitter(graph, Refusals())
    for side, values in (("input", graph.inputs), ("output", graph.outputs)):
        for name, x in values.items():
            if x.dtype not in TYPE_NUMBERS:
                emitter.refusals.add(f"the type {x.type}", f"the {side} {name!r}")
    for name in inputs:
        emitter.bind(graph.inputs[name], emitter.parameter(graph.inputs[name].type))
    handles = _read_state(emitter)
    emitter.run()
    emitter.refusals.raise_any()
    for name, handle in handles.items():
        emitter.emit_many("ASSIGN_VARIABLE", [handle, graph.outputs[name]], [])
    return emitter.finish([emitter[graph.outputs[name]] for name in outputs])


def _read_state(emitter: TfliteEmitter) -> dict[str, DraftTensor]:
    """Read each state from a resource variable, which a subgraph of its own fills before the first call."""
    graph, setup = emitter.graph, TfliteEmitter(Graph(), emitter.refusals)

    def handle(inside: TfliteEmitter, name: str) -> DraftTensor:
        resource = inside.emit("VAR_HANDLE", like=TensorType(I32, ()), container="", shared_name=name)
        resource.is_resource = True
        return resource

    for name, first in graph.state.items():
        setup.emit_many("ASSIGN_VARIABLE", [handle(setup, name), DraftTensor.of(first)], [])
    if graph.state:
        emitter.emit_many("CALL_ONCE", [], [], init_subgraph_index=setup.subgraph)
    handles = {name: handle(emitter, name) for name in graph.state}
    for name, resource in handles.items():
        emitter.bind(graph.inputs[name], emitter.emit("READ_VARIABLE", resource, like=graph.inputs[name].type))
    return handles


def _name_tensors(subgraph: DraftSubgraph, fixed: Mapping[DraftTensor, str]) -> None:
    taken = set(fixed.values())
    for number, x in enumerate(subgraph.tensors()):
        name = x.name or f"t{number}"
        while name in taken:
            name += f"_{number}"
        x.name = fixed.get(x, name)
        taken.add(x.name)


def _first_sizes(graph: Graph) -> dict[str, int]:
    """Small sizes at which the model is valid, so that it can be allocated before anyone resizes it."""
    shapes = [declared.shape for declared in graph.signature.values()]
    given = dims.symbols(dim for shape in shapes for dim in shape)
    batches = dims.symbols(shape[0] for shape in shapes if len(shape) > 1)
    guards = [guard for guard in graph.checks.guards if guard.symbols <= given]
    # Many kernels refuse an empty tensor.
    lengths = {dim for node in graph.nodes for x in node.outputs for dim in x.shape if isinstance(dim, dims.Expr)}
    lengths = {dim for dim in lengths if dim.symbols <= given}
    for ones in (batches, frozenset[str]()):
        for size in _FIRST_SIZES:
            sizes = {name: 1 if name in ones else size for name in given}
            if all(guard.relation.holds(*guard.sides(sizes)) for guard in guards) and all(
                dims.static(dims.substitute(dim, sizes)) > 0 for dim in lengths
            ):
                return sizes
    return dict.fromkeys(given, 1)
