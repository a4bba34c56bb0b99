"""The fallback's own definitions of operators for which `onnx.reference` and ONNX Runtime differ."""

from lissom.formats.onnx.routines import strings
from lissom.formats.onnx.routines.routine import Routine, find_routine

__all__ = ["Routine", "find_routine", "strings"]
