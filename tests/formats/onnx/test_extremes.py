"""Operands that no real model has: refused by name, or computed the general way."""

import numpy as np
import pytest

import lissom
from formats.onnx.models import assert_same, model, noise, onnx_runtime
from lissom import ops
from lissom.builder.graph import wrap
from lissom.graph import Graph
from lissom.ir import limits
from lissom.ir.dtypes import F32


@pytest.mark.parametrize(
    ("body", "inputs", "complaint"),
    [
        ("y = Softmax(x)", "string[2] x", "Softmax 'y': input 0 must hold floats, not object"),
        ("y = MatMul(x, x)", "bool[2, 2] x", "MatMul 'y': input 0 must hold floats or integers, not bool"),
        ("y = ReduceMax(x)", "complex64[2] x", "ReduceMax 'y': input 0 must hold"),
        ('y = ScatterND<reduction="mul">(x, i, x)', "string[1] x, int64[1, 1] i", "ScatterND 'y': strings have no"),
        ("y = Reshape(x, x)", "float[2] x", "Reshape 'y': input 1 must hold integers, not float32"),
        ("y = Trilu(x, vast)", "float[2, 2] x", "Trilu 'y': input 1 must hold integers"),
    ],
)
def test_the_wrong_kind_of_element_is_named(body, inputs, complaint):
    with pytest.raises(lissom.ModelError, match=complaint):
        lissom.load(model(body, inputs, vast=np.inf))


@pytest.mark.parametrize(
    ("body", "shape", "outputs"),
    [
        (
            "m, y = MaxPool<kernel_shape=[9, 8], strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 3]>(x)",
            (2, 3, 12, 17),
            "m, y",
        ),
        ("y = ConvTranspose<strides=[11, 9], pads=[1, 0, 0, 1]>(x, w)", (1, 2, 3, 4), "y"),
        ("y = Det(x)", (65, 65), "y"),
    ],
)
def test_what_is_too_large_to_unroll(body, shape, outputs):
    x = noise(*shape) / 32 + np.eye(*shape[-2:], dtype=F32)
    proto = model(body, f"float{list(shape)} x", outputs=outputs, w=noise(2, 3, 2, 2))
    assert_same(list(lissom.load(proto).run({"x": x}).values()), onnx_runtime(proto, x=x))


def test_a_linear_resize_of_six_axes():
    proto = model('y = Resize<mode="linear">(x, "", scales)', "float[2, 2, 2, 2, 2, 2] x", scales=[2.0] * 6)
    # The sum of the indices is linear along each axis.
    positions = np.array([0, 0.25, 0.75, 1], F32)
    assert_same(lissom.load(proto)(np.indices([2] * 6, F32).sum(0)), positions[np.indices([4] * 6)].sum(0))


def test_an_open_window_over_fixed_weights():
    graph, x, w = Graph(), noise(1, 2, 5), noise(3, 2, 5)
    image = graph.input("x", F32, [1, 2, "n"])
    conv = ops.Conv(ops.Window.plain([image.shape[2] // 2 * 2 + 1]), channels_last=False)
    graph.output("y", graph.add(conv, image, graph.constant(w)))
    assert_same(lissom.load(wrap(graph))(x), np.einsum("bcn,ocn->bo", x, w)[..., None])


def test_the_limits_hold_for_a_graph_built_by_hand(monkeypatch):
    graph = lissom.Graph()
    with pytest.raises(lissom.ModelError, match="too large"):
        graph.input("vast", [1 << 20] * 3)
    monkeypatch.setattr(limits, "MOST_NODES", 3)
    x = graph.input("x", [2])
    y = x + x + x + x
    with pytest.raises(lissom.UnsupportedError, match="more than 3 nodes"):
        y + x
