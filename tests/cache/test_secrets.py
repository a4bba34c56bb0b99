"""What must stay off the disk: a model that came from memory, and the data of a call."""

import os
import pickle

import onnx
import pytest

import lissom
from cache.layers import X, assert_right, folder, kept, miss, save
from formats.tflite.builder import Model, fed, op
from lissom.compat import litert, onnx_backend
from lissom.compat import onnxruntime as ort


@pytest.fixture
def no_temporary_files(monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", pytest.fail)


@pytest.mark.usefixtures("no_temporary_files")
@pytest.mark.parametrize("form", [bytes, bytearray, memoryview, onnx.load_from_string])
def test_a_model_from_memory_leaves_nothing(path, form):
    assert_right(lissom.load(form(path.read_bytes())), rows=1)
    assert not any(folder().iterdir())


@pytest.mark.usefixtures("no_temporary_files")
@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs memfd_create")
def test_a_file_that_is_only_memory_leaves_nothing(path):
    with open(os.memfd_create("model"), "wb", buffering=0) as file:
        file.write(path.read_bytes())
        assert_right(lissom.load(f"/proc/self/fd/{file.fileno()}"))
    assert not any(folder().iterdir())


def test_a_pickle_is_served_by_the_cache_but_adds_nothing(tmp_path, caplog):
    path = save(tmp_path / "model.onnx", save_as_external_data=True)
    data, before = pickle.dumps(lissom.load(path)), set(folder().iterdir())
    with caplog.at_level("INFO", "lissom"):
        twin = pickle.loads(data)
    assert "compiled" not in caplog.text
    assert_right(twin, rows=1)
    assert set(folder().iterdir()) == before
    for file in before:
        file.unlink()
    assert_right(pickle.loads(data))
    assert not any(folder().iterdir())


def test_a_model_from_memory_is_cached_when_that_is_asked_for(path, caplog):
    lissom.load(path.read_bytes(), cache=True)
    assert len(kept()) == len(kept("source")) == 1
    assert miss(caplog, path.read_bytes(), cache="require") is None


def test_the_drop_ins_cache_files_and_not_bytes(path, tmp_path):
    (lite := tmp_path / "model.tflite").write_bytes(Model(op("NEG", fed(2))).data)
    ort.InferenceSession(path.read_bytes()).run(None, {"x": X, "b": X})
    onnx_backend.prepare(onnx.load(path))
    litert.Interpreter(model_content=lite.read_bytes()).allocate_tensors()
    assert not any(folder().iterdir())
    ort.InferenceSession(path)
    litert.Interpreter(model_path=str(lite)).allocate_tensors()
    assert len(kept()) == 2
