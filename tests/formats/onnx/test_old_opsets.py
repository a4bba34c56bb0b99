"""Opsets before 7, which ONNX Runtime no longer runs. Each is held against its later spelling there."""

import numpy as np
import pytest

import lissom
from formats.onnx.models import assert_same, model, noise, onnx_runtime, run

CONSTANTS = {
    "v": [0.5, 1.0, 2.0],
    "column": [[[0.5]], [[1.0]], [[2.0]]],
    "w": noise(1, 3, 3),
    "m": noise(3, 3),
    "rows": [-1, 3],
    "two": 2.0,
    "one": 1.0,
    "repeats": [1, 2, 1, 1],
}
AS_MATRIX = "r = Reshape(x, rows) "
AS_SEQUENCE = "r = ReduceSum<axes=[0], keepdims=0>(x) "


@pytest.mark.parametrize(
    ("opset", "old", "new"),
    [
        *(
            (6, f"y = {name}<broadcast=1, axis=1>(x, v)", f"y = {name}(x, column)")
            for name in ("Add", "Sub", "Mul", "Div", "Less", "Greater")
        ),
        (6, "a = Abs(x) y = Pow<broadcast=1, axis=1>(a, v)", "a = Abs(x) y = Pow(a, column)"),
        (6, "y = Add<broadcast=1>(x, v)", "y = Add(x, v)"),
        (6, "y = PRelu(x, v)", "y = PRelu(x, column)"),
        (6, AS_MATRIX + "y = Gemm<broadcast=1, transB=1>(r, m, v)", AS_MATRIX + "y = Gemm<transB=1>(r, m, v)"),
        (6, "y = BatchNormalization<is_test=1>(x, v, v, v, v)", "y = BatchNormalization(x, v, v, v, v)"),
        (6, "y = Dropout<is_test=1, ratio=0.3>(x)", "y = Identity(x)"),
        (
            6,
            AS_SEQUENCE + "y = RNN<hidden_size=3, output_sequence=1>(r, w, w)",
            AS_SEQUENCE + "y = RNN<hidden_size=3>(r, w, w)",
        ),
        (
            6,
            'y = Upsample<height_scale=2.0, width_scale=3.0, mode="bilinear">(x)',
            'y = Upsample<scales=[1.0, 1.0, 2.0, 3.0], mode="linear">(x)',
        ),
        (1, "y = Relu<consumed_inputs=[0]>(x)", "y = Relu(x)"),
        (1, 'y = Cast<to="INT32">(x)', "y = Cast<to=6>(x)"),
        (1, "y = Concat(x, x)", "y = Concat<axis=1>(x, x)"),
        (1, "y = Reshape<shape=[-1, 3]>(x)", "y = Reshape(x, rows)"),
        (1, "a, y = Split<axis=1, split=[1, 2]>(x)", "a, y = Split<axis=1, split=[1, 2]>(x)"),
        (1, "y = Tile(x, two, one)", "y = Tile(x, repeats)"),
        (1, "y = Pad<paddings=[0, 0, 1, 0, 0, 0, 0, 2]>(x)", "y = Pad<pads=[0, 0, 1, 0, 0, 0, 0, 2]>(x)"),
        (1, "y = LpPool<kernel_shape=[2, 2], p=3.0>(x)", "y = LpPool<kernel_shape=[2, 2], p=3>(x)"),
        (1, "y = GlobalLpPool<p=1.0>(x)", "y = GlobalLpPool<p=1>(x)"),
    ],
)
def test_an_old_operator_means_what_its_successor_does(opset, old, new):
    x, inputs = noise(2, 3, 3, 3), "float[n, 3, 3, 3] x"
    expected = onnx_runtime(model(new, inputs, opset=7, **CONSTANTS), x=x)
    assert_same(run(model(old, inputs, opset=opset, **CONSTANTS), x=x), expected)


def test_dropout_outside_test_mode_drops():
    (y,) = run(model("y = Dropout<ratio=0.5>(x)", "float[200] x", opset=6), x=np.ones(200, np.float32))
    assert set(y.tolist()) == {0, 2}


def test_operands_that_do_not_align_are_refused_at_load():
    with pytest.raises(lissom.ModelError, match=r"Add 'y'.*from axis 1 on"):
        lissom.load(model("y = Add<broadcast=1, axis=1>(x, x)", "float[2, 2] x", opset=6))
