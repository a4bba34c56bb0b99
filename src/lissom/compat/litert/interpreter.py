"""A model behind the interface of LiteRT's `Interpreter`."""

from __future__ import annotations

import enum
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lissom import model
from lissom.compat.litert.details import Details
from lissom.compat.litert.entry import Entry, Shape
from lissom.compat.litert.errors import BadModelError, BadValueError, NotServedError, translated
from lissom.errors import LissomError
from lissom.formats.tflite.read.parse import parse
from lissom.formats.tflite.read.reader import by_name
from lissom.formats.tflite.schema import Signature
from lissom.ir.dtypes import Array
from lissom.loading.source import is_on_disk, open_once

# The options of `lissom.load` that an interpreter takes, and those that `install` was last given.
DEFAULTS: dict[str, Any] = {
    "threads": None,
    "sparse": True,
    "exact": False,
    "precision": "full",
    "skip_padding": False,
    "fallback": True,
    "cache": None,
}
installed: dict[str, Any] = {}


class OpResolverType(enum.Enum):
    AUTO = 0
    BUILTIN = 1
    # Served by `exact=True`.
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class SignatureRunner:
    def __init__(self, interpreter: Interpreter, signature_key: str) -> None:
        signatures = {signature.key: signature for signature in interpreter._file.signatures}
        if signature_key not in signatures:
            raise BadValueError(f"name one of the model's signatures, {sorted(signatures)}, not {signature_key!r}")
        signature = signatures[signature_key]
        self._interpreter, self._entry = interpreter, interpreter._entry(signature.subgraph)
        self._inputs, self._outputs = dict(sorted(signature.inputs.items())), dict(sorted(signature.outputs.items()))

    def __call__(self, /, **feeds: Any) -> dict[str, Array]:
        if feeds.keys() != self._inputs.keys():
            raise BadValueError(f"the signature takes {list(self._inputs)}, not {sorted(feeds)}")
        entry = self._entry
        for name, tensor in self._inputs.items():
            entry.resize(tensor, np.shape(feeds[name]))
        entry.allocate()
        for name, tensor in self._inputs.items():
            entry.fill(tensor, feeds[name])
        self._interpreter._invoke(entry)
        return {name: entry.array(tensor).copy() for name, tensor in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._entry.details(tensor) for name, tensor in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._entry.details(tensor) for name, tensor in self._outputs.items()}


class Interpreter:
    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: enum.Enum = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        **hints: bool,
    ) -> None:
        """The other `experimental_` arguments tune LiteRT's delegates, and have no effect."""
        if unknown := [name for name in hints if not name.startswith("experimental_")]:
            raise TypeError(f"Interpreter takes no argument {unknown[0]!r}")
        if bool(model_path) == bool(model_content):
            raise BadValueError("give either model_path or model_content")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise BadValueError(f"num_threads must be a positive integer, not {num_threads!r}")
        if not isinstance(experimental_op_resolver_type, enum.Enum):
            raise BadValueError(f"{experimental_op_resolver_type!r} is no OpResolverType")
        if experimental_preserve_all_tensors:
            raise NotServedError("inner tensors are fused away; name those that you need in lissom.load(outputs=)")
        if experimental_delegates:
            warnings.warn("Lissom has no delegates, so the model runs on the CPU", stacklevel=2)
        self._options = options = DEFAULTS | installed
        # Programs that run an interpreter on each core count on LiteRT's default of one thread.
        options["threads"] = num_threads or options["threads"] or (None if os.environ.get("LISSOM_THREADS") else 1)
        if experimental_op_resolver_type.name == "BUILTIN_REF":
            options |= {"exact": True, "precision": "full"}
        # The file is loaded from its bytes, which by themselves would stay out of the cache.
        if options["cache"] is None and model_path and is_on_disk(model_path):
            options["cache"] = True
        try:
            files = open_once(Path(model_path) if model_path else bytes(model_content or b""))
            if not files.is_tflite:
                raise BadModelError(f"{files.name} is not a TFLite file")
            self._data = bytes(files.model.view())
            self._file = parse(self._data)
        except LissomError as error:
            raise translated(error) from None
        self._entries: dict[int, Entry] = {}
        self._invoked: set[Entry] = set()
        self._main = self._entry(0)

    def allocate_tensors(self) -> None:
        self._main.allocate()

    def get_input_details(self) -> list[Details]:
        return list(map(self._main.details, self._main.graph.inputs))

    def get_output_details(self) -> list[Details]:
        return list(map(self._main.details, self._main.graph.outputs))

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        entry = self._entry(subgraph_index)
        return [entry.details(tensor) for tensor in entry.graph.tensors if tensor.has_dtype]

    def num_subgraphs(self) -> int:
        return len(self._file.subgraphs)

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        self._main.resize(self._main.tensor(input_index), tuple(map(int, tensor_size)), strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.fill(self._main.tensor(tensor_index), value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        entry = self._entry(subgraph_index)
        return entry.array(entry.tensor(tensor_index)).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        return lambda: self._main.array(self._main.tensor(tensor_index))

    def invoke(self) -> None:
        self._invoke(self._main)

    def reset_all_variables(self) -> None:
        self._main.reset()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {x.key: {"inputs": sorted(x.inputs), "outputs": sorted(x.outputs)} for x in self._file.signatures}

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        if signature_key is None:
            if len(keys := [signature.key for signature in self._file.signatures]) != 1:
                raise BadValueError(f"name one of the model's signatures, {keys}")
            (signature_key,) = keys
        return SignatureRunner(self, signature_key)

    def _get_ops_details(self) -> list[Details]:
        """The main subgraph's operators, as the file has them. It is private in LiteRT, but analysers rely on it."""
        return list(map(self._get_op_details, range(len(self._main.graph.operators))))

    def _get_op_details(self, op_index: int) -> Details:
        return self._main.operator_details(op_index)

    def _invoke(self, entry: Entry) -> None:
        """Run a subgraph, unless it reads a variable that another has written: each has a state of its own."""
        if entry.resources:
            if any(other is not entry and other.written & entry.resources for other in self._invoked):
                raise NotServedError("another signature has changed a variable of this one, and they cannot share it")
            self._invoked.add(entry)
        entry.invoke()

    def _entry(self, index: int) -> Entry:
        if index not in self._entries:
            if not 0 <= index < len(self._file.subgraphs):
                raise BadValueError(f"there is no subgraph {index}")
            self._entries[index] = self._new_entry(index)
        return self._entries[index]

    def _new_entry(self, index: int) -> Entry:
        file, data, options = self._file, self._data, self._options
        graph = file.subgraphs[index]
        signatures = (x for x in file.signatures if x.subgraph == index and graph is not file.main)
        signature: Signature | None = next(signatures, None)
        is_reachable = signature or graph is file.main

        def load(shapes: Mapping[str, Shape]) -> model.Model:
            if not is_reachable:
                raise NotServedError(f"no signature stands for subgraph {index}; use get_signature_runner()")
            return model.load_resized(data, shapes, signature.key if signature else None, options)

        if signature:
            return Entry(file, graph, signature.inputs, signature.outputs, load)
        return Entry(file, graph, by_name(graph.inputs), by_name(graph.outputs), load)
