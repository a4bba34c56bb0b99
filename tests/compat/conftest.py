import onnx
import pytest

from formats.onnx.models import model, noise


@pytest.fixture
def classifier(tmp_path):
    """The path of an ONNX file with three outputs and some metadata."""
    outputs = "float[batch, 2] y, int64[batch] best, seq(float[batch, 2]) pair"
    body = "y = MatMul(x, w) best = ArgMax<axis=1, keepdims=0>(y) pair = SequenceConstruct(y, y)"
    proto = model(body, "float[batch, 3] x", outputs=outputs, w=noise(3, 2))
    proto.producer_name, proto.doc_string, proto.domain = "a test", "Picks a class.", "org.example"
    onnx.helper.set_model_props(proto, {"labels": "cat\ndog", "onnx.domain": "a key like any other"})
    onnx.save(proto, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"
