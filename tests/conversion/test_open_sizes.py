"""A written file does what its source does in ONNX Runtime, at every size that the source takes."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest

import lissom
from formats.onnx.models import model, noise
from lissom.cli.peers import first_call

BOTH = pytest.mark.parametrize("suffix", ["onnx", "tflite"])
CONSTANTS = {"zero": [0], "one": [1], "back": [-1], "three": [3], "vast": [10**8], "twice": [2, 1]}


def assert_alike(source, path, trials):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(source.SerializeToString(), options)
    for shapes in trials:
        feeds = {
            x.name: noise(*shape) + n for n, (x, shape) in enumerate(zip(source.graph.input, shapes, strict=False))
        }
        expected = session.run(None, feeds)[0]
        np.testing.assert_allclose(first_call(path, feeds)["y"], expected, 1e-5, 1e-5, strict=True, err_msg=str(shapes))


@BOTH
@pytest.mark.parametrize(
    "body",
    [
        "s = Add(x, z) n = Shape<end = 1>(s) f = Cast<to = 1>(n) t = ReduceSum(s, zero) y = Div(t, f)",
        "s = Mul(x, z) y = Flatten<axis = 0>(s)",
        "s = Max(x, z) y = Slice(s, back, vast)",
        "s = Sub(x, z) t = Tile(s, twice) y = Concat<axis = 0>(t, x)",
        "n = Shape(z) y = Expand(x, n)",
        "c = Less(x, z) s = Where(c, x, z) n = Shape(s) e = ConstantOfShape(n) y = Concat<axis = 1>(s, e)",
        "a = Unsqueeze(x, one) b = Unsqueeze(z, back) p = MatMul(a, b) y = Flatten<axis = 0>(p)",
        "s = Add(x, z) n = Shape<end = 1>(x) y = Slice(s, zero, n)",
        """t = ReduceSum<keepdims = 0>(x) c = Less(t, t) y = If(c)<
            then_branch = a () => (u) { u = Flatten<axis = 0>(x) },
            else_branch = b () => (v) { s = Add(x, z) v = Flatten<axis = 0>(s) }>""",
    ],
)
def test_either_size_may_stretch(tmp_path, body, suffix):
    source = model(body, "float[a, 4] x, float[b, 4] z", **CONSTANTS)
    lissom.write(lissom.read(source), path := tmp_path / f"model.{suffix}")
    assert_alike(source, path, [((a, 4), (b, 4)) for a, b in [(3, 3), (1, 5), (5, 1), (1, 1)]])


@BOTH
def test_an_open_size_may_stretch_to_a_fixed_one(tmp_path, suffix):
    source = model("s = Add(x, w) n = Shape(x) f = Cast<to = 1>(n) y = Mul(s, f)", "float[a] x", w=noise(3))
    lissom.write(lissom.read(source), path := tmp_path / f"model.{suffix}")
    assert_alike(source, path, [[(1,)], [(3,)]])


@BOTH
@pytest.mark.parametrize(
    "bounds",
    [
        "zero, below",
        "below, vast",
        "above, n",
        "minus, vast",
        "zero, minus",
        "below, above",
        "above, minus, zero, back",
    ],
)
def test_a_slice_bound_may_have_either_sign(tmp_path, bounds, suffix):
    sizes = "n = Shape(x) m = Shape(z) below = Sub(three, m) above = Sub(m, three) minus = Neg(m)"
    source = model(f"{sizes} y = Slice(x, {bounds})", "float[a] x, float[b] z", **CONSTANTS)
    lissom.write(lissom.read(source), path := tmp_path / f"model.{suffix}")
    assert_alike(source, path, [((a,), (b,)) for a, b in itertools.product([0, 1, 4], [0, 1, 2, 3, 4, 9])])


@BOTH
def test_a_reshape_takes_an_empty_batch(tmp_path, suffix):
    source = model("y = Flatten(x)", "float[a, 2, b] x")
    lissom.write(lissom.read(source), path := tmp_path / f"model.{suffix}")
    assert_alike(source, path, [[(0, 2, 3)], [(3, 2, 0)], [(3, 2, 5)]])


@pytest.mark.parametrize(("after", "expected"), [("Identity(p)", ["Pad"]), ("Conv(p, w)", ["Pad", "Conv"])])
def test_a_reflection_stays_a_pad(tmp_path, after, expected):
    body = f'p = Pad<mode = "reflect">(x, pads) y = {after}'
    source = model(body, "float[1, 1, t] x", pads=[0, 0, 2, 0, 0, 2], w=noise(1, 1, 5))
    lissom.write(lissom.read(source), path := tmp_path / "model.onnx")
    assert [node.op_type for node in onnx.load(path).graph.node] == expected
    assert_alike(source, path, [[(1, 1, 3)], [(1, 1, 9)]])


def test_a_graph_that_was_read_runs_at_sizes_that_stretch():
    source = model("s = Add(x, z) y = Flatten<axis = 0>(s)", "float[a, 4] x, float[b, 4] z")
    loaded = lissom.load(lissom.read(source))
    for a, b in (3, 3), (1, 5), (5, 1):
        x, z = noise(a, 4), noise(b, 4)
        np.testing.assert_array_equal(loaded(x, z), (x + z).reshape(1, -1), strict=True)
