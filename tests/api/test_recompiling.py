"""Calls that the first program of a model cannot serve."""

import numpy as np
import pytest

import lissom
from formats.onnx.models import assert_same, model, noise, onnx_runtime
from lissom.model import programs

SQUEEZE = """s = Shape(x) n = Gather(s, first) c = Equal(n, one)
    y = If<then_branch = yes () => (a) { a = Squeeze(x, first) }, else_branch = no () => (b) { b = Neg(x) }>(c)"""


def assert_runs(loaded, proto, **feeds):
    assert_same(list(loaded.run(feeds).values()), onnx_runtime(proto, **feeds))


def test_a_branch_on_a_shape_compiles_once_for_each_outcome():
    proto = model(SQUEEZE, "float[n, m] x", first=[0], one=[1])
    loaded = lissom.load(proto)
    for shape in [(2, 3), (1, 3), (3, 4), (1, 5), (4, 2), (5, 6), (1, 7)]:
        assert_runs(loaded, proto, x=noise(*shape))
    assert len(programs(loaded)) == 3


@pytest.mark.parametrize(
    "test",
    ["c = Greater(n, k)", "c = LessOrEqual(n, k)", "e = Equal(n, k) c = Not(e)", "d = Sub(n, k) c = Cast<to=9>(d)"],
)
@pytest.mark.parametrize(("arm", "count"), [("Abs(x)", 1), ("Unsqueeze(x, first)", 3)])
def test_both_outcomes_of_a_comparison(test, arm, count):
    arms = f"then_branch = yes () => (a) {{ a = {arm} }}, else_branch = no () => (b) {{ b = Neg(x) }}"
    proto = model(f"n = Shape(x) {test} y = If<{arms}>(c)", "float[n] x", k=[4], first=[0])
    loaded = lissom.load(proto)
    for length in (2, 3, 4, 5, 6, 7):
        assert_runs(loaded, proto, x=noise(length))
    assert len(programs(loaded)) == count


def test_a_rank_inside_a_loop_may_depend_on_a_shape():
    step = f"b (int64 i, bool go) => (more, y) {{ more = Identity(go) {SQUEEZE} }}"
    proto = model(f'z = Loop<body = {step}>(turns, "")', "float[n, 3] x", outputs="z", first=[0], one=[1], turns=2)
    loaded = lissom.load(proto)
    for rows in (1, 2):
        assert_runs(loaded, proto, x=noise(rows, 3))


@pytest.mark.parametrize("other", ["float[3] w", "float[m] w"])
def test_a_size_from_data_broadcasts(other):
    proto = model("c = Greater(x, zero) kept = Compress(x, c) y = Add(kept, w)", f"float[n] x, {other}", zero=0.0)
    loaded = lissom.load(proto)
    for x in ([1, 2, 3], [-1, 2, -3], [1, -2, 3, 4], [5, -1]):
        assert_runs(loaded, proto, x=np.float32(x), w=noise(3))
    with pytest.raises(lissom.InputError, match="Add 'y': sizes 2 and 3 do not broadcast"):
        loaded(np.float32([1, 2]), noise(3))


@pytest.mark.parametrize("shape", ["shape = Constant<value_ints=[2, 3]>()", "shape = Shape(w)"])
def test_a_size_from_data_expands(shape):
    body = f"c = Greater(x, zero) kept = Compress(x, c) {shape} y = Expand(kept, shape)"
    proto = model(body, "float[n] x, float[a, b] w", zero=0.0)
    loaded = lissom.load(proto)
    for x in ([1, 2, 3], [-1, 2, -3], [1, -2, 3, 4], [5, -1]):
        assert_runs(loaded, proto, x=np.float32(x), w=noise(2, 3))
    with pytest.raises(lissom.InputError, match="Expand 'y': sizes 2 and 3 do not broadcast"):
        loaded(np.float32([1, 2]), noise(2, 3))


def test_feeds_override_an_initializer_that_is_an_input():
    proto = model("h = Add(x, b) y = Mul(h, k)", "float[2] x, float[2] b", b=[1.0, 2.0], k=[2.0])
    loaded, x = lissom.load(proto), noise(2)
    assert [info.name for info in loaded.inputs] == ["x"]
    for feeds in ({"b": x}, {}, {"b": 3 * x}):
        assert_runs(loaded, proto, x=x, **feeds)
    with pytest.raises(lissom.InputError, match="no input 'k'"):
        loaded.run({"x": x, "k": noise(1)})
    with pytest.raises(lissom.InputError, match="'b' must have shape"):
        loaded.run({"x": x, "b": noise(3)})


@pytest.mark.parametrize(
    "use",
    [
        "y = Slice(w, k, far)",
        "y = Slice(w, first, k)",
        "s = Concat<axis=0>(k, four) y = Reshape(square, s)",
    ],
)
def test_nothing_is_assumed_about_a_size_from_data(use):
    body = f"c = Greater(x, zero) kept = Compress(x, c) n = Shape(kept) k = Sub(n, one) {use}"
    constants = {"zero": 0.0, "first": [0], "one": [1], "four": [4], "far": [10**8], "square": noise(1, 4)}
    proto = model(body, "float[3] x, float[m] w", **constants)
    loaded = lissom.load(proto)
    for x in ([1, 2, -3], [-1, -2, -3], [1, -2, -3]):
        assert_runs(loaded, proto, x=np.float32(x), w=noise(5))
    assert len(programs(loaded)) == 1
