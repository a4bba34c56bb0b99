"""Feeds from other libraries."""

import types

import numpy as np
import pytest

import lissom
from formats.onnx.models import model

X = np.arange(6, dtype="f4").reshape(3, 2).T


class Capsule:
    """Speaks only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture(scope="module")
def negate():
    return lissom.load(model("y = Neg(x)", "float[2, 3] x"))


@pytest.mark.parametrize(
    "feed", [Capsule(X), types.SimpleNamespace(__array_interface__=X.__array_interface__), memoryview(X), X.tolist()]
)
def test_any_protocol_will_do(negate, feed):
    np.testing.assert_array_equal(negate(feed), -X, strict=True)


@pytest.mark.parametrize(("array", "complaint"), [(X.astype("f8"), "dtype float32"), (X.astype(">f4"), "byte order")])
def test_a_wrong_capsule_is_refused(negate, array, complaint):
    with pytest.raises(lissom.InputError, match=complaint):
        negate(Capsule(array))
