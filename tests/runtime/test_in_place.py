"""Outputs that are written into the arrays of inputs."""

from functools import partial

import numpy as np
import pytest

import lissom
from formats.onnx.models import model, noise, onnx_runtime
from lissom.compat import onnxruntime
from lissom.formats.request import Request
from lissom.loading.loader import LoadOptions
from lissom.loading.source import open_source
from lissom.loading.streaming import LENGTH
from lissom.model import _load, programs

CONSTANTS = {"back": [-1], "front": [-99], "zero": [0]}


@pytest.mark.parametrize(
    ("body", "is_in_place"),
    [
        ("y = TensorScatter(cache, new, at)", True),
        ("y = TensorScatter(cache, new, at)  s = ReduceSum(cache)", False),
        ("t = Neg(cache)  y = TensorScatter(t, new, at)", False),
        ("y = Slice(cache, back, front, zero, back)", False),
        ("y = Neg(cache)  s = Identity(cache)", False),
    ],
)
def test_one_buffer_bound_as_input_and_output(body, is_in_place):
    names = ["y", "s"] if " s = " in body else ["y"]
    inputs = "float[2, 64, 8] cache, float[2, 1, 8] new, int64[2] at"
    proto = model(body, inputs, outputs=", ".join(names), opset=24, **CONSTANTS)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    binding, feeds = session.io_binding(), {"cache": noise(2, 64, 8), "new": noise(2, 1, 8), "at": np.int64([3, 60])}
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "cpu", 0, np.float32, (2, 64, 8), feeds["cache"].ctypes.data)
    for name in names[1:]:
        binding.bind_output(name)
    for _ in range(4):
        expected = onnx_runtime(proto, **feeds)
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(feeds["cache"], expected[0])
        for result, answer in zip(binding.copy_outputs_to_cpu(), expected, strict=True):
            np.testing.assert_allclose(result, answer, atol=1e-4)
        feeds["at"] += 1
    if is_in_place:
        (updating,) = session._sess._variants.values()
        assert [step.kernel for step in programs(updating)[0].steps if step.kernel == "copy"] == []


def test_a_cache_grows_within_its_capacity():
    body = "k = Neg(x)  present = Concat<axis = 1>(past, k)  sums = CumSum(present, axis)  y = Add(sums, bias)"
    proto = model(body, "float[b, n, 4] x, float[c, p, d] past", outputs="y, present", axis=1, bias=noise(4))
    request = Request(updates={"present": "past"}, grows=True, last_position="y")
    options = LoadOptions(lissom.CpuLayout.NO_CONVERSION_ON_CPU, True, True, False)
    loaded = _load(partial(open_source, proto, request), request, options, 1)
    assert [x.name for x in loaded.outputs] == ["y"] and loaded.inputs[1].shape[2] == 4
    buffer, past = np.full((2, 6, 4), np.nan, np.float32), noise(2, 0, 4)
    for count in 3, 1, 2:
        result = loaded.run({"x": noise(2, count, 4), "past": buffer, LENGTH: np.empty((past.shape[1], 0), bool)})
        expected, past = onnx_runtime(proto, x=noise(2, count, 4), past=past)
        np.testing.assert_allclose(result["y"], expected[:, -1:], atol=1e-5)
        np.testing.assert_array_equal(buffer[:, : past.shape[1]], past)
    with pytest.raises(lissom.InputError, match="room for 6 positions cannot take 7"):
        loaded.run({"x": noise(2, 1, 4), "past": buffer, LENGTH: np.empty((6, 0), bool)})
    assert "copy" not in [step.kernel for step in programs(loaded)[0].steps]


def test_a_buffer_that_another_input_overlaps_is_not_updated_early():
    proto = model("y = TensorScatter(cache, new, at)", "float[1, 6, 2] cache, float[1, 3, 2] new", opset=24, at=[2])
    session, cache = onnxruntime.InferenceSession(proto.SerializeToString()), noise(1, 6, 2)
    binding, feeds = session.io_binding(), {"cache": cache, "new": cache[:, 1:4]}
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "cpu", 0, np.float32, cache.shape, cache.ctypes.data)
    (expected,) = onnx_runtime(proto, **feeds)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(cache, expected)
