"""Small networks, wide enough for zeros to pay, and inputs with the correlations that real ones have."""

import numpy as np
import onnx

import lissom
from formats.tflite import builder as tflite
from formats.tflite.test_control import handle, initialiser
from lissom.builder.graph import unwrap
from lissom.calibration.layers import find_layers

WIDTH, TOKENS = 96, 64


def weights(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32) / np.float32(np.prod(shape) / shape[0]) ** 0.5


def correlated(*shape, seed=0):
    """A few factors, an offset and a little noise, along the last axis."""
    random, mixing = np.random.default_rng(seed), weights(16, shape[-1], seed=99) * shape[-1] ** 0.5 / 4
    factors = random.standard_normal((*shape[:-1], 16), np.float32)
    return factors @ mixing + mixing[0] + 0.05 * random.standard_normal(shape, np.float32)


def model(text, **arrays):
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> model {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    return proto


def feed_forward(dtype="float32"):
    """A residual block, and a head that is too narrow to gain."""
    kind = {"float32": "float", "float16": "float16", "float64": "double"}[dtype]
    arrays = {
        "up": weights(WIDTH, 2 * WIDTH),
        "bias": weights(1, 2 * WIDTH, seed=1)[0],
        "down": weights(2 * WIDTH, WIDTH, seed=2),
        "squeeze": weights(WIDTH, 4, seed=3),
        "head": weights(4, 4, seed=4),
    }
    return model(
        f"""({kind}[batch, {TOKENS}, {WIDTH}] x) => ({kind}[] y, {kind}[] z) {{
            a = MatMul(x, up)
            b = Add(a, bias)
            c = Relu(b)
            d = MatMul(c, down)
            y = Add(d, x)
            e = MatMul(y, squeeze)
            f = Tanh(e)
            z = MatMul(f, head)
        }}""",
        **{name: array.astype(dtype) for name, array in arrays.items()},
    )


def stateful():
    """A TFLite file whose only layer reads nothing but the last call's input."""
    start = initialiser(last=tflite.constant(np.zeros((TOKENS, WIDTH), "float32")))
    x, last = tflite.fed(TOKENS, WIDTH, name="x"), tflite.op("READ_VARIABLE", handle("last"), out="float32")
    y = tflite.op("FULLY_CONNECTED", last, tflite.constant(weights(WIDTH, WIDTH)), out=tflite.Tensor(name="y"))
    keep = tflite.op("ASSIGN_VARIABLE", handle("last"), x, out=[])
    return tflite.Model(y, effects=[start, keep]).data


def tokens(count, seed=0):
    return {"x": correlated(count, TOKENS, WIDTH, seed=seed)}


def matrices(graph):
    return [layer.matrix for layer in find_layers(unwrap(graph).copy())]


def zeros(graph):
    return [round(float(np.mean(matrix == 0)), 2) for matrix in matrices(graph)]


def error(pruned, dense, feeds, output="y"):
    ours, theirs = (lissom.load(graph).run(feeds)[output].astype(float) for graph in (pruned, dense))
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
