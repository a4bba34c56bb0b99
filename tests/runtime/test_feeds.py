"""What a model takes from its caller, and what it gives back."""

import itertools
import re

import numpy as np
import pytest

import lissom
from engine.fences import Fence
from engine.harness import graph_of, noise

X = noise((4, 3))
COUNT = np.array(2, np.int32)


@pytest.fixture(scope="module")
def model():
    return lissom.load(graph_of(lambda x, count: x * count.cast(x.dtype), (None, 3), COUNT))


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


FORMS = {
    "column-major": np.asfortranarray(X),
    "strided": np.repeat(X, 2, 1)[:, ::2],
    "reversed": Fence.AFTER.copy(X)[::-1, ::-1],
    "broadcast": np.broadcast_to(Fence.AFTER.copy(X[0]), (5000, 3)),
    "read-only": read_only(X),
    "unaligned": unaligned(X),
    "byte-swapped": X.astype(X.dtype.newbyteorder()),
    "byte-swapped column-major": X.astype(X.dtype.newbyteorder(), order="F"),
    "subclass": np.ma.array(X),
    "buffer": memoryview(X),
    "list": X.tolist(),
    "empty": X[:0],
}


@pytest.mark.parametrize("x", FORMS.values(), ids=FORMS)
def test_any_form_of_array(model, x):
    np.testing.assert_array_equal(model(x, 2), np.array(x, "f4") * 2, strict=True)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ([X, COUNT], "feeds must map input names to arrays, not be a list"),
        ({"x0": X}, "input 'x1' is missing; expected 'x0' float32[n, 3], 'x1' int32[]"),
        ({"x0": X, "x1": COUNT, "z": X}, "the model has no input 'z'; expected 'x0'"),
        ({"x0": X.astype("f8"), "x1": COUNT}, "input 'x0' must have dtype float32, not float64"),
        ({"x0": X[0], "x1": COUNT}, "input 'x0' must have rank 2, shape [n, 3], not [3]"),
        ({"x0": X.T, "x1": COUNT}, "input 'x0' must have shape [n, 3], not [3, 4]"),
        ({"x0": [[1, 2, 3], [4]], "x1": COUNT}, "input 'x0' must be a float32[n, 3] array"),
        ({"x0": None, "x1": COUNT}, "input 'x0' must have dtype float32, not object"),
        ({"x0": X, "x1": 2.5}, "input 'x1' must have dtype int32, not float64"),
        ({"x0": X, "x1": 2**40}, "input 'x1' must have dtype int32, not int64"),
        ({"x0": np.array([["a"] * 3], "T"), "x1": 2}, "input 'x0' must have dtype float32, not StringDType"),
    ],
)
def test_bad_feeds(model, feeds, message):
    with pytest.raises(lissom.InputError, match=re.escape(message)):
        model.run(feeds)


def test_too_few_positional_feeds(model):
    with pytest.raises(lissom.InputError, match=re.escape("the model takes 2 inputs ('x0', 'x1'), not 1")):
        model(X)


def test_outputs_belong_to_the_caller():
    def aliases(x):
        double, constant = x * 2, x.graph.constant(noise((2,)))
        hosted = x.cast(np.dtype(np.complex128))
        return x, x.reshape([12]), constant, constant, double, double, double.reshape([12]), hosted, hosted

    model, x = lissom.load(graph_of(aliases, X)), read_only(X)
    first, second = model(x), model(x)
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations([x, *first, *second], 2))
    for output in first:
        output[...] = 7
    for result, earlier in zip(model(x), second, strict=True):
        np.testing.assert_array_equal(result, earlier)
