"""A call like the one before takes a short way, on which nothing may be overlooked."""

import numpy as np
import pytest
from onnx import parser

import lissom

TABLE = np.arange(12, dtype="float32").reshape(3, 4)


@pytest.fixture(scope="module")
def model():
    text = """
        <ir_version: 8, opset_import: ["": 18]>
        g (float[n, 4] table, int64[2] rows, int64[1] axes) => (float[?, ?] y) {
            picked = Gather(table, rows)
            y = ReduceSum(picked, axes)
        }"""
    return lissom.load(parser.parse_model(text))


def feeds(table=TABLE, rows=(0, 2), axis=0):
    return {"table": table, "rows": np.array(rows), "axes": np.array([axis])}


@pytest.mark.parametrize(
    "change", [{"axis": 1}, {"rows": (1, 1)}, {"table": -TABLE[[0, 1, 2, 0]]}, {"table": np.asfortranarray(TABLE)}]
)
def test_whatever_changes_is_seen(model, change):
    first, second = (model.run(feeds())["y"] for _ in range(2))
    given = feeds(**change)
    for _ in range(2):
        expected = given["table"][given["rows"]].sum(given["axes"][0], keepdims=True)
        np.testing.assert_array_equal(model.run(given)["y"], expected, strict=True)
    np.testing.assert_array_equal(first, [[8, 10, 12, 14]])
    assert not np.shares_memory(first, second)


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        (feeds(rows=(0, 3)), "index 3"),
        (feeds(table=TABLE.astype("int32")), "dtype float32"),
        ({**feeds(), "more": TABLE}, "no input 'more'"),
    ],
)
def test_a_bad_call_after_a_good_one_is_refused(model, wrong, complaint):
    model.run(feeds())
    with pytest.raises(lissom.InputError, match=complaint):
        model.run(wrong)
