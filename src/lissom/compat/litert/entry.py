"""One subgraph as LiteRT runs it: resized, allocated, filled and invoked."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lissom import model
from lissom.compat.litert.details import Details, details
from lissom.compat.litert.errors import BadCallError, BadValueError, NotServedError, translated
from lissom.errors import LissomError
from lissom.formats.tflite.read import constants
from lissom.formats.tflite.schema import File, Subgraph, TensorRecord
from lissom.ir.dtypes import I32, Array

# How many models to keep for sizes that contradict the file. The least recently used is evicted.
MOST_RESIZED = 8

Shape = tuple[int, ...]


class Entry:
    def __init__(
        self,
        file: File,
        graph: Subgraph,
        inputs: Mapping[str, TensorRecord],
        outputs: Mapping[str, TensorRecord],
        load: Callable[[Mapping[str, Shape]], model.Model],
    ) -> None:
        """`inputs` and `outputs` have the names that the loaded model gives them."""
        self.graph, self.inputs, self.outputs, self._load = graph, inputs, outputs, load
        self._indices = {tensor: index for index, tensor in enumerate(graph.tensors)}
        self._shapes = {tensor: tensor.shape for tensor in graph.tensors}
        self._models: dict[tuple[tuple[str, Shape], ...], model.Model] = {}
        # Both are empty until `allocate`, and again after a resize.
        self._model: model.Model | None = None
        self._arrays: dict[TensorRecord, Array] = {}
        # The resource variables that a call touches, and those of them that it changes.
        self.resources, self.written = _resources(file, graph)
        self._latest_invoked: model.Model | None = None

    def details(self, tensor: TensorRecord) -> Details:
        return details(tensor, self._indices[tensor], self._shapes[tensor])

    def operator_details(self, index: int) -> Details:
        if not 0 <= index < len(self.graph.operators):
            raise BadValueError(f"there is no operator {index}")
        operator = self.graph.operators[index]
        return {
            "index": index,
            "op_name": operator.kind,
            "inputs": np.array([self._indices[x] if x else -1 for x in operator.inputs], I32),
            "outputs": np.array([self._indices[x] for x in operator.outputs], I32),
            "operand_types": [self.details(x)["dtype"] for x in operator.inputs if x],
            "result_types": [self.details(x)["dtype"] for x in operator.outputs],
        }

    def tensor(self, index: int) -> TensorRecord:
        if not 0 <= index < len(self.graph.tensors):
            raise BadValueError(f"there is no tensor {index}")
        return self.graph.tensors[index]

    def resize(self, tensor: TensorRecord, shape: Shape, strict: bool = False) -> None:
        if shape == self._shapes[tensor]:
            return
        if tensor not in self.inputs.values() or min(shape, default=0) < 0:
            raise BadValueError(f"tensor {tensor.name!r} is no input, or cannot have the shape {list(shape)}")
        if strict and not _fits(shape, tensor):
            kind = BadCallError if len(shape) == len(tensor.shape) else BadValueError
            raise kind(f"strict resizing changes only open sizes, and the signature is {tensor.signature}")
        self._shapes[tensor], self._model, self._arrays = shape, None, {}

    def allocate(self) -> None:
        """Get a model for the current sizes. One serves all that the file leaves open; LiteRT lets others vary too."""
        if self._model:
            return
        shapes = {name: self._shapes[x] for name, x in self.inputs.items()}
        key = tuple((name, shape) for name, shape in shapes.items() if not _fits(shape, self.inputs[name]))
        try:
            self._models[key] = loaded = self._models.pop(key, None) or self._load(dict(key))
            known = model.output_shapes(loaded, shapes)
        except LissomError as error:
            raise translated(error) from None
        if self.written and self._latest_invoked not in (None, loaded):
            raise NotServedError("the model's resource variables would be lost in this resize; resize before invoking")
        if len(self._models) > MOST_RESIZED:
            del self._models[next(iter(self._models))]
        self._shapes |= {self.outputs[name]: shape for name, shape in known.items()}
        if min((n for x in self.outputs.values() for n in self._shapes[x]), default=0) < 0:
            raise BadCallError(f"inputs of shapes {list(shapes.values())} are too small for the model")
        ends = (*self.inputs.values(), *self.outputs.values())
        self._model, self._arrays = loaded, {x: np.zeros(self._shapes[x], x.dtype) for x in ends}
        self.reset()

    def array(self, tensor: TensorRecord) -> Array:
        if tensor in self._arrays:
            return self._arrays[tensor]
        if tensor in self.inputs.values() or tensor in self.outputs.values():
            raise BadValueError(f"tensor {tensor.name!r} has no memory yet: call allocate_tensors() first")
        if not constants.is_constant(tensor):
            raise NotServedError(f"the inner tensor {tensor.name!r} is fused away; name it in lissom.load(outputs=)")
        compiled_in = constants.contents(tensor)
        compiled_in.flags.writeable = False
        return compiled_in

    def fill(self, tensor: TensorRecord, value: Any) -> None:
        array, given = self.array(tensor), np.asarray(value)
        if tensor not in self._arrays:
            raise NotServedError(f"the constant {tensor.name!r} is compiled in, and cannot be set")
        if (given.dtype, given.shape) != (array.dtype, array.shape):
            wanted = f"{array.dtype}{list(array.shape)}"
            raise BadValueError(f"tensor {tensor.name!r} is {wanted}, not {given.dtype}{list(given.shape)}")
        array[...] = given

    def invoke(self) -> None:
        if self._model is None:
            raise BadCallError("call allocate_tensors() first")
        try:
            results = self._model.run({name: self._arrays[x] for name, x in self.inputs.items()})
        except LissomError as error:
            raise translated(error) from None
        self._latest_invoked = self._model
        for name, array in results.items():
            tensor = self.outputs[name]
            self._arrays[tensor], self._shapes[tensor] = array, array.shape

    def reset(self) -> None:
        """As in LiteRT, this clears the state tensors of recurrent layers, and leaves resource variables alone."""
        if self._model and self._latest_invoked and any(x.is_variable for x in self.graph.tensors):
            if self.written:
                raise NotServedError("the model's state tensors cannot be reset apart from its resource variables")
            self._model.reset()


def _fits(shape: Sequence[int], tensor: TensorRecord) -> bool:
    sizes = tensor.signature
    return len(shape) == len(sizes) and all(n in (None, m) for m, n in zip(shape, sizes, strict=True))


def _resources(file: File, graph: Subgraph) -> tuple[set[object], set[object]]:
    first = (file.subgraphs[index] for x in graph.operators if x.kind == "CALL_ONCE" for index in x.subgraphs)
    initialisers = set(first)
    operators = [x for part in file.reached_from([graph]) if part not in initialisers for x in part.operators]
    handles: dict[TensorRecord | None, object] = {
        tensor: (x.options.get("container"), x.options.get("shared_name"))
        for x in operators
        if x.kind == "VAR_HANDLE"
        for tensor in x.outputs
    }
    assigned = {tensor for x in operators if x.kind == "ASSIGN_VARIABLE" for tensor in x.inputs[:1]}
    # A handle that is passed into a branch or a loop may be any of them.
    written = {handles[tensor] for tensor in assigned} if assigned <= handles.keys() else set(handles.values())
    return set(handles.values()), written
