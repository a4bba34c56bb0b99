"""Weights that a session's options supply, held to what ONNX Runtime does with them."""

import os
import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest

import lissom
from formats.onnx.models import model, onnxruntime
from lissom.compat import onnxruntime as ort

W = np.arange(3, dtype=np.float32)
FOLDER = "session.model_external_initializers_file_folder_path"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """One model: whole, with its weights beside it, and without them. Another folder has other weights."""
    monkeypatch.chdir(tmp_path)
    for folder in ("own", "other"):
        os.mkdir(folder)
    proto = model("y = Add(x, w)", "float[3] x", outputs="float[3] y", w=W)
    onnx.save(proto, "whole.onnx")
    onnx.save(proto, "own/model.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    Path("bare.onnx").write_bytes(Path("own/model.onnx").read_bytes())
    (W * 2).tofile("other/w.bin")


def session(engine, source, supply, **entries):
    options = engine.SessionOptions()
    options.log_severity_level, kept = 4, []
    for name, text in entries.items():
        options.add_session_config_entry(f"lissom.{name}", text)
    # ONNX Runtime does not keep the values alive.
    supply(options, lambda array: kept.append(engine.OrtValue.ortvalue_from_numpy(array)) or kept[-1])
    made = engine.InferenceSession(Path(source[1:]).read_bytes() if source[0] == "<" else source, options)
    made.kept = kept
    return made


def result(*arguments, **entries):
    return session(*arguments, **entries).run(None, {"x": np.zeros(3, np.float32)})[0].tolist()


def folder(name):
    return lambda options, value: options.add_session_config_entry(FOLDER, name)


def shared(array, *names):
    return lambda options, value: [options.add_initializer(name, value(array)) for name in names or "w"]


def external(array, name="w"):
    return lambda options, value: options.add_external_initializers([name], [value(array)])


def in_memory(data):
    return lambda options, value: options.add_external_initializers_from_files_in_memory(["w.bin"], [data], [len(data)])


# "<" gives a file as its bytes.
@pytest.mark.parametrize(
    ("source", "supply", "factor"),
    [
        ("<bare.onnx", folder("own"), 1),
        ("own/model.onnx", folder("other"), 2),
        ("whole.onnx", shared(W * 3), 3),
        ("own/model.onnx", shared(W * 3, "of another model"), 1),
        ("bare.onnx", external(W * 3), 3),
        ("<bare.onnx", external(W * 3), 3),
        ("<bare.onnx", in_memory((W * 3).tobytes()), 3),
    ],
)
def test_the_supplied_weights_are_used(source, supply, factor):
    assert result(ort, source, supply) == result(onnxruntime, source, supply) == (W * factor).tolist()


@pytest.mark.parametrize(
    ("source", "supply"),
    [
        ("<bare.onnx", folder("nowhere")),
        ("whole.onnx", shared(W, "w", "w")),
        ("bare.onnx", external(W.astype(np.int32))),
        ("whole.onnx", external(W)),
        ("bare.onnx", external(W, "v")),
        ("bare.onnx", external(W[:2])),
        ("bare.onnx", in_memory(b"short")),
        ("bare.onnx", lambda options, value: options.add_external_initializers(["w", "v"], [value(W)])),
        ("whole.onnx", lambda options, value: options.add_initializer("w", W)),
    ],
)
def test_a_handler_written_for_onnx_runtime_catches_the_mistake(source, supply):
    with pytest.raises(Exception) as real:
        result(onnxruntime, source, supply)
    with pytest.raises(getattr(ort.capi.onnxruntime_pybind11_state, real.typename, real.type)) as ours:
        result(ort, source, supply)
    assert isinstance(ours.value, lissom.LissomError)


@pytest.mark.parametrize("supplying", [shared, external, lambda array: in_memory(array.tobytes())])
def test_the_cache_tells_supplied_weights_apart_and_takes_them_only_if_asked(supplying):
    assert result(ort, "own/model.onnx", supplying(W * 3)) == [0, 3, 6]
    assert not [path for path in Path(os.environ["LISSOM_CACHE_DIR"]).rglob("*") if path.is_file()]
    assert result(ort, "own/model.onnx", supplying(W * 3), cache="1") == [0, 3, 6]
    assert result(ort, "own/model.onnx", supplying(W * 3), cache="require") == [0, 3, 6]
    with pytest.raises(lissom.LissomError, match="no entry"):
        result(ort, "own/model.onnx", supplying(W * 4), cache="require")


def test_a_session_keeps_the_weights_that_it_was_made_with():
    made = session(ort, "bare.onnx", external(weights := W * 3))
    weights[:] = 0
    assert pickle.loads(pickle.dumps(made)).run(None, {"x": W})[0].tolist() == [0, 4, 8]
