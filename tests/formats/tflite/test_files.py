"""The file as a whole: its interface, its ways to store weights, and damage."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import lissom
from formats.tflite.builder import SAME, Model, Subgraph, Tensor, constant, fed, given, op, weights
from formats.tflite.compare import assert_agrees, interpreted
from lissom.errors import InputError, ModelError, UnsupportedError
from lissom.formats.request import Request
from lissom.formats.tflite.read.reader import read
from lissom.formats.tflite.read.registry import REGISTRY
from lissom.graph.interpreter import interpret
from lissom.graph.structure import Unpinned


def network():
    image = fed(1, 6, 6, 2, name="image", signature=(-1, -1, -1, 2))
    steps = {"padding": SAME, "stride_h": 2, "stride_w": 2}
    features = op("CONV_2D", image, weights(3, 3, 3, 2), weights(3), out=Tensor(name="features"), **steps)
    size = op("SLICE", op("SHAPE", image, out="int32", out_type=2), [1], [2])
    resized = op("RESIZE_BILINEAR", features, size, out=Tensor(name="resized"), align_corners=True)
    return Model([resized, op("MEAN", features, [1, 2], out=Tensor(name="pooled"), keep_dims=False)])


def sparse(dense, order, block, compressed):
    """A constant whose levels walk the axes in `order`; those in `compressed` leave out what is all zeros."""
    grid = [n // b for n, b in zip(dense.shape, block, strict=True)]
    blocked = [axis for axis, side in enumerate(block) if side > 1]
    split = dense.reshape(grid[0], block[0], grid[1], block[1]).transpose(0, 2, 1, 3)
    parts, levels = split.reshape(*grid, *(block[axis] for axis in blocked)).transpose(order)[None], []
    for level in range(len(order)):
        if level in compressed:
            kept = parts.reshape(*parts.shape[:2], -1).any(-1)
            segments = schema.Int32VectorT([0, *kept.sum(1).cumsum()])
            levels.append(
                schema.DimensionMetadataT(1, 0, 1, segments, 3, schema.Uint8VectorT(kept.nonzero()[1].tolist()))
            )
            parts = parts[kept]
        else:
            levels.append(schema.DimensionMetadataT(0, parts.shape[1]))
            parts = parts.reshape(-1, *parts.shape[2:])
    sparsity = schema.SparsityParametersT(order, blocked, levels)
    return Tensor(dense.dtype.name, dense.shape, "constant", parts, sparsity=sparsity)


def pruned(dtype):
    rng = np.random.default_rng(0)
    return (rng.integers(1, 9, (6, 8)) * (rng.random((6, 8)) < 0.2)).astype(dtype)


def test_every_importer_has_a_test():
    tested = {
        name for path in Path(__file__).parent.glob("test_*.py") for name in re.findall(r'"(\w+)"', path.read_text())
    }
    assert REGISTRY.importers.keys() - tested == set()
    assert sum(not importer.custom for importer in REGISTRY.importers.values()) >= 120


def test_one_graph_serves_every_size():
    rng = np.random.default_rng(0)
    shapes = [(1, 6, 6, 2), (3, 7, 4, 2), (2, 1, 9, 2)]
    assert_agrees(network(), feeds=[{"image": rng.random(shape, np.float32)} for shape in shapes])


def test_names_and_origins():
    graph = read(network().data, Request(shapes={"image": (1, 4, 6, 2)}))
    assert list(graph.inputs) == ["image"]
    assert [(name, x.shape) for name, x in graph.outputs.items()] == [("resized", (1, 4, 6, 3)), ("pooled", (1, 3))]
    assert graph.nodes[0].origin == ("CONV_2D 'features'",)


def test_any_tensor_can_be_an_output():
    graph = read(network().data, Request(outputs=["features"]))
    assert list(graph.outputs) == ["features"]
    assert {node.label for node in graph.nodes} == {"CONV_2D 'features'"}
    with pytest.raises(InputError, match=r"no tensor 'feature'.*'features'"):
        read(network().data, Request(outputs=["feature"]))


def test_namesakes_stay_apart():
    graph = read(Model(op("SUB", fed(2, name="x"), fed(2, name="x"))).data, Request())
    assert list(graph.inputs) == ["x", "x_1"]


def test_an_input_that_shapes_the_graph_must_be_pinned():
    data = Model(op("TRANSPOSE", fed(2, 3, name="x"), given([1, 0], name="axes"), out=Tensor(name="y"))).data
    with pytest.raises(Unpinned) as caught:
        read(data, Request())
    assert (caught.value.values, list(caught.value.outputs)) == ({"axes"}, ["y"])
    assert read(data, Request(values={"axes": [1, 0]})).outputs["y"].shape == (3, 2)


def test_the_first_signature_is_read():
    model = Model(op("FlexSave", fed(2), custom=b""))
    index = model.add(Subgraph([op("NEG", fed(2, name="x"), out=Tensor(name="y"))]))
    names = [schema.TensorMapT("audio", 0)], [schema.TensorMapT("score", 1)]
    model.tree.signatureDefs = [schema.SignatureDefT(*names, "infer", index), schema.SignatureDefT([], [], "save", 0)]
    graph = read(model.data, Request())
    assert list(graph.outputs) == ["y"]
    assert json.loads(graph.metadata["tflite.signatures"]) == {
        "infer": {"subgraph": 1, "inputs": {"audio": "x"}, "outputs": {"score": "y"}},
        "save": {"subgraph": 0, "inputs": {}, "outputs": {}},
    }


def test_any_signature_loads_under_its_own_names():
    model = Model(op("FlexSave", fed(2), custom=b""))
    index = model.add(Subgraph([op("NEG", fed(2, name="x"), out=Tensor(name="y"))]))
    names = [schema.TensorMapT("audio", 0)], [schema.TensorMapT("score", 1)]
    model.tree.signatureDefs = [schema.SignatureDefT([], [], "save", 0), schema.SignatureDefT(*names, "infer", index)]
    assert lissom.load(model.data, signature="infer").run({"audio": [1, -2]})["score"].tolist() == [-1, 2]
    assert lissom.load(lissom.read(model.data, signature="infer")).run({"audio": [1, -2]})["score"].tolist() == [-1, 2]
    with pytest.raises(InputError, match="it has 'save', 'infer'"):
        lissom.load(model.data, signature="train")


@pytest.mark.parametrize("unset", ["builtinCode", "deprecatedBuiltinCode"])
def test_either_opcode_field_will_do(unset):
    model = Model(op("MUL", fed(3), fed(3)))
    setattr(model.tree.operatorCodes[0], unset, 0)
    assert_agrees(model)


def test_weights_may_follow_the_flatbuffer():
    model = Model(op("ADD", fed(3), weights(3)))
    buffer = model.tree.buffers[1]
    appended, buffer.data, buffer.offset, buffer.size = buffer.data.tobytes(), None, 1024, 12
    data = model.data.ljust(1024, b"\0") + appended
    (found,) = interpreted(data)({"t0": np.zeros(3, np.float32)}).values()
    assert found.tobytes() == appended
    with pytest.raises(ModelError, match="truncated"):
        read(data[:-1], Request())


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize(
    "layout",
    [([0, 1], (1, 1), [1]), ([1, 0], (1, 1), [0, 1]), ([0, 1, 2], (1, 4), [1]), ([1, 0, 3, 2], (3, 2), [1])],
    ids=["rows", "columns", "1x4 blocks", "3x2 blocks by column"],
)
def test_densify(dtype, layout):
    model = Model(op("RESHAPE", op("DENSIFY", sparse(pruned(dtype), *layout)), [6, 8]))
    (found,) = interpret(read(model.data, Request()), {}).values()
    np.testing.assert_array_equal(found, pruned(dtype), strict=True)
    assert_agrees(model)


def test_unsupported_operators_are_listed_together():
    x = op("FlexErf", op("FlexErf", fed(2), custom=b""), custom=b"")
    with pytest.raises(UnsupportedError) as caught:
        read(Model(op("SKIP_GRAM", op("ADD", x, x, custom=b""))).data, Request())
    assert str(caught.value).endswith("'ADD' (custom), 'FlexErf' (TensorFlow) x2, SKIP_GRAM")


@pytest.mark.parametrize(
    ("output", "complaint"),
    [
        (op("FULLY_CONNECTED", fed(1, 16), weights(4, 16), None, weights_format=1), "weights_format"),
        (op("ADD", fed(2), fed(2), fused_activation_function=5), "SIGN_BIT"),
        (op("MUL", fed(2, dtype="complex64"), fed(2, dtype="complex64")), "complex"),
        (op("RESHAPE", fed(2, dtype="string"), [2, 1]), "STRING"),
    ],
)
def test_what_would_be_a_guess_is_refused(output, complaint):
    with pytest.raises(UnsupportedError, match=complaint):
        read(Model(output).data, Request())


def bad_sparse(field, position, value):
    tensor = sparse(pruned("float32"), [0, 1], (1, 1), [1])
    getattr(tensor.sparsity.dimMetadata[1], field).values[position] = value
    return op("DENSIFY", tensor)


@pytest.mark.parametrize(
    ("output", "complaint"),
    [
        (op("NEG", replace(constant([1.0, 2.0]), shape=(3,))), "needs 12 bytes"),
        (op("NEG", replace(constant([1.0, 2.0]), shape=(2**30, 2**30))), "bytes of constants and state"),
        (op("NEG", Tensor(shape=(2,), name="lost")), "'lost' has no data"),
        (op("NEG", fed(2**30, 2**30)), "too large"),
        (op("NEG", fed(2), out="int32"), "declared as int32"),
        (op("ADD", fed(2), None), "ADD 't1': input 1 .* is required"),
        (op("ADD", fed(2), fed(3)), "ADD 't2'"),
        (op("SOFTMAX", fed(2)), "beta is required"),
        (op("CONV_2D", fed(1, 4, 4, 1), weights(1, 1, 1, 1), padding=SAME, stride_h=0), "must be positive"),
        (op("UNPACK", fed(2), num=2**30, axis=0), "parts for 1 outputs"),
        (op("DEQUANTIZE", fed(2, dtype="int8", scale=1.0, zero=300), out="float32"), "zero point"),
        (bad_sparse("arrayIndices", 0, 8), "index outside"),
        (bad_sparse("arraySegments", 1, 99), "disordered segments"),
    ],
)
def test_contradictions_are_named(output, complaint):
    with pytest.raises(ModelError, match=complaint):
        read(Model(output).data, Request())


def test_a_fault_that_no_check_foresaw_names_its_operator(monkeypatch):
    monkeypatch.setattr("lissom.formats.tflite.read.importers.pointwise.pointwise", lambda *_: 1 // 0)
    with pytest.raises(ModelError, match="NEG 't1': invalid operands"):
        read(Model(op("NEG", fed(2))).data, Request())


def test_a_bad_index_is_named():
    model = network()
    model.tree.subgraphs[0].operators[0].inputs[1] = 99
    with pytest.raises(ModelError, match="tensor 99"):
        read(model.data, Request())


def test_truncated_files_are_refused():
    data = network().data
    for length in range(0, len(data) - 32, 7):
        with pytest.raises(ModelError):
            read(data[:length], Request())


def test_damage_gives_a_graph_or_a_proper_error():
    data, rng, refused = network().data, np.random.default_rng(0), 0
    for _ in range(400):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(8, len(data), 2)] = rng.choice([0, 1, 2, 127, 128, 255], 2)
        try:
            read(damaged.tobytes(), Request())
        except (ModelError, UnsupportedError):
            refused += 1
    assert 100 < refused < 400
