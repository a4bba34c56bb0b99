import numpy as np
import onnx
import pytest

from ops.single_node import single_node
from ops.test_classical import ML, X, trees


def test_summary(report, affine):
    found = report("inspect", affine)
    assert found["inputs"][0] == {"name": "x", "type": "float32[batch, 3]", "dtype": "float32", "shape": ["batch", 3]}
    assert found["outputs"] == [{"name": "y", "type": "float32[batch, 2]", "dtype": "float32", "shape": ["batch", 2]}]
    assert found["operators"]["MatMul"] == 1
    assert found["weights"] == {"count": 6, "bytes": 24, "zero_share": pytest.approx(4 / 6)}


def test_trees_are_counted(cli, report):
    forest = trees("target", [[0]], abs)
    onnx.save(single_node("TreeEnsembleRegressor", X, domain=ML, n_targets=1, **forest)[0], "trees.onnx")
    assert report("inspect", "trees.onnx")["trees"] == {"count": 6, "nodes": 30, "depth": 2}
    assert "Depth" in cli("inspect", "trees.onnx").stdout


def test_shapes_and_values_narrow_the_inputs(report, affine):
    found = report("inspect", affine, "--shape", "x=7x3", "--value", "gain=2")
    assert [(x["name"], x["shape"]) for x in found["inputs"] + found["outputs"]] == [("x", [7, 3]), ("y", [7, 2])]


def test_layout(report, convolution):
    found = report("inspect", convolution, "--layout", "nchw-to-nhwc")
    assert [x["shape"] for x in found["inputs"] + found["outputs"]] == [[1, 9, 7, 3], [1, 5, 4, 4]]


def test_graph_and_plan(report, convolution):
    found = report("inspect", convolution, "--graph", "--plan")
    (line,) = (line for line in found["graph"] if "= Conv(" in line)
    assert "stride" in line
    assert "pad" in line.lower()
    assert any("conv" in step["kernel"] and step["native"] for step in found["plan"])


def test_sizes_have_their_declared_names(report, save_model):
    model = save_model('(float["Dim.0", 3] a, float["Dim.0", 3] b) => (float[?, 3] y) { y = Add(b, a) }')
    found = report("inspect", model, "--plan")
    assert [x["shape"] for x in found["inputs"] + found["outputs"]] == [["Dim.0", 3]] * 3
    assert "Dim.0" in found["plan"][0]["detail"]


@pytest.mark.parametrize("flag", ["--dense", "--exact"])
def test_zeros_are_skipped_unless_a_flag_forbids_it(report, save_model, flag):
    rng = np.random.default_rng(0)
    w = rng.standard_normal((256, 256), np.float32) * (rng.random((256, 256)) < 0.05)
    model = save_model("(float[64, 256] x) => (float[64, 256] y) { y = MatMul(x, w) }", w=w)
    assert "sparse" in str(report("inspect", model, "--plan")["plan"])
    assert "sparse" not in str(report("inspect", model, "--plan", flag)["plan"])
    assert report("check", model, flag)["verdict"] == "agrees"


def test_an_input_that_shapes_the_graph_is_asked_for(cli, report, save_model):
    model = save_model("(float[2, 3] x, int64[1] axes) => (float[?] y) { y = ReduceSum<keepdims = 0>(x, axes) }")
    assert "--value" in cli("inspect", model, status=1).stderr
    assert report("inspect", model, "--value", "axes=1", "--plan")["outputs"][0]["shape"] == [2]


def test_the_plan_shows_the_steps_inside_a_loop(report, save_model):
    body = "b (int64 i, bool go) => (bool more, float[2] r) { more = Identity(go) r = RandomNormal<shape = [2]>() }"
    model = save_model(f'(int64 turns) => (float[?, 2] y) {{ y = Loop<body = {body}>(turns, "") }}')
    steps = report("inspect", model, "--plan")["plan"]
    assert {step["depth"] for step in steps if "RandomNormal" in step["nodes"][0]} == {1}
    assert [step["depth"] for step in steps if step["kernel"] in ("enter loop", "repeat")] == [0, 1]


def test_a_branch_on_a_shape_follows_likely_sizes(report, save_model):
    arms = "then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (b) { b = ReduceSum<keepdims = 0>(x) }"
    model = save_model(f"(float[n] x) => (float[n] y) {{ n = Size(x) c = Cast<to = 9>(n) y = If<{arms}>(c) }}")
    found = report("inspect", model, "--plan")
    assert (found["branches_as_for"], found["operators"]) == ({"x": [128]}, {"Neg": 1})
