"""Without VNNI, ONNX Runtime's uint8 x int8 kernels saturate. No written file may reach them with wide weights."""

import numpy as np
import onnx
import onnxruntime
import pytest

import lissom
from formats.onnx.models import model, onnx_runtime

WEIGHTS = np.random.default_rng(0).integers(100, 128, (16, 16), np.int8)
# Where each of the engine's integer products takes its weights.
PRODUCTS = {"MatMulInteger": 1, "ConvInteger": 1, "MatMulIntegerToFloat": 1, "DynamicQuantizeMatMul": 1}
PRODUCTS |= {"QLinearMatMul": 3, "QLinearConv": 3, "QGemm": 3}
QUANTIZED = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)"


def weights_as_run(path, tmp_path):
    """The types of the weights in the integer products that the engine's optimiser makes of a file."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(path, options)
    graph = onnx.load(options.optimized_model_filepath).graph
    types = {x.name: x.type.tensor_type.elem_type for x in graph.input} | {
        x.name: x.data_type for x in graph.initializer
    }
    names = [node.input[PRODUCTS[node.op_type]] for node in graph.node if node.op_type in PRODUCTS]
    return [types.get(name, onnx.TensorProto.UINT8) for name in names]


@pytest.mark.parametrize(
    ("dtype", "zero", "body"),
    [
        ("uint8", "uint8", "y = MatMulInteger(x, w)"),
        ("uint8", "uint8", "y = ConvInteger(x, k)"),
        ("uint8", "uint8", "y = QLinearMatMul(x, s, z, w, s, wz, coarse, z)"),
        ("uint8", "uint8", "y = QLinearConv(x, s, z, k, scales, zeros, coarse, z)"),
        ("int8", "int8", "y = QLinearConv(x, s, z, k, scales, zeros, coarse, z)"),
        ("float", "int8", f"{QUANTIZED} v = DequantizeLinear(w, s, wz) y = MatMul(d, v)"),
        (
            "float",
            "uint8",
            "q, t, u = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, u) f = Cast<to = 1>(p) y = Mul(f, t)",
        ),
    ],
)
def test_wide_weights_stay_integers_that_cannot_saturate(tmp_path, dtype, zero, body):
    grids = {"s": 1.0, "coarse": 3000.0, "z": np.zeros((), zero), "wz": np.int8(0)}
    grids |= {"scales": np.ones(16, np.float32), "zeros": np.zeros(16, np.int8)}
    source = model(body, f"{dtype}[1, 16, 2, 16] x", w=WEIGHTS, k=WEIGHTS.reshape(16, 16, 1, 1), **grids)
    lissom.write(lissom.read(source), path := tmp_path / "model.onnx")
    assert weights_as_run(path, tmp_path) == [onnx.TensorProto.UINT8]
    # These are small enough for the source not to saturate.
    x = np.random.default_rng(0).integers(0, 128, (1, 16, 2, 16)).astype(dtype.replace("float", "f4"))
    x.flat[:2] = 255 if "Dynamic" in body else 0, 0
    (actual,) = onnxruntime.InferenceSession(path).run(None, {"x": x})
    np.testing.assert_allclose(actual, onnx_runtime(source, x=x)[0], 0, 1, strict=True)


@pytest.mark.parametrize(("weights", "stored"), [(WEIGHTS, "uint8"), (WEIGHTS // 2, "int8")])
def test_only_wide_weights_change_their_type(tmp_path, weights, stored):
    lissom.write(lissom.read(model("y = MatMulInteger(x, w)", "uint8[1, 16] x", w=weights)), tmp_path / "model.onnx")
    arrays = map(onnx.numpy_helper.to_array, onnx.load(tmp_path / "model.onnx").graph.initializer)
    assert [array.dtype for array in arrays if array.ndim == 2] == [stored]


def test_weights_that_are_an_input_are_made_unsigned_too(tmp_path):
    source = model("y = MatMulInteger(x, w)", "uint8[1, 16] x, int8[16, 16] w")
    lissom.write(lissom.read(source), path := tmp_path / "model.onnx")
    assert weights_as_run(path, tmp_path) == [onnx.TensorProto.UINT8]
    x = np.full((1, 16), 255, np.uint8)
    np.testing.assert_array_equal(onnx_runtime(onnx.load(path), x=x, w=WEIGHTS)[0], x.astype(int) @ WEIGHTS)
