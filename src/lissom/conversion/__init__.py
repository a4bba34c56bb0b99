"""Writing graphs as ONNX and TFLite files."""

from lissom.conversion.writing import write

__all__ = ["write"]
