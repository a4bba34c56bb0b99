"""Feeds from other libraries."""

import types

import ml_dtypes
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


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn"])
def test_torch_tensors_serve_wherever_arrays_do(dtype):
    torch = pytest.importorskip("torch")
    expected = X.astype(getattr(ml_dtypes, dtype, dtype))
    tensor = torch.tensor(X.T).to(getattr(torch, dtype)).T.requires_grad_()
    g = lissom.Graph()
    g.output("y", g.input("x", [2, 3], expected.dtype).astype("float32") + g.constant(tensor).astype("float32"))
    np.testing.assert_array_equal(lissom.load(g)(tensor), 2 * X, strict=True)
    np.testing.assert_array_equal(lissom.load(g, values={"x": tensor})(), 2 * X, strict=True)
    np.testing.assert_array_equal(lissom.pad(tensor, 0), expected, strict=True)


def test_a_torch_tensor_with_no_memory_here_is_refused(negate):
    tensor = pytest.importorskip("torch").ones(2, 3, device="meta")
    for use in (
        negate,
        lissom.Graph().constant,
        lambda x: lissom.pad(x, 1),
        lambda x: lissom.load(b"", values={"x": x}),
    ):
        with pytest.raises(lissom.LissomError, match="meta device"):
            use(tensor)
