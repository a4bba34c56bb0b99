"""The inner modules from which libraries import ONNX Runtime's exceptions and classes."""

from lissom.compat.onnxruntime.capi import onnxruntime_inference_collection, onnxruntime_pybind11_state

_pybind_state = onnxruntime_pybind11_state

__all__ = ["_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
