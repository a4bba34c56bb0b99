"""PyTorch's exported programs, which reach the ONNX reader through PyTorch's own exporter."""
