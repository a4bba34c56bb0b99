"""Files, good and bad."""

import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from cache.layers import python
from formats.onnx.models import evaluate, model, noise, operators
from lissom import load_decoder
from lissom.errors import InputError, LissomError, ModelError, UnsupportedError
from lissom.formats import Request
from lissom.graph.structure import Unpinned
from lissom.ir.dims import symbol_name
from lissom.loading.graphs import graph_of

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
X, W = noise(2, 4), noise(4, 8)


def read(source, request=None):
    return graph_of(source, request or Request())


def linear():
    return model("h = MatMul(x, w) y = Relu(h)", "float[n, 4] x", w=W)


def assert_is_linear(graph):
    np.testing.assert_array_equal(evaluate(graph, x=X)[0], np.maximum(X @ W, 0))


@pytest.fixture
def split_model(tmp_path):
    """A model whose weights are in w.data."""
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "m.onnx"
    onnx.save(linear(), path, save_as_external_data=True, location="w.data", size_threshold=0)
    return path


def test_every_kind_of_source(tmp_path):
    path = tmp_path / "misnamed.tflite"
    path.write_bytes(linear().SerializeToString())
    for source in (path, str(path), path.read_bytes(), bytearray(path.read_bytes()), linear()):
        assert_is_linear(read(source))
    with pytest.raises(InputError, match="not int"):
        read(3)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is empty"),
        (LFS_POINTER, "Git LFS pointer"),
        (b"\x14\0\0\0ORTM" + bytes(20), r"\.ort format"),
        (b"GGUF\3\0\0\0" + bytes(16), "a GGUF file.*model builder"),
        (b'\x40\0\0\0\0\0\0\0{"w":{"dtype":"F32"', "a safetensors file.*export onnx"),
        (b'<?xml version="1.0"?>\n<net name="m" version="11">', "an OpenVINO IR.*load the ONNX"),
        (b"<!DOCTYPE html>", "a web page"),
        (b"# A read-me", "not an ONNX or TFLite model"),
        (linear().SerializeToString()[:-60], "cut short"),
        (b"\x08\x07", "holds no graph"),
    ],
)
def test_other_files_are_told_for_what_they_are(tmp_path, data, message):
    (tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(ModelError, match=f"m.onnx .*{message}"):
        read(tmp_path / "m.onnx")


def test_a_pytorch_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.pt", "w") as archive:
        archive.writestr("m/data.pkl", b"")
    with pytest.raises(ModelError, match="PyTorch checkpoint"):
        read(tmp_path / "m.pt")


def test_unreadable_paths(tmp_path):
    for path in (tmp_path, tmp_path / "absent.onnx"):
        with pytest.raises(ModelError, match="cannot read"):
            read(path)


def test_external_data_follows_the_links_of_a_cache(split_model, tmp_path):
    assert_is_linear(read(split_model))
    for name in ("m.onnx", "w.data"):
        link = split_model.with_name(name)
        link.symlink_to(link.rename(tmp_path / f"blob-of-{name}"))
    assert_is_linear(read(split_model))


def test_a_folder_of_other_weights_is_no_decoder(tmp_path):
    (tmp_path / "model.gguf").write_bytes(b"GGUF\3\0\0\0")
    with pytest.raises(ModelError, match=r"model\.gguf is a GGUF file"):
        load_decoder(tmp_path)


def test_faulty_external_data(split_model):
    data = split_model.with_name("w.data")
    with pytest.raises(ModelError, match="load the model by its path"):
        read(split_model.read_bytes())
    for contents, message in [(b"", "cut short"), (bytes(100), "cut short"), (LFS_POINTER, "a Git LFS pointer")]:
        data.write_bytes(contents)
        with pytest.raises(ModelError, match=f"'w.data' is {message}"):
            read(split_model)
    data.unlink()
    with pytest.raises(ModelError, match=r"'w\.data' is missing"):
        read(split_model)


def test_external_data_stays_in_the_folder(split_model, tmp_path):
    outside = split_model.with_name("w.data").rename(tmp_path / "w.data")
    proto = onnx.load(split_model, load_external_data=False)
    for location in ("../w.data", str(outside)):
        proto.graph.initializer[0].external_data[0].value = location
        split_model.write_bytes(proto.SerializeToString())
        with pytest.raises(ModelError, match="outside the model's folder"):
            read(split_model)


def with_sparse_weights(indices, shape=(2, 2)):
    proto = model("y = Identity(w)", "")
    values = numpy_helper.from_array(np.float32([5, 7]), "w")
    proto.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), shape)
    )
    return proto


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
def test_sparse_initializers(indices):
    assert evaluate(read(with_sparse_weights(indices)))[0].tolist() == [[0, 5], [7, 0]]


def test_a_sparse_scalar_has_one_place():
    with pytest.raises(ModelError, match="repeats"):
        read(with_sparse_weights(np.zeros((2, 0), np.int64), shape=()))


@pytest.mark.parametrize("indices", [[1, 4], [-1, 2], [1, 1], [[0, 2], [1, 0]], [1, 2, 3]])
def test_faulty_sparse_indices(indices):
    with pytest.raises(ModelError, match="initializer 'w'"):
        read(with_sparse_weights(indices))


def test_a_tiny_file_cannot_fill_the_memory():
    with pytest.raises(UnsupportedError, match="exceeds"):
        read(with_sparse_weights([1, 2], (1 << 16, 1 << 16)))
    assert operators(read(model("y = ConstantOfShape(s)", "", s=[1 << 16, 1 << 16]))) == ["Expand"]


def test_a_chain_of_folds_stops_growing():
    doubling = " ".join(f"x{i + 1} = Concat<axis=0>(x{i}, x{i})" for i in range(24))
    graph = read(model(doubling, "", outputs="x24", x0=[1.0]))
    assert operators(graph) == ["Concat"] * 2
    assert operators(graph.copy()) == ["Concat"] * 2


def test_all_unsupported_operators_are_listed_at_once():
    branches = "then_branch = a () => (p) { p = local.Inner(x) }, else_branch = b () => (q) { q = Relu(x) }"
    proto = model(f"h = Frobnicate(x) g = local.Twiddle(h) y = If<{branches}>(g)", "float[2] x")
    with pytest.raises(UnsupportedError, match=r"Frobnicate \(ai.onnx opset 21\), Inner .*, Twiddle \(local opset 1\)"):
        read(proto)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu(ghost)", "Relu 'y': nothing produces the tensor 'ghost'"),
        ("a = Relu(y) y = Relu(a)", "depends on its own result"),
        ("y = Relu(x) y = Neg(x)", "already comes from another node"),
        ("a, y = Relu(x)", "there is no output 1"),
    ],
)
def test_faulty_wiring(body, message):
    with pytest.raises(ModelError, match=message):
        read(model(body, "float[2] x"))


def test_unsorted_nodes_newer_opsets_and_unused_unknowns():
    proto = model("y = Relu(h) unused = Frobnicate(x) h = MatMul(x, w)", "float[n, 4] x", opset=99, w=W)
    proto.ir_version = 99
    assert_is_linear(read(proto))


def test_any_tensor_can_be_an_output():
    graph = read(linear(), Request(outputs=["h", "x"]))
    assert operators(graph) == ["MatMul"]
    assert (graph.nodes[0].origin, graph.nodes[0].output.name) == (("MatMul 'h'",), "h")
    np.testing.assert_equal(evaluate(graph, x=X), [X @ W, X])
    with pytest.raises(InputError, match="no tensor 'hh'; similar names are 'h'"):
        read(linear(), Request(outputs=["hh"]))


def test_an_initializer_that_doubles_as_an_input():
    proto = model("y = Add(x, b)", "float[1] x, float[1] b", b=[1.0])
    assert list(read(proto).inputs) == ["x"]
    assert evaluate(read(proto), x=[1.0])[0] == 2
    assert evaluate(read(proto, Request(values={"b": [5]})), x=[1.0])[0] == 6


def test_declared_shapes_are_only_hints():
    graph = read(model("y = Concat<axis=0>(a, b)", "float[n] a, float[n] b, float[-1] c", outputs="float[7, 7] y"))
    assert len({symbol_name(known.shape[0]) for known in graph.signature.values()} - {None}) == 3
    assert evaluate(graph, a=[1.0], b=[2.0, 3.0], c=[0.0])[0].tolist() == [1, 2, 3]


def test_a_need_to_specialise_reports_the_declared_outputs():
    with pytest.raises(Unpinned) as caught:
        read(model("y = ReduceSum(x, axes) z = Neg(y)", "float[2, 3] x, int64[1] axes", outputs="float[2, 1] y, z"))
    assert caught.value.values == {"axes"}
    assert {name: str(known) for name, known in caught.value.outputs.items()} == {"y": "float32[2, 1]", "z": "None"}


def test_damaged_files_raise_only_our_errors():
    body = "c = Conv<pads=[1, 1, 1, 1]>(x, w) p = MaxPool<kernel_shape=[2, 2]>(c) r = Reshape(p, s) y = Softmax(r)"
    intact = model(body, "float[n, 1, 4, 4] x", w=noise(1, 1, 2, 2), s=[0, -1]).SerializeToString()
    rng, refused = np.random.default_rng(0), 0
    for _ in range(1500):
        damaged = np.frombuffer(intact, np.uint8).copy()
        damaged[rng.integers(len(intact))] = rng.integers(256)
        try:
            read(damaged.tobytes())
        except LissomError:
            refused += 1
    assert refused > 500


def test_a_usual_model_needs_neither_the_fallback_nor_a_writer(tmp_path):
    onnx.save(linear(), tmp_path / "m.onnx")
    script = "import sys, lissom; lissom.load(sys.argv[1], cache=False); print(*sys.modules)"
    modules = python(script, tmp_path / "m.onnx", check=True).stdout.split()
    unneeded = ("scipy", "onnx.reference", *(f"lissom.formats.onnx.{x}" for x in ("fallback", "routines", "write")))
    assert [name for name in modules if name.startswith(unneeded)] == []
