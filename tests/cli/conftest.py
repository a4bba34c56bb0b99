import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from lissom.cli import bench, main
from lissom.cli.profile import limits


@pytest.fixture(autouse=True)
def _quick_and_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(bench, "TURN_SECONDS", 0)
    monkeypatch.setattr(bench, "ROUNDS", 2)
    monkeypatch.setattr(limits, "TURNS", 100)
    monkeypatch.setattr(limits, "STREAMED_BYTES", 1 << 20)


@pytest.fixture
def cli():
    """Run a command, which must end with `status`, and not through an exception."""

    def invoke(*arguments, status=0):
        # Without color, click would strip the escape sequences that a terminal gets.
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, color=True)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def report(cli):
    """Run a command with --json, and parse its output strictly."""
    return lambda *arguments: json.loads(cli(*arguments, "--json").stdout, parse_constant=pytest.fail)


@pytest.fixture
def save_model():
    """Write a model given in ONNX's text form, with weights as keyword arguments."""

    def save(text, **weights):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20, "acme" : 1]> model {text}')
        model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
        onnx.save(model, "model.onnx")
        return Path("model.onnx")

    return save


@pytest.fixture
def affine(save_model):
    """y = relu(x @ w) * gain, where w keeps the first two columns of x and negates the second."""
    return save_model(
        """(float[batch, 3] x, float gain) => (float[batch, 2] y) {
            product = MatMul(x, w)
            positive = Relu(product)
            y = Mul(positive, gain)
        }""",
        w=np.float32([[1, 0], [0, -1], [0, 0]]),
    )


@pytest.fixture
def convolution(save_model):
    return save_model(
        "(float[1, 3, 9, 7] x) => (float[1, 4, 5, 4] y) { y = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w) }",
        w=np.random.default_rng(0).standard_normal((4, 3, 3, 3), np.float32),
    )
