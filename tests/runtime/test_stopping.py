"""A timeout or `terminate` ends a call, and leaves the model as it was."""

import threading

import numpy as np
import pytest

import lissom
from formats.onnx.models import model, noise
from formats.tflite.builder import Model, Subgraph, Tensor, constant, fed, op
from formats.tflite.test_control import handle, initialiser
from lissom.compat import onnxruntime
from lissom.system import usable_cores

BODY = "b (int64 n, bool go, float[64, 256] a) => (bool on, z) { on = Identity(go) z = Softmax(a) }"
LOOP = model(f'y = Loop<body = {BODY}>(turns, "", x)', "int64 turns, float[64, 256] x")
FEW, ENDLESS = ({"turns": np.array(turns), "x": noise(64, 256)} for turns in (3, 2**62))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_timeout_on_any_thread(threads):
    loaded, errors = lissom.load(LOOP, threads=threads), []
    expected = loaded.run(FEW)["y"]

    def call():
        for seconds in 0, 0.02:
            with pytest.raises(TimeoutError, match="timeout") as caught:
                loaded.run(ENDLESS, timeout=seconds)
            errors.append(caught.value)

    call()
    (other := threading.Thread(target=call)).start()
    other.join()
    assert [isinstance(error, lissom.LissomError) for error in errors] == [True] * 4
    np.testing.assert_array_equal(loaded.run(FEW, timeout=600)["y"], expected)


def test_a_loop_of_host_steps_times_out():
    body = "b (int64 n, bool go, string[1] a) => (bool on, z) { on = Identity(go) z = StringConcat(a, none) }"
    proto = model(f'y = Loop<body = {body}>(turns, "", x)', "int64 turns, string[1] x", none=np.array([""], object))
    with pytest.raises(TimeoutError):
        lissom.load(proto).run({"turns": 2**62, "x": np.array(["a"], object)}, timeout=0.01)


@pytest.mark.parametrize("timeout", [-1, float("nan"), "1", True])
def test_a_timeout_is_a_number_of_seconds(timeout):
    with pytest.raises(lissom.InputError, match="timeout must be"):
        lissom.load(model("y = Neg(x)", "float x")).run({"x": 1.0}, timeout=timeout)


def test_a_stopped_call_leaves_the_state():
    x, tested, stepped = fed(1), fed(1), fed(1)
    first = initialiser(total=constant([0.0]))
    total = op("ADD", op("READ_VARIABLE", handle("total"), out="float32"), x)
    positive = Subgraph([op("GREATER", tested, 0.0, out="bool")], [tested])
    less_one = Subgraph([op("SUB", stepped, 1.0)], [stepped])
    loop = op("WHILE", x, out=[Tensor("float32", (1,))], cond_subgraph_index=positive, body_subgraph_index=less_one)
    loaded = lissom.load(
        Model([total, *loop], effects=[first, op("ASSIGN_VARIABLE", handle("total"), total, out=[])]).data
    )
    assert loaded([2.0])[0] == 2
    with pytest.raises(TimeoutError):
        loaded.run({loaded.inputs[0].name: [np.inf]}, timeout=0.01)
    assert loaded([3.0])[0] == 5


def test_terminate_ends_calls_that_are_running_or_waiting():
    session, options = onnxruntime.InferenceSession(LOOP.SerializeToString()), onnxruntime.RunOptions()
    count, before, ended, complaints = 8 * usable_cores(), threading.active_count(), threading.Semaphore(0), []

    def callback(results, _, complaint):
        complaints.append(complaint)
        ended.release()

    for _ in range(count):
        session.run_async(None, ENDLESS, callback, None, options)
    threads = threading.active_count() - before
    threading.Timer(0.02, setattr, (options, "terminate", True)).start()
    for _ in range(count):
        ended.acquire()
    assert threads < count / 2 and complaints == ["the run options have terminate set"] * count
    options.terminate = False
    np.testing.assert_array_equal(session.run(None, FEW, options), session.run(None, FEW))
