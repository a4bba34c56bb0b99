"""What ONNX Runtime defines in Python."""

from lissom.compat.onnxruntime.binding import IOBinding
from lissom.compat.onnxruntime.devices import OrtDevice
from lissom.compat.onnxruntime.session import InferenceSession
from lissom.compat.onnxruntime.values import OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue"]
