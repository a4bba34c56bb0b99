"""The metadata keys in converted files. Users keep those files, so every literal here holds for all releases."""

import json
import zipfile

import onnx
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import lissom

SIGNATURE = {"subgraph": 0, "inputs": {"image": "x"}, "outputs": {"scores": "y"}}
PROPERTIES = {
    "author": "Zoë",
    "tflite.base64.TFLITE_METADATA": "AP9NMDAx+/8=",
    "tflite.archive.labels/en.txt": "Y2F0CmRvZwo=",
    "tflite.signatures": '{"classify": {"subgraph": 0, "inputs": {"image": "x"}, "outputs": {"scores": "y"}}}',
}
ENTRIES = {
    b"author": b"Zo\xc3\xab",
    b"TFLITE_METADATA": b"\0\xffM001\xfb\xff",
    b"onnx.doc_string": b"Pets.",
    b"onnx.domain": b"org.example",
    b"onnx.model_version": b"12",
}


def graph_with(properties):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 20], doc_string: "Pets.", domain: "org.example", model_version: 12>
        model (float[2] x) => (float[2] y) { y = Tanh(x) }""")
    onnx.helper.set_model_props(model, properties)
    return lissom.read(model)


def test_the_keys_are_read_and_written_as_documented(tmp_path):
    lissom.write(graph_with(PROPERTIES), there := tmp_path / "model.tflite")
    tree = schema.ModelT.InitFromPackedBuf(there.read_bytes(), 0)
    assert {entry.name: bytes(tree.buffers[entry.buffer].data) for entry in tree.metadata} == ENTRIES
    with zipfile.ZipFile(there) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == {"labels/en.txt": b"cat\ndog\n"}
    assert Interpreter(str(there)).get_signature_list() == {"classify": {"inputs": ["image"], "outputs": ["scores"]}}

    lissom.write(lissom.read(there), tmp_path / "model.onnx")
    back = onnx.load(tmp_path / "model.onnx")
    assert {entry.key: entry.value for entry in back.metadata_props} == PROPERTIES
    assert (back.doc_string, back.domain, back.model_version) == ("Pets.", "org.example", 12)


def test_signatures_that_are_left_behind_draw_a_warning(tmp_path):
    signatures = json.dumps({"classify": SIGNATURE, "train": SIGNATURE | {"subgraph": 1}})
    with pytest.warns(UserWarning, match="without the signatures 'train'$"):
        lissom.write(graph_with({"tflite.signatures": signatures}), tmp_path / "model.tflite")


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_a_loaded_model_has_the_metadata_and_its_labels_as_text(tmp_path, suffix):
    lissom.write(graph_with(PROPERTIES | {"tflite.archive.icon": "AP8="}), path := tmp_path / f"model.{suffix}")
    for cache in True, "require":
        found = lissom.load(path, cache=cache).metadata
        assert (found["author"], found["labels/en.txt"], found["onnx.doc_string"]) == ("Zoë", "cat\ndog\n", "Pets.")
        assert found["tflite.archive.icon"] == "AP8=" and "icon" not in found
