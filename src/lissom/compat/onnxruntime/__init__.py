"""ONNX Runtime's Python interface: `import lissom.compat.onnxruntime as ort`, or `install()` for libraries."""

from __future__ import annotations

import pathlib as _pathlib
import sys as _sys
import typing as _typing

import lissom as _lissom
from lissom.compat import load_options as _load_options
from lissom.compat import registering as _registering
from lissom.compat.onnxruntime import capi
from lissom.compat.onnxruntime import neighbours as _neighbours
from lissom.compat.onnxruntime.binding import IOBinding
from lissom.compat.onnxruntime.descriptions import CPU as _CPU
from lissom.compat.onnxruntime.descriptions import ModelMetadata, NodeArg
from lissom.compat.onnxruntime.devices import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtDevice,
    OrtDeviceMemoryType,
    OrtMemoryInfo,
    OrtMemType,
    create_and_register_allocator,
)
from lissom.compat.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from lissom.compat.onnxruntime.session import InferenceSession
from lissom.compat.onnxruntime.values import OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtDeviceMemoryType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

# The release whose interface this follows. Libraries compare it with the least that they need.
__version__ = "1.32.0"


def install(**options: _typing.Any) -> None:
    """Have `import onnxruntime` give this module from now on. Call it before importing the libraries that do so.

    The options are those of `lissom.load`. They hold for every later session whose own options do not say otherwise.
    """
    from lissom.compat.onnxruntime import distribution, session

    session.installed = _load_options.checked(options)
    for folder in map(_pathlib.Path, _registering.folders("onnxruntime")):
        if str(folder) not in __path__ and (folder / "__init__.py").is_file():
            _neighbours.set_aside(folder, _sys.modules[__name__])
    inner = {f"onnxruntime.capi.{name}": getattr(capi, name) for name in capi.__all__}
    _registering.register({"onnxruntime": _sys.modules[__name__], "onnxruntime.capi": capi, **inner})
    distribution.announce(__version__)


def get_available_providers() -> list[str]:
    return [_CPU]


def get_all_providers() -> list[str]:
    return [_CPU]


def get_build_info() -> str:
    return f"ORT Build Info: lissom={_lissom.__version__}, build type=Release"


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def disable_telemetry_events() -> None:
    """Lissom sends none."""


def enable_telemetry_events() -> None:
    """Lissom sends none."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """Lissom needs none."""


def set_default_logger_severity(severity: int) -> None:
    """Lissom logs through `logging`, under its own name."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Lissom logs through `logging`, under its own name."""
