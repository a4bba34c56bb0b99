"""The drop-in module, held to what ONNX Runtime itself answers."""

import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest

import lissom
from formats.onnx.models import model, noise, onnxruntime
from lissom.compat import onnxruntime as ort


@pytest.fixture
def path(tmp_path):
    outputs = "float[batch, 2] y, int64[batch] best, seq(float[batch, 2]) pair"
    body = "y = MatMul(x, w) best = ArgMax<axis=1, keepdims=0>(y) pair = SequenceConstruct(y, y)"
    proto = model(body, "float[batch, 3] x", outputs=outputs, w=noise(3, 2))
    proto.producer_name, proto.doc_string, proto.domain = "a test", "Picks a class.", "org.example"
    onnx.helper.set_model_props(proto, {"labels": "cat\ndog"})
    onnx.save(proto, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def description(session):
    meta = session.get_modelmeta()
    header = [getattr(meta, name) for name in ("producer_name", "graph_name", "description", "domain", "version")]
    ends = [(x.name, x.type, x.shape) for x in (*session.get_inputs(), *session.get_outputs())]
    return ends, header, meta.custom_metadata_map, session.get_providers()


def test_a_session_describes_itself_alike_on_a_cold_and_a_warm_load(path):
    expected = description(onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]))
    assert description(ort.InferenceSession(path)) == description(ort.InferenceSession(path.read_bytes())) == expected


def test_outputs_come_in_the_order_asked_and_belong_to_the_caller(path):
    ours, theirs, feeds = ort.InferenceSession(str(path)), onnxruntime.InferenceSession(path), {"x": [[1, 2, 3]]}
    first = ours.run(["best", "y"], feeds)
    ours.run([], {"x": noise(1, 3)})
    for result, answer in zip(first, theirs.run(["best", "y"], feeds), strict=True):
        np.testing.assert_allclose(result, answer, 1e-6, strict=True)
        assert result.flags.writeable
    assert len(pickle.loads(pickle.dumps(ours)).run(None, feeds)) == 3
    with pytest.raises(lissom.InputError, match="no output 'z'"):
        ours.run(["z"], feeds)


def test_a_gpu_is_warned_about_and_the_cpu_serves(path):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(path, providers=[("CUDAExecutionProvider", {}), "CPUExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]


def test_options_and_enums_have_the_real_values():
    for name in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        assert {x.name: x.value for x in getattr(ort, name)} == {
            key: int(member) for key, member in getattr(onnxruntime, name).__members__.items()
        }
    for name, value in vars(ort.SessionOptions()).items():
        if not name.startswith("_"):
            real = getattr(onnxruntime.SessionOptions(), name)
            assert value == (real if isinstance(real, str) else int(real)), name


def test_install_serves_libraries_that_import_onnxruntime(path):
    script = f"""
import importlib.util, lissom.compat.onnxruntime
lissom.compat.onnxruntime.install()
from onnxruntime import InferenceSession
assert importlib.util.find_spec("onnxruntime") and InferenceSession.__module__.startswith("lissom")
print(InferenceSession({str(path)!r}).run(["y"], {{"x": [[0, 0, 0]]}})[0].tolist())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[[0.0, 0.0]]\n"
