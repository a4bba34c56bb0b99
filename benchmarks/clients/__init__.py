"""Libraries that import ONNX Runtime, run unchanged on it and on Lissom: python -m benchmarks.clients"""
