"""The options of a session and of a run. Most steer parts of ONNX Runtime that Lissom lacks, and have no effect."""

from __future__ import annotations

import ctypes
import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lissom.compat import load_options
from lissom.compat.onnxruntime.errors import BadCallError, NotServedError, translated
from lissom.compat.onnxruntime.values import OrtValue
from lissom.errors import InputError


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


@dataclass(eq=False, slots=True, weakref_slot=True, kw_only=True)
class _Options:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise BadCallError(f"the options have no entry {key!r}")
        return self._entries[key]


@dataclass(eq=False, slots=True, kw_only=True)
class SessionOptions(_Options):
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    use_per_session_threads: bool = True
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    _sizes: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _lissom_entries: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    _initializers: dict[str, OrtValue] = field(default_factory=dict, init=False, repr=False)
    _external_initializers: dict[str, OrtValue] = field(default_factory=dict, init=False, repr=False)
    _files: dict[str, bytes] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """An entry "lissom.NAME" sets that option of `lissom.load`."""
        if key.startswith("lissom."):
            try:
                self._lissom_entries |= load_options.parsed(key.removeprefix("lissom."), value)
            except InputError as error:
                raise translated(error) from None
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Make the session report this size. Its program still serves any."""
        self._sizes[name] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Replace a weight. Its contents are read when a session is made, and later changes do not reach that."""
        _add_tensors(self._initializers, [name], [value])

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        """Supply weights that the model keeps in other files, which then need not exist."""
        _add_tensors(self._external_initializers, names, values)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        if not len(names) == len(buffers) == len(lengths):
            raise BadCallError(f"there are {len(names)} names, {len(buffers)} buffers and {len(lengths)} lengths")
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._files[name] = bytes(buffer)[:length]

    def register_custom_ops_library(self, path: str) -> None:
        raise NotServedError(f"Lissom cannot run the custom operators in {path}")

    def _for_load(self) -> dict[str, Any]:
        """The options of `lissom.load` that these set."""
        options: dict[str, Any] = {}
        if self.intra_op_num_threads > 0:
            options["threads"] = self.intra_op_num_threads
        if self.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL:
            options["exact"] = True
        return load_options.overridden(options, self._lissom_entries)


@dataclass(eq=False, slots=True, kw_only=True)
class RunOptions(_Options):
    # Running programs read this copy of `terminate` after each step.
    _stop: ctypes.c_int64 = field(default_factory=ctypes.c_int64, init=False, repr=False)
    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)
        if name == "terminate":
            self._stop.value = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)


def _add_tensors(known: dict[str, OrtValue], names: Sequence[str], values: Sequence[OrtValue]) -> None:
    if len(names) != len(values):
        raise BadCallError(f"there are {len(names)} names, but {len(values)} values")
    for name, value in zip(names, values, strict=True):
        if not isinstance(value, OrtValue) or not value.is_tensor() or value.numpy().dtype.kind in "OSU":
            raise BadCallError(f"initializer {name!r} must be an OrtValue that holds a tensor of numbers")
        if name in known:
            raise BadCallError(f"initializer {name!r} has been added already")
        known[name] = value
