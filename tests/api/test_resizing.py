"""`shapes=` where it contradicts the file. A batch must equal single runs, and other sizes a file written for them."""

import numpy as np
import pytest

import lissom
from formats.onnx.models import evaluate, model, noise, onnx_runtime
from formats.tflite.builder import Model, constant, fed, op
from lissom.formats import Request
from lissom.loading.graphs import graph_of

F = np.float32
CONSTANTS = {
    "row": [1, -1],
    "flat": [-1],
    "pairs": [-1, 2],
    "heads": [1, 4, 2, 3],
    "merged": [2, 4, 3],
    "whole": [1, 24],
    "square": [4, 6],
    "zero": [0],
    "one": [1],
    "two": [2],
    "four": [4],
    "last": 3,
    "first": 0,
    "sizes": [1, 4, 12],
    "quarter": 0.25,
    "three": 3.0,
    "total": 24.0,
    "w": noise(6, 5),
    "token": noise(1, 1, 6),
    "table": noise(2, 4, 3),
    "r": noise(1, 6, 6),
}


def written(body, shape=(1, 4, 6)):
    return model(body, f"float{list(shape)} x", **CONSTANTS)


def resized(body, shape, own=(1, 4, 6)):
    return graph_of(written(body, own), Request({"x": shape}))


@pytest.mark.parametrize(
    "body",
    [
        "t = Reshape(x, row) y = Softmax(t)",
        "t = MatMul(x, w) y = Flatten<axis=0>(t)",
        "t = Reshape(x, whole) m = ReduceMean(t, one) y = Sub(t, m)",
        "y = Concat<axis=1>(token, x)",
        "t = Squeeze(x, zero) s = Softmax(t) y = Unsqueeze(s, zero)",
        "t = Gather(x, first) s = MatMul(t, w) y = Unsqueeze(s, zero)",
        "t = Reshape(x, pairs) y = Softmax(t)",
        "h = Reshape(x, heads) t = Transpose<perm=[0, 2, 1, 3]>(h) m = Reshape(t, merged) q = Add(m, table)"
        " k = Transpose<perm=[0, 2, 1]>(m) a = MatMul(q, k) y = Reshape(a, row)",
        "v, i = TopK<axis=1>(x, two) y = GatherElements<axis=1>(x, i)",
        "t = Transpose<perm=[1, 0, 2]>(x) all, h = RNN<hidden_size=6>(t, r, r) y = Transpose<perm=[1, 0, 2]>(h)",
        'y = Resize(x, "", "", sizes)',
        "y = Slice(x, zero, one, zero)",
        "s = Shape(x) y = ConstantOfShape(s)",
    ],
)
def test_a_batch_equals_single_runs(body):
    x = noise(3, 4, 6)
    expected = np.concatenate([onnx_runtime(written(body), x=item[None])[0] for item in x])
    np.testing.assert_allclose(evaluate(resized(body, x.shape), x=x)[0], expected, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("body", "own", "shape"),
    [
        ("y = MatMul(x, w)", (1, 4, 6), (1, 7, 6)),
        ("t = Reshape(x, pairs) y = Softmax(t)", (1, 4, 6), (3, 7, 6)),
        ("y = Slice(x, zero, one, one)", (1, 4, 6), (1, 7, 6)),
        ("y = GlobalAveragePool(x)", (1, 4, 6), (2, 4, 9)),
        ("y = Flatten(x)", (2, 4, 6), (1, 4, 6)),
        ("s = ReduceSum(x, two) y = Mul(s, quarter)", (1, 4, 6), (1, 7, 6)),
        ("s = ReduceSum(x, one) y = Div(s, three)", (1, 5, 6), (1, 7, 6)),
        ("s = Shape(x) t = Reshape(x, row) u = Softmax(t) y = Reshape(u, s)", (1, 4, 6), (1, 6, 4)),
        ("y, h = RNN<hidden_size=6>(x, r, r)", (4, 1, 6), (5, 2, 6)),
    ],
)
def test_other_sizes_equal_a_file_that_is_written_for_them(body, own, shape):
    (expected,) = onnx_runtime(written(body, shape), x=(x := noise(*shape)))
    np.testing.assert_allclose(evaluate(resized(body, shape, own), x=x)[0], expected, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("body", "own", "shape"),
    [
        ("[culprit] y = ReduceMean(x)", (1, 4, 6), (3, 4, 6)),
        ("[culprit] y = Softmax<axis=0>(x)", (1, 4, 6), (3, 4, 6)),
        ("[culprit] y = Squeeze(x, zero)", (1, 4, 6), (3, 4, 6)),
        ("[culprit] y = Reshape(x, square)", (1, 4, 6), (3, 4, 6)),
        ("[culprit] y = NonZero(x)", (1, 4, 6), (3, 4, 6)),
        ("[culprit] n = RandomNormalLike(token) y = Add(x, n)", (1, 4, 6), (3, 4, 6)),
        ("[culprit] y, h = RNN<hidden_size=6>(x, r, r)", (1, 1, 6), (3, 1, 6)),
        ("[culprit] y = MatMul(x, w)", (1, 4, 6), (1, 4, 7)),
        ("[culprit] y = Reshape(x, whole)", (1, 4, 6), (1, 6, 4)),
        ("[culprit] y = Reshape(x, pairs)", (4, 2), (4, 4)),
        ("t = Reshape(x, flat) [culprit] y = Reshape(t, pairs)", (4, 2), (4, 4)),
        ("[culprit] y = Slice(x, zero, four, one)", (1, 4, 6), (1, 7, 6)),
        ("[culprit] y = Gather<axis=1>(x, last)", (1, 4, 6), (1, 7, 6)),
        ('[culprit] y = Resize(x, "", "", sizes)', (1, 4, 6), (1, 4, 7)),
        ("[culprit] y = AveragePool<kernel_shape=[6], strides=[6]>(x)", (1, 4, 6), (1, 4, 7)),
        ("s = ReduceSum(x, one) [culprit] y = Mul(quarter, s)", (1, 4, 6), (1, 7, 6)),
        ("s = ReduceSum<keepdims=0>(x, one) [culprit] y = Div(s, three)", (1, 4, 6), (1, 7, 6)),
        ("t = Transpose<perm=[0, 2, 1]>(x) s = MatMul(x, t) [culprit] y = Div(s, total)", (1, 4, 6), (1, 4, 7)),
    ],
)
def test_the_node_that_stands_in_the_way_is_named(body, own, shape):
    with pytest.raises(lissom.InputError, match="'culprit'"):
        resized(body, shape, own)


@pytest.mark.parametrize("others", [{}, {"x": (3, 1)}])
def test_a_batch_is_not_crossed_with_one_that_the_file_leaves_open(others):
    proto = model("[culprit] y = Add(x, shift)", "float[n, 1] x, float[1, 1] shift")
    with pytest.raises(lissom.InputError, match="'culprit'"):
        graph_of(proto, Request({"shift": (3, 1), **others}))


def test_a_batch_reaches_states_and_open_sizes_and_shares_other_inputs():
    body = "t = Transpose<perm=[1, 0, 2]>(x) all, h = RNN<hidden_size=6>(t, r, r, , , state) y = Mul(h, gain)"
    proto = model(body, "float[1, n, 6] x, float[1, 1, 6] state, float[1] gain", r=CONSTANTS["r"])
    loaded = lissom.load(proto, shapes={"x": (3, None, 6), "state": (1, 3, 6)})
    assert [x.shape for x in (*loaded.inputs, *loaded.outputs)] == [(3, "n", 6), (1, 3, 6), (1,), (1, 3, 6)]
    x, state, gain = noise(3, 5, 6), noise(1, 3, 6), F([2])
    singles = [onnx_runtime(proto, x=x[[i]], state=state[:, [i]], gain=gain)[0] for i in range(3)]
    np.testing.assert_allclose(loaded(x, state, gain), np.concatenate(singles, 1), atol=1e-5)


def test_a_tflite_batch_equals_single_runs_in_either_layout():
    pooled = op("MAX_POOL_2D", fed(1, 4, 4, 3), filterHeight=2, filterWidth=2, strideH=2, strideW=2)
    data = Model(op("SOFTMAX", op("RESHAPE", pooled, constant([1, -1], "int32")), beta=1.0)).data
    single, x = lissom.load(data), noise(3, 4, 4, 3)
    first = x.transpose(0, 3, 1, 2)
    batched = lissom.load(data, shapes={single.inputs[0].name: first.shape}, layout=lissom.CpuLayout.NHWC_TO_NCHW)
    np.testing.assert_allclose(batched(first), np.concatenate([single(item[None]) for item in x]), atol=1e-6)
