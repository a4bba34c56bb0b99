"""Reading and writing ONNX models."""
