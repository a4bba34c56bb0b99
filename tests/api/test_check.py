"""`lissom check`, on models with planted faults."""

import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from formats.onnx.models import model, noise
from formats.tflite import builder as tflite
from lissom import ops
from lissom.cli import main
from lissom.compiler.pipeline import rewrites
from lissom.formats.onnx.read.importers import activations
from lissom.kernels import reduce
from lissom.passes.quantized.requantize import Linear

AGREES, DIFFERS, INCONCLUSIVE = 0, 3, 4
NETWORK = """
    ["stem"] c = Conv(x, w)
    ["rectify"] r = Relu(c)
    ["shrink"] p = MaxPool<kernel_shape=[2, 2]>(r)
    ["share"] s = Softmax<axis=1>(p)
    ["squash"] t = Tanh(s)
    ["merge"] y = Add(t, p)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def check(path):
    def run(proto, *arguments, status):
        path.write_bytes(proto if isinstance(proto, bytes) else proto.SerializeToString())
        result = CliRunner().invoke(main, ["check", str(path), *arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


@pytest.fixture
def network():
    return model(NETWORK, "float[n, 3, 6, 7] x", w=noise(4, 3, 3, 3) / 5)


@pytest.mark.parametrize("arguments", [[], ["--against", "onnxruntime"], ["--layout", "nchw-to-nhwc"]])
def test_a_sound_model(check, network, arguments):
    report = check(network, "--json", *arguments, status=AGREES)
    assert (report["verdict"], report["fault"], report["random_inputs"]) == ("agrees", None, ["x"])
    assert report["outputs"][0]["deviation"] < 1e-5


def test_a_tflite_model_against_litert(check):
    data = tflite.Model(tflite.op("TANH", tflite.fed(2, 3))).data
    assert "agrees" in check(data, "--against", "litert", status=AGREES)


def test_a_wrong_pass(check, network, monkeypatch):
    def averages(node):
        is_max = isinstance(node.op, ops.Pool) and node.op.kind == "max"
        return node.output.graph.add(replace(node.op, kind="mean"), *node.inputs) if is_max else None

    planted = ("planted", lambda graph: graph.rewrite(averages))
    for module in ("lissom.compiler.assemble", "lissom.compiler.pipeline"):
        monkeypatch.setattr(f"{module}.rewrites", lambda *args: [*rewrites(*args)[:2], planted, *rewrites(*args)[2:]])
    fault = check(network, "--json", status=DIFFERS)["fault"]
    assert fault == {"node": "MaxPool 'shrink'", "kind": "pass", "culprit": "planted"}


@pytest.mark.parametrize("against", ["numpy", "onnxruntime"])
def test_a_wrong_kernel(check, network, monkeypatch, against):
    softmax = reduce.softmax
    monkeypatch.setattr(reduce, "softmax", lambda ctx, op, *views: softmax(ctx, replace(op, log=True), *views))
    text = check(network, "--against", against, status=DIFFERS)
    assert "The first node to diverge is Softmax 'share'" in text
    assert "the kernel 'softmax'" in text


def test_a_wrong_reading_shows_only_against_a_peer(check, network, monkeypatch):
    pointwise = activations.pointwise
    monkeypatch.setattr(
        activations, "pointwise", lambda name, *operands: pointwise("abs" if name == "relu" else name, *operands)
    )
    check(network, status=AGREES)
    fault = check(network, "--against", "onnxruntime", "--json", status=DIFFERS)["fault"]
    assert (fault["node"], fault["kind"]) == ("Relu 'rectify'", "meaning")


def test_a_quantised_model_is_held_to_its_rounding_noise(check, monkeypatch, tmp_path):
    """Its ties go away from zero in the NumPy meaning, and to even in the kernel."""
    fine = tflite.fed(64, dtype="int8", scale=0.25)
    data = tflite.Model(tflite.op("QUANTIZE", fine, out=tflite.Tensor("int8", scale=0.5))).data
    assert "rounding noise" in check(data, status=AGREES)
    value = Linear.value
    monkeypatch.setenv("LISSOM_CACHE_DIR", str(tmp_path / "another cache"))
    monkeypatch.setattr(Linear, "value", lambda linear: value(linear) + 3)
    check(data, status=DIFFERS)


def test_wrong_scores_cannot_hide_behind_boxes(check, monkeypatch, tmp_path):
    body = 'b = Mul(boxes, side) ["squash"] s = Softmax<axis=2>(logits) y = Concat<axis=1>(b, s)'
    proto = model(body, "float[1, 4, 9] boxes, float[1, 3, 9] logits", side=np.float32(640))
    report = check(proto, "--json", status=AGREES)
    assert [(x["name"], x["verdict"]) for x in report["outputs"]] == [("y", "agrees"), ("y[:, 4:7]", "agrees")]
    monkeypatch.setenv("LISSOM_CACHE_DIR", str(tmp_path / "another cache"))
    softmax = ops.Softmax.evaluate
    monkeypatch.setattr(ops.Softmax, "evaluate", lambda *arguments: 0.9 * softmax(*arguments))
    report = check(proto, "--json", status=DIFFERS)
    assert [x["verdict"] for x in report["outputs"]] == ["agrees", "differs"]
    assert report["fault"]["node"] == "Softmax 'squash'"


def test_nan_fails_even_where_numpy_gives_it_too(check):
    proto = model('n = Neg(x) ["root"] r = Sqrt(n) y = Add(r, x)', "float[4] x")
    report = check(proto, "--json", status=DIFFERS)
    assert report["outputs"] == [{"name": "y", "verdict": "differs", "deviation": None, "remark": "NaN"}]
    assert (report["fault"]["node"], report["fault"]["kind"]) == ("Sqrt 'root'", "model")


def test_a_constant_output_is_inconclusive_until_real_inputs_move_it(check, tmp_path):
    proto = model("n = Neg(x) y = Relu(n)", "float[4] x", outputs="n, y")
    report = check(proto, "--json", status=INCONCLUSIVE)
    assert [output["verdict"] for output in report["outputs"]] == ["agrees", "inconclusive"]
    np.save(tmp_path / "x.npy", np.float32([-1, 2, -3, 4]))
    check(proto, "-i", f"x={tmp_path / 'x.npy'}", status=AGREES)


def test_a_model_that_must_be_specialised(check):
    proto = model("s = Add(a, b) y = ReduceSum(s, axes)", "float[n, 3] a, float[m, 3] b, int64[1] axes")
    proto.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    arguments = ["--shape", "a=4x3", "--shape", "b=1x3", "--value", "axes=[1]"]
    assert "agrees" in check(proto, *arguments, "--against", "onnxruntime", status=AGREES)


def test_a_peer_cannot_take_another_layout(check, network):
    assert "--layout" in check(network, "--against", "onnxruntime", "--layout", "nchw-to-nhwc", status=2)
