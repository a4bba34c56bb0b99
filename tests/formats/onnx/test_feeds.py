"""Inputs and outputs that are not plain numeric tensors, through `lissom.load`."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import lissom
import lissom.compat.onnxruntime as drop_in
from formats.onnx.models import assert_same, model, noise, onnx_runtime


def test_a_sequence_goes_in_and_comes_out_as_a_list():
    loaded = lissom.load(model("y = SequenceInsert(s, x)", "seq(float[?]) s, float[1] x"))
    first = noise(3)
    result = loaded([first, [1, 2]], [5])
    assert [element.tolist() for element in result] == [first.tolist(), [1, 2], [5]]
    assert not np.shares_memory(result[0], first)
    for wrong, message in [
        (first, "must be a sequence"),
        ([noise(2, 2)], r"'s\[0\]' must have rank 1"),
        ([first.astype(int)], "dtype float32"),
    ]:
        with pytest.raises(lissom.InputError, match=message):
            loaded(wrong, [5])


def test_an_optional_may_be_none():
    loaded = lissom.load(model("has = OptionalHasElement(o) y = Identity(o)", "optional(float[2]) o", outputs="has, y"))
    assert loaded(None) == (False, None)
    assert [result.tolist() for result in loaded([1, 2])] == [True, [1, 2]]


def test_strings():
    proto = model("y = StringConcat(x, x)", "string[n] x")
    loaded = lissom.load(proto)
    assert loaded(["a", "é"]).tolist() == loaded(np.array(["a", "é"])).tolist() == ["aa", "éé"]
    with pytest.raises(lissom.InputError, match="must hold strings, not int"):
        loaded([1])
    with pytest.raises(lissom.UnsupportedError, match="fallback=False"):
        lissom.load(proto, fallback=False)


def test_a_map():
    proto = model(
        'y = ai.onnx.ml.DictVectorizer<string_vocabulary=["a", "b", "c"]>(x)',
        "map(string, float) x",
    )
    assert lissom.load(proto)({"c": 2.0, "a": 1.0}).tolist() == [[1, 0, 2]]


def test_an_input_of_unknown_rank():
    proto = model("y = Softmax(x)", "")
    proto.graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, None))
    loaded = lissom.load(proto)
    assert loaded.inputs[0].shape is None
    for shape in [(4,), (2, 3, 4)]:
        np.testing.assert_array_equal(loaded(np.zeros(shape, np.float32)), np.full(shape, 0.25))


def test_a_classical_pipeline_gives_a_map_for_each_sample():
    body = """s = ai.onnx.ml.Scaler<offset=[1.0, 2.0], scale=[0.5, 2.0]>(x)
        label, scores = ai.onnx.ml.LinearClassifier<classlabels_ints=[4, 5, 6], post_transform="SOFTMAX",
            coefficients=[1.0, 0.0, 0.0, 1.0, -1.0, -1.0], intercepts=[0.0, 1.0, 0.5]>(s)
        shares = ai.onnx.ml.Normalizer<norm="L1">(scores)
        y = ai.onnx.ml.ZipMap<classlabels_int64s=[4, 5, 6]>(shares)"""
    proto, x = model(body, "float[n, 2] x", outputs="label, y"), noise(3, 2)
    (labels, maps), expected = lissom.load(proto)(x), onnx_runtime(proto, x=x)
    assert labels.tolist() == expected[0].tolist()
    assert maps == [pytest.approx(row, abs=1e-6) for row in expected[1]]


@pytest.mark.parametrize("shape", [(1,), (1, 1)])
def test_a_scalar_may_be_fed_one_element(shape):
    body = """y = Mul(x, s) row = Gather(x, i) c = Equal(i, one)
        z = If<then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (b) { b = Abs(x) }>(c)"""
    proto = model(body, "float[2] x, float s, int64 i", outputs="y, row, z", one=1)
    session = drop_in.InferenceSession(proto.SerializeToString())
    for fed in shape, ():
        feeds = {"x": noise(2), "s": np.full(fed, 3, np.float32), "i": np.ones(fed, np.int64)}
        assert_same(session.run(None, feeds), onnx_runtime(proto, **feeds))


def test_a_scalar_takes_no_more_than_one_element():
    with pytest.raises(lissom.InputError, match="must have rank 0"):
        lissom.load(model("y = Neg(s)", "float s"))(noise(2))
