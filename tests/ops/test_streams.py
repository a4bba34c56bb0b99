"""A seeded random node has one stream, whichever of the model's programs runs it."""

import numpy as np
import onnx
import pytest

import lissom
from formats.onnx.models import model, noise

DRAW = "RandomUniformLike<seed=7.0>"
LOOP = f"""turns = Loop<body = b (int64 i, bool go) => (on, r) {{ on = Identity(go) r = {DRAW}(x) }}>(one, "")
    drawn = Squeeze(turns, first)"""


@pytest.mark.parametrize("body", [f"drawn = {DRAW}(x)", LOOP], ids=["plain", "in a loop"])
def test_noise_goes_on_in_each_specialisation(body, tmp_path):
    proto = model(
        f"{body} y = ReduceSum(x, axes)", "float[2, 3] x, int64[1] axes", outputs="drawn, y", one=1, first=[0]
    )
    onnx.save(proto, path := tmp_path / "noise.onnx")
    for cache in True, "require":
        loaded = lissom.load(path, threads=1, cache=cache)
        drawn = [loaded(noise(2, 3), [axis])[0] for axis in (0, 1, 0)]
        np.testing.assert_array_equal(drawn, np.random.RandomState(7).random((3, 2, 3)).astype(np.float32))


def test_noise_goes_on_when_a_size_stretches():
    loaded = lissom.load(model(f"drawn = {DRAW}(x) y = Add(x, z)", "float[n] x, float[m] z", outputs="drawn, y"))
    drawn = [loaded(noise(3), noise(length))[0] for length in (3, 1, 3, 1)]
    np.testing.assert_array_equal(drawn, np.random.RandomState(7).random((4, 3)).astype(np.float32))


def test_nodes_with_one_seed_have_a_stream_each():
    function = f'<domain: "local", opset_import: ["": 21]> F (v) => (a, b) {{ a = {DRAW}(v) b = {DRAW}(v) }}'
    proto = model("p, q = local.F(x) r, s = local.F(x)", "float[3] x", outputs="p, q, r, s", functions=function)
    np.testing.assert_array_equal(lissom.load(proto)(noise(3)), [np.random.RandomState(7).random(3).astype("f4")] * 4)


@pytest.mark.parametrize("seed", ["", "<seed=7.0>"])
def test_each_turn_of_a_loop_draws_anew(seed):
    body = f"b (int64 i, bool go) => (on, r) {{ on = Identity(go) r = RandomNormalLike{seed}(x) }}"
    drawn = lissom.load(model(f'y = Loop<body = {body}>(turns, "")', "double[3] x", turns=5))(np.zeros(3))
    assert len(np.unique(drawn)) == 15
