"""Large tensors stay in the model's file."""

import os
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import lissom
from engine.systems import on_linux
from formats.onnx.models import evaluate, model, noise
from lissom.cache.snapshots import Snapshot
from lissom.formats import Request
from lissom.formats.files import Blob
from lissom.formats.onnx.wire import without_weights
from lissom.loading.graphs import graph_of
from lissom.loading.source import open_source

X, V, W = noise(1, 600), noise(600, 1000), noise(1000, 600)


def two_layers():
    return model("h = MatMul(x, v) y = MatMul(h, w)", "float[1, 600] x", v=V, w=W)


def assert_is_two_layers(result):
    np.testing.assert_allclose(result, X @ V @ W, atol=1e-2)


@pytest.fixture(params=["embedded", "external", "tflite"])
def path(request, tmp_path):
    if request.param == "tflite":
        lissom.write(lissom.read(two_layers()), tmp_path / "m.tflite")
        return tmp_path / "m.tflite"
    onnx.save(two_layers(), tmp_path / "m.onnx", save_as_external_data=request.param == "external", location="data")
    return tmp_path / "m.onnx"


@on_linux
def test_each_tensor_has_a_mapping_and_no_descriptor(path):
    def is_mapped(address):
        lines = (line.split() for line in Path("/proc/self/maps").read_text().splitlines())
        spans = ([int(end, 16) for end in span.split("-")] for span, mode, *_ in lines if mode == "r--s")
        return any(start <= address < end for start, end in spans)

    source = open_source(path, Request(), None)
    descriptors = len(os.listdir("/proc/self/fd"))
    graph = graph_of(source.readable(), Request())
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    assert_is_two_layers(evaluate(graph, x=X)[0])
    weights = [x for node in graph.nodes for x in node.inputs if x.constant is not None and x.constant.size == V.size]
    addresses = [x.constant.ctypes.data for x in weights]
    weights[0].constant = None
    assert list(map(is_mapped, addresses)) == [False, True]


def test_a_graph_outlives_its_files(path):
    graph = lissom.read(path)
    for file in path.parent.glob("[md]*"):
        file.write_bytes(b"overwritten")
    assert_is_two_layers(lissom.load(graph)(X))


def test_constants_in_branches_stay_in_the_file_too():
    proto = model("y = If<then_branch = a () => (p) {}, else_branch = b () => (q) {}>(c)", "bool c")
    then, otherwise = (attribute.g for attribute in proto.graph.node[0].attribute)
    then.node.append(helper.make_node("Constant", [], ["p"], value=numpy_helper.from_array(V)))
    otherwise.initializer.append(numpy_helper.from_array(-V, "q"))
    data = proto.SerializeToString()
    assert len(without_weights(Blob(data))) < 1000
    for flag, expected in (True, V), (False, -V):
        np.testing.assert_array_equal(evaluate(graph_of(data, Request(values={"c": flag})))[0], expected)


def test_the_fallback_keeps_its_tensors():
    keys = np.arange(10_000)
    proto = model("y = ai.onnx.ml.LabelEncoder(x)", "int64[2] x")
    proto.opset_import[-1].version = 4
    for name, array in ("keys_tensor", keys), ("values_tensor", -keys), ("default_tensor", keys[:1]):
        proto.graph.node[0].attribute.append(helper.make_attribute(name, numpy_helper.from_array(array)))
    assert evaluate(graph_of(proto.SerializeToString(), Request()), x=[3, 9999])[0].tolist() == [-3, -9999]


def test_damage_is_judged_as_the_parser_would(monkeypatch):
    def outcome(data):
        try:
            return [x.constant.tobytes() for x in graph_of(data, Request()).outputs.values()]
        except lissom.LissomError as error:
            return str(error)

    intact = model("y = Identity(w)", "", w=noise(1 << 14)).SerializeToString()
    rng = np.random.default_rng(0)
    files = [intact[:end] for end in (30, 1000, -30, -1)]
    for position in rng.integers(-60, 70, 300):
        files.append(damaged := bytearray(intact))
        damaged[position] = rng.integers(256)
    found = list(map(outcome, files))
    monkeypatch.setattr("lissom.formats.onnx.read.reader.without_weights", Blob.view)
    assert found == list(map(outcome, files))


def test_a_snapshot_needs_no_thread(tmp_path, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    (file := tmp_path / "large").write_bytes(data := W.tobytes() * 4)
    threaded = Snapshot.of_file(file, None, meanwhile=lambda: None)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    alone = Snapshot.of_file(file, None, meanwhile=lambda: None)
    assert (alone.digest, alone.blob().view()[:], threaded.blob().view()[:]) == (threaded.digest, data, data)
