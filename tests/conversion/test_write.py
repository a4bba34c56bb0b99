"""`lissom.write`: what is stored, and what is left when it fails."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import lissom
from engine.systems import on_posix
from formats.onnx.models import noise
from lissom.checking.peers import first_call
from lissom.formats.onnx.write import weights

X = noise(2, 200)
BOTH = pytest.mark.parametrize("name", ["model.onnx", "model.tflite"])


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path / "out")


def layer(matrix):
    graph = lissom.Graph()
    graph.output("y", graph.input("x", [2, 200]) @ matrix)
    return graph


def assert_computes(name, matrix):
    np.testing.assert_allclose(first_call(Path(name), {"x": X})["y"], X @ matrix, atol=1e-4)


def folder():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@BOTH
def test_a_built_graph_is_written_and_left_as_it_was(name):
    graph = lissom.Graph()
    x = graph.input("x", ["batch", 3, 6, 6])
    graph.output("y", graph.conv2d(x, noise(4, 3, 3, 3), noise(4), padding="same", mode="symmetric") * 2)
    before, feeds = str(graph), {"x": noise(2, 3, 6, 6)}
    lissom.write(graph, name)
    assert (str(graph), list(folder())) == (before, [name])
    np.testing.assert_allclose(first_call(Path(name), feeds)["y"], lissom.load(graph).run(feeds)["y"], atol=1e-4)


@BOTH
def test_float16_weights_take_half_the_space(name):
    lissom.write(layer(matrix := noise(200, 100)), name, weights="float16")
    assert Path(name).stat().st_size < 0.55 * matrix.nbytes
    assert_computes(name, matrix.astype(np.float16))


def test_weights_beyond_float16_stay_whole():
    lissom.write(layer(noise(200, 100) * 1e6), "model.onnx", weights="float16")
    assert [tensor.data_type for tensor in onnx.load("model.onnx").graph.initializer] == [onnx.TensorProto.FLOAT]


@BOTH
@pytest.mark.parametrize("wrap", [np.asarray, lambda dense: lissom.Tensor(dense).to(lissom.Layout.SPARSE_CSR)])
def test_sparse_weights_stay_sparse(name, wrap):
    matrix = np.where(noise(200, 100) > 1.5, noise(200, 100), 0)
    lissom.write(layer(wrap(matrix)), name, store="sparse")
    assert Path(name).stat().st_size < 0.3 * matrix.nbytes
    assert_computes(name, matrix)
    np.testing.assert_allclose(lissom.load(name)(X), X @ matrix, atol=1e-4)
    if name.endswith(".onnx"):
        onnx.checker.check_model(name, full_check=True)


def test_weights_that_pass_the_limit_go_into_a_file_of_their_own(monkeypatch):
    monkeypatch.setattr(weights, "MOST_MESSAGE_BYTES", 50_000)
    for matrix in (noise(200, 100), noise(100, 200).T):
        lissom.write(layer(matrix), "model.onnx")
        assert {name: len(content) > 50_000 for name, content in folder().items()} == {
            "model.onnx": False,
            "model.onnx.data": True,
        }
        onnx.checker.check_model("model.onnx", full_check=True)
        assert_computes("model.onnx", matrix)
    lissom.write(lissom.read("model.onnx"), "model.onnx")
    assert_computes("model.onnx", matrix)


def test_a_failure_at_the_last_step_brings_the_old_weights_back(monkeypatch):
    monkeypatch.setattr(weights, "MOST_MESSAGE_BYTES", 50_000)
    lissom.write(layer(noise(200, 100)), "model.onnx")
    before, replace = folder(), os.replace

    def refuse_the_model(source, destination):
        if Path(destination).suffix == ".onnx":
            raise PermissionError(13, "Permission denied")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", refuse_the_model)
    with pytest.raises(lissom.InputError, match=r"cannot write model\.onnx: Permission denied"):
        lissom.write(layer(noise(200, 101)), "model.onnx")
    assert folder() == before


def test_the_weights_of_a_renamed_model_are_not_overwritten(monkeypatch):
    monkeypatch.setattr(weights, "MOST_MESSAGE_BYTES", 50_000)
    lissom.write(layer(matrix := noise(200, 100)), "model.onnx")
    Path("model.onnx").rename("old.onnx")
    with pytest.raises(lissom.InputError, match=r"model\.onnx\.data is in the way"):
        lissom.write(layer(noise(200, 101)), "model.onnx")
    assert_computes("old.onnx", matrix)


@on_posix
def test_a_link_and_its_files_mode_stay():
    Path("real.onnx").touch(0o600)
    Path("link.onnx").symlink_to("real.onnx")
    lissom.write(layer(matrix := noise(200, 3)), "link.onnx")
    assert Path("link.onnx").is_symlink()
    assert Path("real.onnx").stat().st_mode & 0o777 == 0o600
    assert_computes("real.onnx", matrix)


@pytest.mark.parametrize(
    ("name", "options", "complaint"),
    [
        ("model.pb", {}, "must end in .onnx or .tflite"),
        ("missing/model.onnx", {}, r"cannot write missing.model\.onnx: "),
        (None, {}, "takes a path"),
        ("model.onnx", {"opset": 9}, "opset must be from 13"),
        ("model.tflite", {"opset": 20}, "only an ONNX file"),
        ("model.onnx", {"weights": "int8"}, "weights must be one of"),
        ("model.onnx", {"store": True}, "store must be one of"),
        ("model.onnx", {"io": "int4"}, "io must be one of"),
        ("model.onnx", {"io": "int8"}, "cannot make 'x', 'y' int8"),
    ],
)
def test_bad_arguments_change_nothing(name, options, complaint):
    Path("model.onnx").write_bytes(b"old")
    with pytest.raises(lissom.InputError, match=complaint):
        lissom.write(layer(noise(200, 3)), name, **options)
    assert folder() == {"model.onnx": b"old"}
