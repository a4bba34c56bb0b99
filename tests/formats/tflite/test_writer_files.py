"""What a written file holds besides its arithmetic: interface, versions, stored weights, metadata."""

import io
import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from formats.tflite.builder import Model, fed, op
from formats.tflite.compare import PLAIN, XNNPACK, assert_close, interpreted
from formats.tflite.written import assert_writes, graph_of, kinds, normal, run_in_litert, tree, written
from lissom import UnsupportedError, ops
from lissom.formats.request import Request
from lissom.formats.tflite.read.reader import read
from lissom.formats.tflite.write import serialise
from lissom.graph import Graph, pointwise
from lissom.graph.interpreter import interpret
from lissom.ir.dtypes import F32, F64

FEEDS = {"x": normal(1, 5, 5, 32)}


def pruned_layers(x):
    def pruned(*shape):
        return x.graph.constant(normal(*shape) * (normal(*shape, seed=1) > 1))

    y = x.graph.add(ops.Conv(ops.Window.plain((3, 3)), channels_last=True), x, pruned(300, 3, 3, 32))
    return pointwise("relu", y) @ pruned(300, 24)


def test_the_interface_keeps_its_names_and_order():
    graph = Graph()
    z, unused, a = (graph.input(name, F32, ["batch", 2]) for name in ("z", "unused", "a"))
    twice = z * 2
    for name, y in {"y": twice, "again": twice, "passed": a, "fixed": graph.constant([1, 2])}.items():
        graph.output(name, y)
    data, feeds = written(graph), {name: normal(3, 2, seed=seed) for seed, name in enumerate(graph.inputs)}
    interpreter = Interpreter(model_content=data)
    assert [(x["name"], list(x["shape_signature"])) for x in interpreter.get_input_details()] == [
        (x.name, [-1, 2]) for x in (z, unused, a)
    ]
    assert_close(run_in_litert(data, feeds), expected := interpret(graph, feeds))
    found = interpreter.get_signature_runner("serving_default")(**feeds)
    assert_close({name: found[name] for name in expected}, expected)


def test_an_open_model_can_be_allocated_as_it_stands():
    graph = Graph()
    x = graph.input("x", F32, ["n", "h", "w", 1])
    graph.output("y", graph.add(ops.Pool(ops.Window.plain((7, 5)), "max", channels_last=True), x))
    interpreter = Interpreter(model_content=written(graph))
    interpreter.allocate_tensors()
    assert list(interpreter.get_output_details()[0]["shape"]) == [1, 1, 3, 1]


def test_operators_declare_the_version_that_has_their_features():
    def model(x):
        dilated = ops.Window((2, 2), (1, 1), (2, 2), ((0, 0), (0, 0)))
        x = x.graph.add(ops.Conv(dilated, 32, channels_last=True), x, x.graph.constant(normal(32, 2, 2, 1)))
        x = x.graph.add(ops.Conv(dilated, 2, channels_last=True), x, x.graph.constant(normal(4, 2, 2, 16)))
        return pointwise("tanh", x @ x.graph.constant(normal(4, 3) / 99))

    data = assert_writes(model, **FEEDS)
    versions = dict(zip(kinds(data), (code.version for code in tree(data).operatorCodes), strict=True))
    assert versions == {"DEPTHWISE_CONV_2D": 2, "CONV_2D": 6, "FULLY_CONNECTED": 5, "TANH": 1}


@pytest.mark.parametrize(
    ("storage", "share", "tolerance"),
    [
        ({"halve_weights": True}, 0.52, 1e-3),
        ({"sparse": True}, 0.25, 1e-5),
        ({"halve_weights": True, "sparse": True}, 0.17, 1e-3),
    ],
)
def test_weights_in_less_room(storage, share, tolerance):
    graph = graph_of(pruned_layers, **FEEDS)
    data, expected = written(graph, **storage), interpret(graph, FEEDS)
    assert len(data) < share * len(written(graph))
    assert kinds(data).count("DENSIFY") == 2 * ("sparse" in storage)
    for found in (run_in_litert(data, FEEDS, PLAIN), run_in_litert(data, FEEDS, XNNPACK), interpreted(data)(FEEDS)):
        assert_close(found, expected, tolerance)


def test_weights_beyond_float16_stay_as_they_are():
    graph = graph_of(lambda x: x @ x.graph.constant(normal(32, 4) * 1e6), **FEEDS)
    assert_close(run_in_litert(written(graph, halve_weights=True), FEEDS), interpret(graph, FEEDS))


def test_weights_too_large_for_a_flatbuffer_follow_it(monkeypatch):
    monkeypatch.setattr(serialise, "MOST_INLINE_BYTES", 1000)
    buffers = tree(assert_writes(pruned_layers, **FEEDS)).buffers
    assert [buffer.offset % 16 for buffer in buffers if buffer.size] == [0, 0, 0]


def test_metadata_labels_and_signature_survive():
    model = Model(op("TANH", fed(2, name="serving_default_x:0")))
    entries = {b"TFLITE_METADATA": b"\0\xffM001", b"author": "Zoë".encode(), b"min_runtime_version": b"1.5.0\0"}
    model.tree.metadata = [schema.MetadataT(name, len(model.tree.buffers) + n) for n, name in enumerate(entries)]
    model.tree.buffers += [schema.BufferT(data=list(content)) for content in entries.values()]
    model.tree.signatureDefs = [schema.SignatureDefT([schema.TensorMapT("x", 0)], [schema.TensorMapT("y", 1)], "run")]
    stream = io.BytesIO(model.data)
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")

    data = written(read(stream.getvalue(), Request()))
    found = tree(data)
    del entries[b"min_runtime_version"]
    assert {entry.name: bytes(found.buffers[entry.buffer].data) for entry in found.metadata} == entries
    assert zipfile.ZipFile(io.BytesIO(data)).read("labels.txt") == b"cat\ndog\n"
    assert Interpreter(model_content=data).get_signature_list() == {"run": {"inputs": ["x"], "outputs": ["y"]}}


def test_everything_inexpressible_is_listed_at_once():
    graph = Graph()
    x, wide = graph.input("x", F32, [2, "frames"]), graph.input("wide", F64, [2])
    for name in ("first", "second"):
        with graph.at(f"Exp {name!r}"):
            wide = pointwise("exp", wide)
    graph.output("a", wide)
    graph.output("b", graph.add_many(ops.Unique(graph.symbol(), True), x)[0])
    graph.output("c", graph.add(ops.Cumulative("prod", 1), x))
    with pytest.raises(UnsupportedError) as raised:
        written(graph)
    for part in ("Exp on float64, at Exp 'first' and 1 more", "Unique", "dimension frames", "--shape x=2x<frames>"):
        assert part in str(raised.value)


def test_a_sparse_matrix_is_written_as_weights():
    def product(x):
        parts = np.array([0, 1, 1, 3], np.int32), np.array([2, 0, 31], np.int32), normal(3)
        return x.graph.add(ops.SparseMatMul(32, 3), x, *map(x.graph.constant, parts))

    assert kinds(assert_writes(product, **FEEDS)) == ["FULLY_CONNECTED"]
