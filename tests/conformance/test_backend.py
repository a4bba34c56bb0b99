import numpy as np
import pytest
from onnx import helper

from formats.onnx.models import model
from lissom import InputError, UnsupportedError
from lissom.compat import onnx_backend

X = np.float32([-1, 2])


def test_inputs_and_outputs_go_by_name_or_position():
    prepared = onnx_backend.prepare(model("y = Relu(x) z = Neg(x)", "float[2] x", outputs="y, z"))
    for inputs in (X, [X], {"x": X}):
        outputs = prepared.run(inputs)
        assert (outputs[0].tolist(), outputs["z"].tolist()) == ([0, 2], [1, -2])
    with pytest.raises(InputError, match="expected 1 inputs"):
        prepared.run([X, X])


def test_a_lone_node():
    node = helper.make_node("Clip", ["x", "", "top"], ["y"])
    assert onnx_backend.run_node(node, [X, np.float32(1)])["y"].tolist() == [-1, 1]


def test_only_the_cpu():
    assert onnx_backend.supports_device("CPU")
    with pytest.raises(UnsupportedError, match="CUDA"):
        onnx_backend.prepare(model("y = Relu(x)", "float[2] x"), "CUDA")
