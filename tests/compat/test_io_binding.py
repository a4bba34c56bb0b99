"""OrtValue and I/O binding. Each test runs on ONNX Runtime too, which shows that it expects the right thing."""

import numpy as np
import onnx
import pytest

from formats.onnx.models import model, onnxruntime
from lissom.compat import onnxruntime as ort

pytestmark = pytest.mark.parametrize("engine", [ort, onnxruntime], ids=["lissom", "onnxruntime"])


@pytest.fixture
def session(engine):
    proto = model("y = Add(x, x) z = Neg(x)", "float[n] x", outputs="float[n] y, float[n] z")
    return engine.InferenceSession(proto.SerializeToString())


def floats(*values):
    return np.array(values, np.float32)


def test_a_value_shares_its_array(engine, session):
    value = engine.OrtValue.ortvalue_from_numpy(x := floats(1, 2))
    assert (value.shape(), value.data_type(), value.element_type()) == ([2], "tensor(float)", 1)
    assert (value.data_ptr(), value.tensor_size_in_bytes(), value.device_name()) == (x.ctypes.data, 8, "cpu")
    assert value.is_tensor() and value.has_value() and not value.is_tensor_sequence()
    value.update_inplace(floats(3, 4))
    assert x.tolist() == engine.OrtValue.from_dlpack(value).numpy().tolist() == [3, 4]
    assert session.run(["y"], {"x": value})[0].tolist() == [6, 8]
    assert [y.numpy().tolist() for y in session.run_with_ort_values(None, {"x": value})] == [[6, 8], [-3, -4]]


@pytest.mark.parametrize("element_type", [np.float32, onnx.TensorProto.FLOAT])
def test_pointers_are_read_and_written_at_each_run(session, element_type):
    binding, x, y = session.io_binding(), floats(1, 2), floats(0, 0)
    binding.bind_input("x", "cpu", 0, element_type, x.shape, x.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, element_type, y.shape, y.ctypes.data)
    for scale in (1, 5):
        x *= scale
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        np.testing.assert_equal(y, 2 * x)
        np.testing.assert_equal(copies := binding.copy_outputs_to_cpu(), [-x, y])
        assert binding.get_outputs()[1].data_ptr() == y.ctypes.data != copies[1].ctypes.data


def test_an_output_feeds_the_next_run(engine, session):
    binding, last = session.io_binding(), engine.OrtValue.ortvalue_from_shape_and_type([1], np.float32)
    binding.bind_cpu_input("x", floats(1))
    for _ in range(3):
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        binding.bind_ortvalue_input("x", binding.get_outputs()[0])
    binding.clear_binding_outputs()
    binding.bind_ortvalue_output("z", last)
    session.run_with_iobinding(binding)
    assert last.numpy().tolist() == [-8]


def test_what_does_not_fit_is_refused(engine, session):
    binding = session.io_binding()
    binding.bind_cpu_input("x", floats(1))
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    for shape, dtype in (([2], np.float32), ([1], np.int32)):
        binding.bind_ortvalue_output("y", engine.OrtValue.ortvalue_from_shape_and_type(shape, dtype))
        with pytest.raises(RuntimeError):
            session.run_with_iobinding(binding)
    with pytest.raises(RuntimeError):
        engine.OrtValue.ortvalue_from_numpy(floats(1), "cuda")
