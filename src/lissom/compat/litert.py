"""LiteRT's Python interface: `from lissom.compat.litert import Interpreter`."""

from __future__ import annotations

import enum
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lissom import model
from lissom.errors import InputError, UnsupportedError
from lissom.formats.sniff import contents
from lissom.formats.tflite.parse import parse
from lissom.formats.tflite.reader import by_name
from lissom.formats.tflite.schema import Subgraph, Tensor
from lissom.ir.dtypes import F32, I32, Array

__all__ = ["Interpreter", "OpResolverType"]

_Details = dict[str, Any]


class OpResolverType(enum.Enum):
    AUTO = 0
    BUILTIN = 1
    # Served by `exact=True`.
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class _BadValueError(InputError, ValueError):
    """Code written for LiteRT catches a ValueError."""


class _NotReadyError(InputError, RuntimeError):
    pass


class _Entry:
    """A subgraph with names for its inputs and outputs, compiled for the inputs' current shapes."""

    def __init__(
        self,
        graph: Subgraph,
        inputs: Mapping[str, Tensor],
        outputs: Mapping[str, Tensor],
        load: Callable[..., model.Model],
    ) -> None:
        self.graph, self.inputs, self.outputs, self._load = graph, inputs, outputs, load
        self.shapes = {tensor: tensor.shape for tensor in graph.tensors}
        self._models: dict[tuple[Any, ...], model.Model] = {}

    def prepared(self) -> model.Model:
        """One program serves all sizes that the file leaves open. LiteRT lets callers change the others too."""
        changed = {name: self.shapes[x] for name, x in self.inputs.items() if not _fits(self.shapes[x], x)}
        if (key := tuple(changed.items())) not in self._models:
            general = {(): self._models[()]} if () in self._models else {}
            self._models = general | {key: self._load(changed)}
        known = model.output_shapes(self._models[key], {name: self.shapes[x] for name, x in self.inputs.items()})
        self.shapes |= {self.outputs[name]: shape for name, shape in known.items()}
        return self._models[key]

    def run(self, loaded: model.Model, feeds: Mapping[str, Any]) -> dict[str, Array]:
        results = loaded.run(feeds)
        self.shapes |= {self.outputs[name]: array.shape for name, array in results.items()}
        return results

    def details(self, tensor: Tensor) -> _Details:
        given, shape = tensor.quantization, self.shapes[tensor]
        scales, zeros = (given.scale, given.zero_point) if given else (np.zeros(0), np.zeros(0))
        is_open = None in tensor.signature
        return {
            "name": tensor.name,
            "index": self.graph.tensors.index(tensor),
            "shape": np.array(shape, I32),
            "shape_signature": np.array([-1 if n is None else n for n in tensor.signature] if is_open else shape, I32),
            "dtype": tensor.dtype.type,
            "quantization": (float(scales[0]), int(zeros[0])) if len(scales) == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": scales.astype(F32),
                "zero_points": zeros.astype(I32),
                "quantized_dimension": given.axis if given else 0,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }


class SignatureRunner:
    def __init__(self, entry: _Entry) -> None:
        self._entry, self._model = entry, entry.prepared()

    def __call__(self, /, **feeds: Any) -> dict[str, Array]:
        entry = self._entry
        if feeds.keys() != entry.inputs.keys():
            raise _BadValueError(f"the signature takes {sorted(entry.inputs)}, not {sorted(feeds)}")
        shapes = {entry.inputs[name]: np.shape(feed) for name, feed in feeds.items()}
        if any(entry.shapes[tensor] != shape for tensor, shape in shapes.items()):
            before, entry.shapes = entry.shapes, entry.shapes | shapes
            try:
                self._model = entry.prepared()
            except Exception:
                entry.shapes = before
                raise
        return entry.run(self._model, feeds)

    def get_input_details(self) -> dict[str, _Details]:
        return {name: self._entry.details(tensor) for name, tensor in self._entry.inputs.items()}

    def get_output_details(self) -> dict[str, _Details]:
        return {name: self._entry.details(tensor) for name, tensor in self._entry.outputs.items()}


class Interpreter:
    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: enum.Enum = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        **hints: Any,
    ) -> None:
        if bool(model_path) == bool(model_content):
            raise _BadValueError("give either model_path or model_content")
        if experimental_preserve_all_tensors:
            raise UnsupportedError("inner tensors are fused away; name those that you need in lissom.load(outputs=)")
        if experimental_delegates:
            warnings.warn("Lissom has no delegates, so the model runs on the CPU", stacklevel=2)
        self._data = contents(Path(model_path)) if model_path else bytes(model_content or b"")
        self._threads, self._exact = (
            max(num_threads or 0, 0) or None,
            experimental_op_resolver_type.name == "BUILTIN_REF",
        )
        self._file = parse(self._data)
        main = self._file.main
        self._main = _Entry(main, by_name(main.inputs), by_name(main.outputs), self._loader(None))
        self._runners: dict[str, SignatureRunner] = {}
        # Both are empty until `allocate_tensors`, and again after a resize.
        self._model: model.Model | None = None
        self._arrays: dict[Tensor, Array] = {}

    def allocate_tensors(self) -> None:
        if self._model is None:
            main = self._main
            self._model = main.prepared()
            self._arrays = {x: np.zeros(main.shapes[x], x.dtype) for x in (*main.graph.inputs, *main.graph.outputs)}

    def get_input_details(self) -> list[_Details]:
        return list(map(self._main.details, self._main.graph.inputs))

    def get_output_details(self) -> list[_Details]:
        return list(map(self._main.details, self._main.graph.outputs))

    def get_tensor_details(self) -> list[_Details]:
        return list(map(self._main.details, self._main.graph.tensors))

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        tensor, shape = self._tensor(input_index), tuple(map(int, tensor_size))
        if tensor not in self._main.graph.inputs or min(shape, default=0) < 0:
            raise _BadValueError(f"tensor {input_index} is no input, or cannot have the shape {list(shape)}")
        if strict and not _fits(shape, tensor):
            raise _NotReadyError(f"strict resizing changes only open sizes, and the signature is {tensor.signature}")
        if shape != self._main.shapes[tensor]:
            self._main.shapes[tensor], self._model, self._arrays = shape, None, {}

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        array, given = self._array(tensor_index), np.asarray(value)
        if (given.dtype, given.shape) != (array.dtype, array.shape):
            wanted = f"{array.dtype}{list(array.shape)}"
            raise _BadValueError(f"tensor {tensor_index} is {wanted}, not {given.dtype}{list(given.shape)}")
        array[...] = given

    def get_tensor(self, tensor_index: int) -> Array:
        return self._array(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        return lambda: self._array(tensor_index)

    def invoke(self) -> None:
        if self._model is None:
            raise _NotReadyError("call allocate_tensors() first")
        main = self._main
        for name, array in main.run(self._model, {name: self._arrays[x] for name, x in main.inputs.items()}).items():
            self._arrays[main.outputs[name]] = array

    def reset_all_variables(self) -> None:
        for loaded in filter(None, (self._model, *(runner._model for runner in self._runners.values()))):
            loaded.reset()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {x.key: {"inputs": sorted(x.inputs), "outputs": sorted(x.outputs)} for x in self._file.signatures}

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        signatures = {signature.key: signature for signature in self._file.signatures}
        key = next(iter(signatures)) if signature_key is None and len(signatures) == 1 else signature_key
        if key is None or key not in signatures:
            raise _BadValueError(f"name one of the model's signatures, {sorted(signatures)}, not {signature_key!r}")
        if key not in self._runners:
            found = signatures[key]
            entry = _Entry(self._file.subgraphs[found.subgraph], found.inputs, found.outputs, self._loader(key))
            self._runners[key] = SignatureRunner(entry)
        return self._runners[key]

    def _loader(self, signature: str | None) -> Callable[..., model.Model]:
        data, exact, threads = self._data, self._exact, self._threads
        return lambda shapes: model.load_resized(data, shapes, signature, exact, threads)

    def _tensor(self, index: int) -> Tensor:
        if not 0 <= index < len(self._main.graph.tensors):
            raise _BadValueError(f"there is no tensor {index}")
        return self._main.graph.tensors[index]

    def _array(self, index: int) -> Array:
        if (tensor := self._tensor(index)) not in self._arrays:
            reason = "it is neither an input nor an output" if self._model else "call allocate_tensors() first"
            raise _BadValueError(f"tensor {index} has no memory: {reason}")
        return self._arrays[tensor]


def _fits(shape: Sequence[int], tensor: Tensor) -> bool:
    return len(shape) == len(tensor.signature) and all(
        n in (None, m) for m, n in zip(shape, tensor.signature, strict=True)
    )
