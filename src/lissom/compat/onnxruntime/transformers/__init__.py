"""What libraries need from `onnxruntime.transformers` to run models. If the real package is installed, it serves."""
