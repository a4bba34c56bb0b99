"""A model's int8 weights as uint8, for an engine whose sums of uint8 times int8 saturate."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx

# Where ONNX's integer products take the zero point of their activations, their weights, and those weights' zero point.
_INTEGER_OPERANDS = {
    "MatMulInteger": [(2, 1, 3)],
    "ConvInteger": [(2, 1, 3)],
    "QLinearMatMul": [(2, 3, 5)],
    "QLinearConv": [(2, 3, 5)],
    "QGemm": [(2, 3, 5)],
    "QAttention": [(6, 1, 7)],
    "MatMulIntegerToFloat": [(4, 1, 5)],
    "DynamicQuantizeMatMul": [(0, 1, 3)],
    "DynamicQuantizeLSTM": [(0, 1, 9), (0, 2, 11)],
}


def with_unsigned_weights(path: Path) -> bytes:
    """A model that means the same: the weights of its integer products, and their zero points, are 128 higher."""
    model = onnx.load(path)
    graph = model.graph
    signed = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.INT8}

    def unsigned(name: str, new_name: str) -> str:
        stored = onnx.numpy_helper.to_array(signed[name]) if name else np.zeros((), np.int8)
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(stored.view(np.uint8) ^ 128), new_name))
        return new_name

    for node in graph.node:
        for x_zero, weights, zero in _INTEGER_OPERANDS.get(node.op_type, ()):
            names = [*node.input, *[""] * (zero + 1 - len(node.input))]
            if names[weights] in signed and names[zero] in ("", *signed) and names[x_zero] not in signed:
                for place in weights, zero:
                    names[place] = unsigned(names[place], f"{node.output[0]} unsigned {place}")
                node.input[:] = names
    content: bytes = model.SerializeToString()
    return content
