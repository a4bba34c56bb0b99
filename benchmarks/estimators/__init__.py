"""Seeded models of every estimator family that skl2onnx and onnxmltools convert, to check and to time."""
