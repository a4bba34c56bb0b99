"""ONNX Runtime's Python interface: `import lissom.compat.onnxruntime as ort`, or `install()` for libraries."""

from __future__ import annotations

import enum
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lissom import model
from lissom.errors import InputError
from lissom.ir.types import MapType, OptionalType, Outline, SequenceType, TensorType

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "install",
    "set_default_logger_severity",
]

# The release whose interface this follows. Libraries compare it with the least that they need.
__version__ = "1.32.0"

_CPU = "CPUExecutionProvider"
# The reader keeps these fields of a file among its metadata.
_HEADER_KEYS = ("onnx.doc_string", "onnx.domain", "onnx.model_version")
_ELEMENT_NAMES = {"float32": "float", "float64": "double", "object": "string"}

_Provider = str | tuple[str, Mapping[str, Any]]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class SessionOptions:
    """Only `intra_op_num_threads` has an effect. The others steer parts of ONNX Runtime that Lissom lacks."""

    def __init__(self) -> None:
        self.intra_op_num_threads = self.inter_op_num_threads = self.log_verbosity_level = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode, self.execution_order = ExecutionMode.ORT_SEQUENTIAL, ExecutionOrder.DEFAULT
        self.enable_cpu_mem_arena = self.enable_mem_pattern = self.enable_mem_reuse = True
        self.enable_profiling = self.use_deterministic_compute = False
        self.logid = self.optimized_model_filepath = ""
        self.log_severity_level = -1
        self._entries: dict[str, str] = {}

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the session options have no entry {key!r}")
        return self._entries[key]


class RunOptions:
    """None of these has an effect."""

    def __init__(self) -> None:
        self.log_severity_level, self.log_verbosity_level, self.logid = -1, 0, ""


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


class ModelMetadata:
    def __init__(self, loaded: model.Model) -> None:
        self._model = loaded
        self.custom_metadata_map = {key: x for key, x in model.metadata(loaded).items() if key not in _HEADER_KEYS}

    def __getattr__(self, name: str) -> Any:
        """The header takes the parser, which a warm load is spared until somebody asks."""
        if name not in ("producer_name", "graph_name", "graph_description", "domain", "description", "version"):
            raise AttributeError(name)
        import onnx

        proto = onnx.load_from_string(model.file_bytes(self._model))
        self.producer_name, self.domain, self.description = proto.producer_name, proto.domain, proto.doc_string
        self.graph_name, self.graph_description = proto.graph.name, proto.graph.doc_string
        self.version = proto.model_version if proto.HasField("model_version") else 2**63 - 1
        return getattr(self, name)


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: SessionOptions | None = None,
        providers: Sequence[_Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        self.set_providers(providers, provider_options)
        self._options = sess_options or SessionOptions()
        self._model = model.load(path_or_bytes, threads=max(self._options.intra_op_num_threads, 0) or None)
        self._outputs = [output.name for output in self._model.outputs]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        for name in output_names or ():
            if name not in self._outputs:
                raise InputError(f"the model has no output {name!r}; it has {', '.join(map(repr, self._outputs))}")
        results = self._model.run(input_feed)
        return [results[name] for name in output_names or self._outputs]

    def get_inputs(self) -> list[NodeArg]:
        return _described(self._model.inputs, model.interface(self._model).inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _described(self._model.outputs, model.interface(self._model).outputs)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self._model)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [_CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_CPU: {}}

    def set_providers(
        self, providers: Sequence[_Provider] | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        if isinstance(providers, str):
            raise InputError(f"providers must be a list, such as [{providers!r}]")
        names = (provider if isinstance(provider, str) else provider[0] for provider in providers or ())
        if others := [name for name in names if name != _CPU]:
            warnings.warn(f"Lissom has no {' or '.join(others)}, so the model runs on the CPU", stacklevel=3)


def get_available_providers() -> list[str]:
    return [_CPU]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def disable_telemetry_events() -> None:
    """Lissom sends none."""


def set_default_logger_severity(severity: int) -> None:
    """Lissom logs through `logging`, under its own name."""


def install() -> None:
    """Have `import onnxruntime` give this module from now on. Call it before importing the libraries that do so."""
    sys.modules["onnxruntime"] = sys.modules[__name__]


def _described(infos: Sequence[model.TensorInfo], kinds: Mapping[str, TensorType | None]) -> list[NodeArg]:
    return [NodeArg(info.name, _type_name(kinds[info.name]), list(info.shape or ())) for info in infos]


def _type_name(kind: TensorType | Outline | None) -> str:
    match kind:
        case None:
            return "tensor(undefined)"
        case SequenceType():
            return f"seq({_type_name(kind.content)})"
        case OptionalType():
            return f"optional({_type_name(kind.content)})"
        case MapType():
            return f"map({_ELEMENT_NAMES.get(kind.key.name, kind.key.name)},{_type_name(kind.content)})"
    return f"tensor({_ELEMENT_NAMES.get(kind.dtype.name, kind.dtype.name.replace('_', ''))})"
