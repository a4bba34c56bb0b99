"""The options of `lissom.load`, given through the drop-in interfaces."""

import inspect

import numpy as np
import pytest

import lissom
from cache.layers import kept
from formats.onnx.models import model, noise
from formats.tflite.builder import Model, fed, op
from lissom.compat import litert, load_options, registering
from lissom.compat import onnxruntime as ort
from lissom.compat.onnxruntime import distribution, session

DATA = model("h = Mul(x, k) y = Neg(h)", "float[n] x, float k", outputs="float[n] y").SerializeToString()
DENORMAL = np.float32([1e-40])


@pytest.fixture(autouse=True)
def harmless_install(monkeypatch):
    """`install` sets options, for this test alone, and leaves the real engines in place."""
    monkeypatch.setattr(registering, "register", lambda modules: None)
    monkeypatch.setattr(registering, "folders", lambda package: [])
    monkeypatch.setattr(distribution, "announce", lambda version: None)
    monkeypatch.setattr(session, "installed", {})
    monkeypatch.setattr(litert.interpreter, "installed", {})


@pytest.fixture
def asked(monkeypatch):
    """The options of each load."""
    calls, load = [], lissom.model.load
    monkeypatch.setattr(lissom.model, "load", lambda source, **given: calls.append(given) or load(source, **given))
    return calls


def with_entries(**entries):
    options = ort.SessionOptions()
    for name, text in entries.items():
        options.add_session_config_entry(f"lissom.{name}", text)
    return options


def test_every_option_of_load_is_taken():
    _, *parameters = inspect.signature(lissom.load).parameters.values()
    for module in (ort, litert):
        module.install(**{parameter.name: parameter.default for parameter in parameters})


def test_a_session_takes_frames(tmp_path):
    g = lissom.Graph()
    g.output("y", g.input("x", [1, 3, 8, 8]) * 2)
    lissom.write(g, path := tmp_path / "doubled.onnx")
    ort.install(frames=lissom.Frames())
    (y,) = ort.InferenceSession(path).run(None, {"x": np.full((9, 7, 3), 255, np.uint8)})
    np.testing.assert_allclose(y, np.full((1, 3, 8, 8), 2), 1e-6)


def test_install_lets_bytes_into_the_cache():
    ort.install(cache=True)
    litert.install(cache=True)
    ort.InferenceSession(DATA)
    litert.Interpreter(model_content=Model(op("NEG", fed(2))).data).allocate_tensors()
    assert len(kept()) == 2


def test_install_keeps_files_out_of_the_cache(classifier, tmp_path):
    ort.install(cache=False)
    litert.install(cache=False)
    (path := tmp_path / "model.tflite").write_bytes(Model(op("NEG", fed(2))).data)
    ort.InferenceSession(classifier)
    litert.Interpreter(model_path=path).allocate_tensors()
    assert not kept()


def test_an_entry_beats_a_setting_which_beats_install(asked):
    ort.install(threads=3, exact=False, sparse=False)
    options = with_entries(threads="1")
    options.intra_op_num_threads, options.graph_optimization_level = 2, ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    (y,) = ort.InferenceSession(DATA, options).run(None, {"x": DENORMAL, "k": np.float32(1)})
    assert asked == [{"threads": 1, "exact": True, "sparse": False}]
    assert y == -DENORMAL


def test_half_precision_and_exactness_override_each_other(asked):
    with pytest.raises(lissom.InputError, match="cannot go with exact"):
        ort.install(precision="half", exact=True)
    ort.install(precision="half")
    for options in (ort.SessionOptions(), with_entries(precision="half")):
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        ort.InferenceSession(DATA, options)
    assert asked == [{"precision": "full", "exact": True}, {"precision": "half", "exact": False}]


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("exact", "1", True),
        ("sparse", "False", False),
        ("cache", "true", True),
        ("cache", "require", "require"),
        ("layout", "NCHW_TO_NHWC", 1),
        ("layout", "2", 2),
        ("outputs", "42", ["42"]),
        ("outputs", '["a", "b"]', ["a", "b"]),
        ("shapes", '{"x": [1, null]}', {"x": (1, None)}),
    ],
)
def test_the_text_of_an_entry(name, text, value):
    assert load_options.parsed(name, text) == {name: value}


def test_a_session_describes_the_interface_that_its_entries_give_it():
    made = ort.InferenceSession(DATA, with_entries(shapes='{"x": [3]}', values='{"k": 2}', outputs="h"))
    described = [(x.name, x.type, x.shape) for x in (*made.get_inputs(), *made.get_outputs())]
    assert described == [("x", "tensor(float)", [3]), ("h", "tensor(float)", [3])]
    np.testing.assert_array_equal(made.run(None, {"x": noise(3)}), [2 * noise(3)])


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("exactly", "1", "no option 'exactly'; it has threads, "),
        ("exact", "no", "exact must be True or False"),
        ("cache", "always", "cache must be"),
        ("threads", "0", "threads"),
        ("layout", "NHWC", "layout must be"),
        ("shapes", "1x3", "shapes must"),
        ("precision", "float16", "precision must be 'full' or 'half'"),
    ],
)
def test_a_wrong_option_is_refused_at_once(name, value, complaint):
    for give in (with_entries, ort.install, litert.install):
        with pytest.raises(lissom.InputError, match=complaint):
            give(**{name: value})


def test_an_interpreter_takes_no_option_that_changes_its_tensors():
    with pytest.raises(lissom.InputError, match="not outputs"):
        litert.install(outputs=["h"])
