"""Inputs with an empty shape: scalars, or tensors of unknown rank."""

import numpy as np
import pytest

import lissom
from formats.tflite.builder import Model, fed, op, weights
from formats.tflite.compare import assert_close, litert
from lissom.compat.litert import Interpreter


def unranked():
    return fed(name="x", has_rank=False)


def noise(shape):
    return np.asarray(np.random.default_rng(0).standard_normal(shape), np.float32)


@pytest.mark.parametrize(
    ("outputs", "shapes"),
    [
        (op("ABS", unranked()), [(), (1,), (2, 3), (4, 5), (2, 1, 3)]),
        (op("ADD", unranked(), weights(3, has_rank=False)), [(2, 3), ()]),
        (op("SHAPE", unranked(), out="int32", out_type=2), [(2, 3), (4,)]),
        (op("MUL", unranked(), weights(2, 3)), [(3,), (4, 2, 1)]),
    ],
)
def test_an_input_of_unknown_rank_takes_any_shape(outputs, shapes):
    data = Model(outputs).data
    model, drop_in, peer = lissom.load(data), Interpreter(model_content=data), litert(data)
    assert [x.shape for x in (*model.inputs, *model.outputs)] == [None, None]
    for x in map(noise, shapes):
        assert_close(model.run({"x": x}), expected := peer({"x": x}))
        drop_in.resize_tensor_input(0, x.shape)
        drop_in.allocate_tensors()
        drop_in.set_tensor(0, x)
        drop_in.invoke()
        assert_close({y["name"]: drop_in.get_tensor(y["index"]) for y in drop_in.get_output_details()}, expected)


def test_a_shape_or_a_value_settles_the_rank():
    data, x = Model(op("NEG", unranked())).data, noise((2, 3))
    with pytest.raises(lissom.UnsupportedError, match="shape of 'x'"):
        lissom.read(data)
    np.testing.assert_array_equal(lissom.load(lissom.read(data, shapes={"x": (None, 3)}))(x), -x)
    np.testing.assert_array_equal(lissom.load(data, values={"x": x})(), -x)


@pytest.mark.parametrize("has_rank", [True, False], ids=["new file", "old file"])
def test_a_scalar_is_a_scalar(has_rank):
    model = Model(op("MUL", fed(3, has_rank=has_rank), fed(has_rank=has_rank)))
    loaded, feeds = lissom.load(lissom.read(model.data)), model.feeds()
    assert [x.shape for x in loaded.inputs] == [(3,), ()]
    assert_close(loaded.run(feeds), litert(model.data)(feeds))
