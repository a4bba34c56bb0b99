"""PyTorch's conditions on sizes, against what Python makes of them."""

import json
import math
from itertools import product

import numpy as np
import pytest

import lissom
from formats.onnx.models import model
from lissom.formats.onnx.metadata import SIZE_CONDITIONS


def conditional(condition):
    proto = model("y = Neg(x)", "float[n, m] x")
    proto.graph.metadata_props.add(key=SIZE_CONDITIONS, value=json.dumps([condition]))
    return proto


def accepts(loaded, shape):
    try:
        loaded(np.zeros(shape, np.float32))
    except lissom.InputError:
        return False
    return True


@pytest.mark.parametrize(
    "condition",
    [
        "x[0] % 3 != 1",
        "x[0] != 7 and not x[1] < 4",
        "x[0] == x[1] or x[0] > 2 * x[1]",
        "(7 + (-1) * (x[0] // 2 % 7)) % 7 <= 3",
        "min(x[0], x[1]) ** 2 - max(x[0], 3) >= 9",
        "math.trunc(0.75 * float(x[0])) == math.ceil(x[1] / 2)",
        "math.floor(x[0] / x[1] + 0.5) < 2",
    ],
)
def test_a_condition_holds_where_it_does_in_python(condition):
    loaded, shapes = lissom.load(conditional(condition)), [*product(range(2, 12), repeat=2)]
    assert [accepts(loaded, x) for x in shapes] == [eval(condition, {"math": math, "x": x}) for x in shapes]


@pytest.mark.parametrize("condition", ["x[0] // 2 != 1", "x[0] * x[1] != x[1]", "x[0] >= 2", "1 < x[0]"])
def test_a_size_of_one_is_not_set_apart(condition):
    loaded = lissom.load(conditional(condition))
    assert all(accepts(loaded, (n, 3)) for n in (1, 2, 3))


def test_a_file_is_written_only_for_sizes_that_take_the_traced_branch(tmp_path):
    graph = lissom.read(proto := conditional("x[0] % 4 == 0"))
    assert [accepts(lissom.load(graph), (n, 3)) for n in (4, 5)] == [True, False]
    with pytest.raises(lissom.UnsupportedError, match="depends on open sizes"):
        lissom.write(graph, tmp_path / "open.onnx")
    lissom.write(lissom.read(proto, shapes={"x": (8, None)}), tmp_path / "fixed.onnx")
    assert lissom.load(tmp_path / "fixed.onnx").inputs[0].shape == (8, "m")


def test_fixed_sizes_are_checked_at_once():
    with pytest.raises(lissom.InputError, match=r"exported for sizes with x\[0\] > x\[1\]"):
        lissom.load(conditional("x[0] > x[1]"), shapes={"x": (1, 1)})


@pytest.mark.parametrize(
    "condition", ["z[0] > 3", "x[2] > 3", "x[0] ** x[1] > 3", "x[0] >", "print(1) > 3", "1e999 > 3"]
)
def test_what_cannot_be_checked_is_refused(condition):
    with pytest.raises(lissom.UnsupportedError, match="cannot be checked"):
        lissom.load(conditional(condition))
