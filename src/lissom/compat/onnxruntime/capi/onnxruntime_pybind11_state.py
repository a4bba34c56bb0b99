"""What ONNX Runtime defines in C++."""

from typing import Any

from lissom.compat.onnxruntime import neighbours
from lissom.compat.onnxruntime.descriptions import ModelMetadata, NodeArg
from lissom.compat.onnxruntime.devices import OrtAllocatorType, OrtArenaCfg, OrtMemoryInfo, OrtMemType
from lissom.compat.onnxruntime.errors import (
    EngineError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoModel,
    NoSuchFile,
    NotImplemented,
    RuntimeException,
)
from lissom.compat.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)

__all__ = [
    "EPFail",
    "EngineError",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoModel",
    "NoSuchFile",
    "NodeArg",
    "NotImplemented",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtMemType",
    "OrtMemoryInfo",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
]


def __getattr__(name: str) -> Any:
    """The real package's helpers that have nothing to do with sessions. Model builders call them directly."""
    if name.startswith(("quantize_", "get_all_op")) and (real := neighbours.real("onnxruntime.capi._pybind_state")):
        return getattr(real, name)
    raise AttributeError(f"Lissom's stand-in for ONNX Runtime has no {name!r}")
