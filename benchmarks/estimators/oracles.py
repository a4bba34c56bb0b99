"""Checking Lissom's outputs against ONNX Runtime's, and against the estimator's own predictions."""

import copy
import os
from collections.abc import Callable

import numpy as np
import onnx

import lissom
from benchmarks.contestant import as_arrays
from benchmarks.estimators.fitting import Fitted, at_thresholds
from lissom.model import Model, programs

SCORE_TOLERANCE = 1e-5
# An estimator computes in float64, with parameters that its converter rounds to float32.
ESTIMATOR_TOLERANCE = 1e-4


class PeerRefusalError(Exception):
    """ONNX Runtime does not load the file, or fails on its feeds."""


def peer(fitted: Fitted, threads: int = 1) -> Callable[[dict], dict]:
    """A function from feeds to ONNX Runtime's outputs."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    model, options = copy.deepcopy(fitted.model), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # skl2onnx declares float64 results for trees, which give float32, and ONNX Runtime would refuse the file for it.
    for output in model.graph.output:
        if output.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE:
            output.ClearField("type")
    names = [output.name for output in model.graph.output]
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        session.run(names, fitted.feeds)
    except Exception as error:  # Its errors share no base class.
        raise PeerRefusalError(str(error)) from None
    return lambda feeds: dict(zip(names, session.run(names, feeds), strict=True))


def load(fitted: Fitted) -> Model:
    """The model on one thread, without the fallback. One of numbers alone may take no host step."""
    graph = fitted.model.graph
    model = lissom.load(fitted.model, threads=1, fallback=False)
    if all(x.type.tensor_type.elem_type not in (0, onnx.TensorProto.STRING) for x in (*graph.input, *graph.output)):
        model.run(fitted.feeds)
        on_host = [step.nodes for program in programs(model) for step in program.steps if not step.native]
        assert not on_host, f"host steps: {on_host}"
    return model


def assert_like_peer(model: Model, run: Callable[[dict], dict], fitted: Fitted) -> None:
    """On all the rows, on one, and on the trees' thresholds."""
    for feeds in filter(None, (fitted.feeds, fitted.first_row, at_thresholds(fitted))):
        assert_same(as_arrays(model.run(feeds)), as_arrays(run(feeds)))


def assert_same(actual: dict, expected: dict) -> None:
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape), name
        _assert_close(actual[name], array, SCORE_TOLERANCE, name)


def assert_like_estimator(outputs: dict, fitted: Fitted) -> None:
    arrays = [(name, array) for name, array in as_arrays(outputs).items() if name in outputs]
    assert fitted.predictions
    for (name, array), expected in zip(arrays, fitted.predictions, strict=False):
        _assert_close(array.ravel(), expected.ravel(), ESTIMATOR_TOLERANCE, name)


def _assert_close(actual: np.ndarray, expected: np.ndarray, tolerance: float, name: str) -> None:
    if actual.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=name)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=name)
