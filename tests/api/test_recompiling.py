"""Calls that the first program of a model cannot serve."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lissom
from formats.onnx.models import assert_same, model, noise, onnx_runtime, operators
from lissom import formats
from lissom.loading.loader import Loader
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


def test_a_squeeze_of_a_count_compiles_once_for_each_rank():
    proto = model("c = Greater(x, zero) n = NonZero(c) i = Squeeze(n) y = Gather(x, i)", "float[4] x", zero=0.0)
    loaded = lissom.load(proto)
    for x in ([1, 2, -3, 4], [1, -2, -3, -4], [-1, -2, -3, -4], [-1, 2, -3, -4], [1, 2, 3, 4]):
        assert_runs(loaded, proto, x=np.float32(x))
    assert len(programs(loaded)) == 2


def test_a_squeeze_of_open_sizes_compiles_once_for_each_pattern():
    proto = model("y = Squeeze(x)", "float[n, m] x")
    loaded = lissom.load(proto)
    for shape in [(2, 3), (4, 5), (1, 3), (6, 2), (1, 7), (3, 9)]:
        assert_runs(loaded, proto, x=noise(*shape))
    assert len(programs(loaded)) == 3


@pytest.mark.parametrize("read", [lambda proto: proto, lissom.read], ids=["loaded", "read"])
def test_a_computed_target_may_be_minus_one_or_zero(read):
    body = "s = Shape(z) k = Sub(s, two) t = Concat<axis=0>(k, two) y = Reshape(x, t)"
    proto = model(body, "float[n, 2] x, float[m] z", two=[2])
    loaded = lissom.load(read(proto))
    for length in (5, 1, 2):
        assert_runs(loaded, proto, x=noise(3, 2), z=noise(length))


def test_divisions_of_sizes_of_either_sign():
    body = """a = Shape<end=1>(x) b = Shape<start=1>(x) p = Sub(a, five) d = Add(b, b) q = Sub(d, five)
        quotient = Div(p, q) floored = Mod(p, q) truncated = Mod<fmod=1>(p, q) half = Div(p, two) sign = Sign(p)
        y = Concat<axis=0>(quotient, floored, truncated, half, sign)"""
    proto = model(body, "float[n, m] x", five=[5], two=[2])
    assert operators(formats.read(proto, formats.Request())) == ["Sizes"]
    loaded = lissom.load(proto)
    for shape in [(0, 1), (1, 4), (12, 1), (12, 4), (5, 2)]:
        assert_runs(loaded, proto, x=noise(*shape))
    assert len(programs(loaded)) == 1


def test_a_strided_size_as_pytorch_writes_it_is_the_convolutions():
    body = """w = Shape<start=2>(x) p = Sub(w, one) q = Div(p, two) r = Add(q, one)
        c = Conv<strides=[2], pads=[1, 1]>(x, k) y = Reshape(c, r)"""
    proto = model(body, "float[1, 1, w] x", k=noise(1, 1, 3), one=[1], two=[2])
    loaded = lissom.load(proto)
    assert loaded.outputs[0].shape == lissom.load(proto, outputs=["c"]).outputs[0].shape[2:]
    for width in (1, 10, 11):
        assert_runs(loaded, proto, x=noise(1, 1, width))
    assert len(programs(loaded)) == 1


def test_only_those_who_need_a_program_wait_for_it(monkeypatch):
    proto = model("y = ReduceSum(x, axes)", "float[2, 3] x, int64[1] axes")
    loaded, x = lissom.load(proto, threads=1), noise(2, 3)
    loaded(x, [0])
    compiled, may_finish, compile_, lock = [], threading.Event(), Loader.compile, loaded._programs._compiling
    begun, arrived = threading.Event(), threading.Semaphore(0)

    def compile_slowly(loader, request):
        compiled.append(request)
        begun.set()
        may_finish.wait()
        return compile_(loader, request)

    class Watched:
        def __enter__(self):
            arrived.release()
            lock.acquire()

        def __exit__(self, *_):
            lock.release()

    monkeypatch.setattr(Loader, "compile", compile_slowly)
    monkeypatch.setattr(loaded._programs, "_compiling", Watched())
    with ThreadPoolExecutor(3) as pool:
        try:
            waiting = [pool.submit(loaded, x, [1]) for _ in range(2)]
            # The timeouts only keep a failure from hanging.
            assert begun.wait(60) and all(arrived.acquire(timeout=60) for _ in waiting)
            assert_same(pool.submit(loaded, x, [0]).result(60), x.sum(0, keepdims=True))
        finally:
            may_finish.set()
        for call in waiting:
            assert_same(call.result(), x.sum(1, keepdims=True))
    assert len(compiled) == 1


def test_a_program_outlives_the_pins_that_another_branch_needs():
    arms = (
        "then_branch = yes () => (a) { a = ReduceSum<keepdims=0>(x, axes) }, else_branch = no () => (b) { b = Neg(x) }"
    )
    proto = model(f"y = If<{arms}>(c)", "float[2, 3] x, bool c, int64[1] axes")
    loaded = lissom.load(proto)
    for c, axis in (False, 0), (True, 0), (False, 0), (False, 1):
        assert_runs(loaded, proto, x=noise(2, 3), c=np.array(c), axes=np.array([axis]))
    assert len(programs(loaded)) == 2
