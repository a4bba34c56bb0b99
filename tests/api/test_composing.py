"""Graphs called inside graphs, and the operators that turn a network's outputs into answers."""

import numpy as np
import pytest
from PIL import Image

import lissom
from formats.onnx.models import assert_same, model, noise, onnx_runtime
from formats.tflite.test_control import delay_line
from lissom import Graph, InputError, ModelError


def pair():
    """The sum and the product of two vectors of one open length."""
    g = Graph()
    a, b = g.input("a", ["n"]), g.input("b", ["n"])
    g.output("sum", a + b)
    g.output("product", a * b)
    return g


def test_a_graph_called_twice_keeps_its_conditions():
    inner, g = pair(), Graph()
    x, y = g.input("x", ["rows"]), g.input("y", ["others"])
    total, product = inner(x, b=y)
    g.output(inner(total[:2], [1, 2])[1])
    g.output(product)
    loaded, a, b = lissom.load(g), noise(5), noise(6)
    assert_same(list(loaded(a, b[:5])), [(a + b[:5])[:2] * np.float32([1, 2]), a * b[:5]])
    with pytest.raises(InputError, match=r"input 'b'.* has length 6, but 'n' is 5"):
        loaded(a, b)


def test_loops_branches_and_counts_are_each_call_s_own(tmp_path):
    body = "b (int64 i, bool go, float[k] h) => (on, g) { on = Identity(go)  g = Concat<axis = 0>(h, x) }"
    arms = "then_branch = t () => (p) { p = Neg(grown) }, else_branch = e () => (q) { q = Identity(x) }"
    proto = model(
        f"""grown = Loop<body = {body}>(two, "", x)  top = ReduceMax<keepdims = 0>(x)  high = Greater(top, one)
        chosen = If<{arms}>(high)  keep = Greater(chosen, zero)  y = Compress(chosen, keep)""",
        "float[n] x",
        two=2,
        one=1.0,
        zero=0.0,
    )
    inner, g = lissom.read(proto), Graph()
    g.output(inner(inner(g.input("x", [None])) - 0.5))
    lissom.write(g, path := tmp_path / "twice.onnx")
    loaded = lissom.load(g)
    for x in np.float32([-3, 2, -0.25]), np.float32([0.75, 0.25]):
        expected = onnx_runtime(proto, x=onnx_runtime(proto, x=x)[0] - 0.5)[0]
        assert_same(loaded(x), expected)
    assert list(lissom.read(path).inputs) == ["x"]


def test_each_call_has_a_state_of_its_own():
    inner, g = lissom.read(data := delay_line().data), Graph()
    x = g.input("x", [1, 2])
    g.output(inner(x)[0] + 2 * inner(-x)[0])
    both, first, second = lissom.load(g), lissom.load(data), lissom.load(data)
    assert [y.name for y in both.outputs] == ["output"]
    for step in noise(4, 1, 2):
        assert_same(both(step), first(step)[0] + 2 * second(-step)[0])


def test_two_calls_draw_different_numbers():
    inner, g = lissom.read(model("y = RandomUniformLike(x)", "float[8] x")), Graph()
    x = g.input("x", [8])
    g.output(inner(x) - inner(x))
    assert lissom.load(g)(noise(8)).all()


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda f, x: f(x), r"takes \['a', 'b'\], but is given 1"),
        (lambda f, x: f(x, x, a=x), "given twice"),
        (lambda f, x: f(x, x[:2]), "has length 2, but 'n' is 3"),
        (lambda f, x: f(x, x.astype("int32")), r"input 'b' is float32\[.*\], but is given int32\[3\]"),
        (lambda f, x: f(noise(3), noise(3)), "to run it, use lissom.load"),
        (lambda f, x: f(*f.inputs.values()), "tensors of another graph"),
    ],
)
def test_wrong_calls(call, complaint):
    with pytest.raises(ModelError, match=complaint):
        call(pair(), Graph().input("x", [3]))


def test_picking_elements():
    g, data = Graph(), noise(3, 7)
    x = g.input("x", ["n", 7])
    best, places = g.top_k(x, 2)
    for y in x.argmax(1), g.argmin(x), best, places, g.gather(x, [[6, -2]], 1), g.take_along_axis(-x, places):
        g.output(y)
    order = np.argsort(-data)[:, :2]
    top = np.take_along_axis(data, order, 1)
    expected = [data.argmax(1), np.array(data.argmin()), top, order, data.take([[6, -2]], 1), -top]
    assert_same(list(lissom.load(g)(data)), expected)


def test_suppression_keeps_the_best_first():
    boxes = np.float32([[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30], [40, 40, 50, 50]])
    scores = np.float32([[0.6, 0.7], [0.9, 0.1], [0.2, 0.95], [0.3, 0.1]])
    g = Graph()
    b, s = g.input("boxes", ["n", 4]), g.input("scores", ["n", 2])
    for y in g.non_max_suppression(b, s[:, 0]), *g.non_max_suppression(b, s, 0.5, 0.25, limit=3):
        g.output(y)
    assert [y.tolist() for y in lissom.load(g)(boxes, scores)] == [[1, 3, 2], [2, 1, 0], [1, 0, 1]]


@pytest.mark.parametrize(("mode", "filter"), [("linear", Image.BILINEAR), ("cubic", Image.BICUBIC)])
def test_antialiasing_is_pillow_s(mode, filter):
    g, plane = Graph(), noise(23, 31)
    g.output(g.resize(g.input("x", [1, 23, 31]), (9, 40), mode, antialias=True))
    assert_same(lissom.load(g)(plane[None])[0], np.asarray(Image.fromarray(plane).resize((40, 9), filter)))
