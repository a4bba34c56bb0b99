"""From an ONNX model to a graph."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from lissom.errors import InputError, ModelError
from lissom.formats.files import Files
from lissom.formats.onnx import declarations
from lissom.formats.onnx.metadata import read_metadata, size_conditions, size_ranges
from lissom.formats.onnx.order import defined_names, initializers
from lissom.formats.onnx.read.library import OperatorLibrary, opsets_of
from lissom.formats.onnx.read.scope import Scope
from lissom.formats.onnx.read.size_conditions import require
from lissom.formats.onnx.tensors import TensorReader
from lissom.formats.onnx.wire import without_weights
from lissom.formats.request import Request
from lissom.formats.retry import fixing_as_needed
from lissom.graph import Graph, Value
from lissom.graph.control import typed_input
from lissom.graph.structure import Unpinned
from lissom.ir.types import TensorType, UnrankedType


def read(source: Files | onnx.ModelProto, request: Request) -> Graph:
    model = source if isinstance(source, onnx.ModelProto) else _parsed(source)
    name, files = (source.name, source) if isinstance(source, Files) else ("the model", None)
    if not model.HasField("graph"):
        raise ModelError(f"{name} holds no graph; expected an ONNX or TFLite model")
    # Protobuf hands over text that is not UTF-8 as bytes.
    if not all(isinstance(declared.name, str) for declared in (*model.graph.input, *model.graph.output)):
        raise ModelError(f"{name} is damaged: the name of an input or output is not UTF-8")
    request.refuse_signature()
    # Before IR version 4 every initializer had to be an input, and none could be overridden.
    overridable = {x.name for x in model.graph.initializer} if request.general and model.ir_version >= 4 else set()
    overridable = (overridable & {x.name for x in model.graph.input}) - {*request.values, *request.shapes}

    def read_with(shapes: set[str], values: set[str]) -> Graph:
        # An initializer that decides the graph's structure has to be a constant.
        return _graph(model, TensorReader(files), request, overridable - shapes - values)

    return fixing_as_needed(read_with, overridable, overridable)


def _graph(model: onnx.ModelProto, tensors: TensorReader, request: Request, overridable: Collection[str]) -> Graph:
    graph = Graph(request.stretch, request.general)
    graph.metadata = read_metadata(model)
    library = OperatorLibrary(model, tensors, request.grows)
    scope = Scope(graph, library, opsets_of(model))
    outputs = [declared.name for declared in model.graph.output] if request.outputs is None else request.outputs
    if request.outputs:
        request.check_outputs(defined_names(model.graph))
    elif not outputs:
        raise ModelError("the model has no outputs")
    request.check_inputs([declared.name for declared in model.graph.input])
    # An input that has an initializer is a constant, unless the caller has another value or a shape for it.
    constants = initializers(model.graph).keys() - request.values.keys() - request.shapes.keys()
    for default in (x for x in model.graph.initializer if x.name in overridable):
        with graph.at(f"initializer {default.name!r}"):
            graph.defaults[default.name] = library.tensors.dense(default)
    ranges = size_ranges(model)
    for declared in model.graph.input:
        if (array := graph.defaults.get(declared.name)) is not None:
            shape = declarations.tensor_type(declared.type)[1] or ()
            is_open = len(shape) == array.ndim and not all(isinstance(n, int) for n in shape)
            scope.names[declared.name] = graph.input(declared.name, array.dtype, shape if is_open else array.shape)
        elif declared.name not in constants:
            with graph.at(f"input {declared.name!r}"):
                scope.names[declared.name] = x = _declare(graph, declared, request)
                _limit_sizes(graph, declared, x, ranges)
    try:
        if unranked := [name for name, known in graph.signature.items() if isinstance(known, UnrankedType)]:
            with graph.at(f"input {unranked[0]!r}"):
                raise Unpinned(graph.inputs[unranked[0]], set(), set(unranked))
        for condition in size_conditions(model):
            with graph.at("the traced program"):
                require(graph.checks, condition, {name: x.shape for name, x in graph.signature.items()})
        for name, value in zip(outputs, scope.run(model.graph, outputs), strict=True):
            graph.output(name, value)
    except Unpinned as unpinned:
        unpinned.outputs = {name: _declared_output(graph, library, name) for name in outputs}
        raise
    graph.prune()
    graph.stretch = False
    return graph


def _parsed(files: Files) -> onnx.ModelProto:
    model = onnx.ModelProto()
    try:
        model.ParseFromString(without_weights(files.model))
    except DecodeError:
        raise ModelError(f"{files.name} is damaged, cut short, or not an ONNX or TFLite model") from None
    return model


def _declare(graph: Graph, declared: onnx.ValueInfoProto, request: Request) -> Value:
    name = declared.name
    if not declared.type.HasField("tensor_type"):
        if name in request.values or name in request.shapes:
            raise InputError(f"input {name!r} is not a tensor, so neither its shape nor its value can be fixed")
        return typed_input(graph, name, declarations.container_type(declared.type))
    dtype, shape = declarations.tensor_type(declared.type)
    if shape is None:
        if name not in request.values and name not in request.shapes:
            return typed_input(graph, name, UnrankedType(dtype))
        shape = [None] * (np.ndim(request.values[name]) if name in request.values else len(request.shapes[name]))
    elif not shape and set(ones := request.shapes.get(name, ())) == {1}:
        # ONNX Runtime lets a scalar be fed as a vector of one element, and computes with that shape.
        shape = list(ones)
    return request.declare(graph, name, dtype, shape)


def _limit_sizes(
    graph: Graph, declared: onnx.ValueInfoProto, x: Value, ranges: Mapping[str, tuple[int, int | None]]
) -> None:
    for axis, (dim, size) in enumerate(zip(declared.type.tensor_type.shape.dim, x.shape, strict=False)):
        least, most = ranges.get(dim.dim_param, (0, None))
        graph.checks.at_least(size, least, f"axis {axis} has size {{}}, but the model was exported for {{}} or more")
        if most is not None:
            graph.checks.at_least(most, size, f"the model was exported for up to {{}} on axis {axis}, not for {{}}")


def _declared_output(graph: Graph, library: OperatorLibrary, name: str) -> TensorType | None:
    hint = library.hints.get(name)
    if hint is None or hint.tensor_type.elem_type not in onnx.helper.get_all_tensor_dtypes():
        return None
    dtype, shape = declarations.tensor_type(hint)
    if shape is None:
        return None
    return TensorType(dtype, tuple(dim if isinstance(dim, int) else graph.symbol(dim) for dim in shape))
