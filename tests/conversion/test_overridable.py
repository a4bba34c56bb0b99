"""Initializers that are inputs too, which a caller of ONNX Runtime may override."""

import numpy as np
import onnx
import onnxruntime
import pytest

import lissom
from formats.onnx.models import model, noise
from lissom.checking.peers import first_call

X, W, GAIN = noise(32, 128), noise(128, 128) / 8, noise(128)


@pytest.fixture
def source():
    inputs = "float[32, 128] x, float[128, 128] w, float[128] gain, int64[1] flat"
    return model("p = MatMul(x, w) s = Mul(p, gain) y = Reshape(s, flat)", inputs, w=W, gain=GAIN, flat=[-1])


def overridable(path):
    return [x.name for x in onnxruntime.InferenceSession(path).get_overridable_initializers()]


def test_they_stay_inputs_unless_they_shape_the_graph(source, tmp_path):
    lissom.write(lissom.read(source), path := tmp_path / "model.onnx", weights="float16")
    onnx.checker.check_model(path, full_check=True)
    assert overridable(path) == ["w", "gain"]
    for feeds in {}, {"gain": -GAIN}, {"w": W.T.copy()}:
        expected = X @ feeds.get("w", W) * feeds.get("gain", GAIN)
        np.testing.assert_allclose(first_call(path, {"x": X, **feeds})["y"], expected.ravel(), atol=1e-4)


def test_where_nothing_can_be_left_out_they_are_constants(source, tmp_path):
    lissom.write(graph := lissom.read(source), path := tmp_path / "model.tflite")
    for y in first_call(path, {"x": X})["y"], lissom.load(graph)(X):
        np.testing.assert_allclose(y, (X @ W * GAIN).ravel(), atol=1e-4)


def test_before_ir_version_4_they_are_constants(source):
    source.ir_version = 3
    assert list(lissom.read(source).inputs) == ["x"]


def test_pruning_fixes_only_the_weights_of_layers(source, tmp_path):
    pruned = lissom.prune(lissom.read(source), 0.9, [{"x": np.roll(X, n) + n} for n in range(8)])
    lissom.write(pruned, path := tmp_path / "model.onnx")
    assert overridable(path) == ["gain"]
