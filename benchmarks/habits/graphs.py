"""Made-up ONNX models, for habits that no model of the zoo isolates."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH, HEADS = 32, 4


class _Builder:
    def __init__(self) -> None:
        self.nodes, self._constants, self._rng = [], [], np.random.default_rng(0)

    def __call__(self, operator: str, *operands: str | np.ndarray, **attributes) -> str:
        inputs, output = [self._named(operand) for operand in operands], f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def weights(self, *shape: int) -> np.ndarray:
        return self._rng.normal(0, WIDTH**-0.5, shape).astype(np.float32)

    def model(self, shape: list[int | str]) -> onnx.ModelProto:
        """From the input "x" to the last node's result, both of this shape."""
        x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n in ("x", self.nodes[-1].output[0]))
        graph = helper.make_graph(self.nodes, "made_up", [x], [y], self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def _named(self, operand: str | np.ndarray) -> str:
        if isinstance(operand, str):
            return operand
        self._constants.append(numpy_helper.from_array(np.asarray(operand), f"c{len(self._constants)}"))
        return self._constants[-1].name


def one_operator(shape: list[int | str]) -> onnx.ModelProto:
    op = _Builder()
    op("Relu", "x")
    return op.model(shape)


def conformer(nodes: int) -> onnx.ModelProto:
    """Narrow layers of attention, convolution and feed-forward, spelled as exporters do, to at least `nodes` nodes."""
    op, x = _Builder(), "x"
    while len(op.nodes) < nodes:
        for block in _attention, _convolution, _feed_forward:
            x = op("Add", x, block(op, _layer_norm(op, x)))
    return op.model(["batch", "length", WIDTH])


def _attention(op: _Builder, x: str) -> str:
    def heads(order: list[int]) -> str:
        return op("Transpose", _reshape_last(op, _linear(op, x, WIDTH, WIDTH), HEADS, WIDTH // HEADS), perm=order)

    scores = op("Div", op("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), np.float32((WIDTH // HEADS) ** 0.5))
    mixed = op("MatMul", op("Softmax", scores, axis=-1), heads([0, 2, 1, 3]))
    return _linear(op, _reshape_last(op, op("Transpose", mixed, perm=[0, 2, 1, 3]), WIDTH), WIDTH, WIDTH)


def _convolution(op: _Builder, x: str) -> str:
    x = op("Conv", op("Transpose", x, perm=[0, 2, 1]), op.weights(WIDTH, 1, 5), group=WIDTH, pads=[2, 2])
    x = op("Conv", op("Mul", x, op("Sigmoid", x)), op.weights(WIDTH, WIDTH, 1), op.weights(WIDTH))
    return op("Transpose", x, perm=[0, 2, 1])


def _feed_forward(op: _Builder, x: str) -> str:
    x = _linear(op, x, WIDTH, 2 * WIDTH)
    gate = op("Add", op("Erf", op("Div", x, np.float32(2**0.5))), np.float32(1))
    return _linear(op, op("Mul", op("Mul", x, gate), np.float32(0.5)), 2 * WIDTH, WIDTH)


def _layer_norm(op: _Builder, x: str) -> str:
    centred = op("Sub", x, op("ReduceMean", x, axes=[-1]))
    variance = op("ReduceMean", op("Pow", centred, np.float32(2)), axes=[-1])
    normal = op("Div", centred, op("Sqrt", op("Add", variance, np.float32(1e-5))))
    return op("Add", op("Mul", normal, 1 + op.weights(WIDTH)), op.weights(WIDTH))


def _linear(op: _Builder, x: str, inputs: int, outputs: int) -> str:
    return op("Add", op("MatMul", x, op.weights(inputs, outputs)), op.weights(outputs))


def _reshape_last(op: _Builder, x: str, *sizes: int) -> str:
    """Keep the first two axes, by way of a shape chain."""
    kept = [op("Unsqueeze", op("Gather", op("Shape", x), np.int64(axis)), np.zeros(1, np.int64)) for axis in (0, 1)]
    return op("Reshape", x, op("Concat", *kept, np.array(sizes, np.int64), axis=0))
