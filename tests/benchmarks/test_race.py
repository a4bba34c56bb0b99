import hashlib
from contextlib import closing
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from benchmarks import chart, tables, zoo
from benchmarks.contestant import Contestant, EngineError, as_arrays
from benchmarks.race import _unpadded, race
from benchmarks.results import Entry, Results
from ops.single_node import Fixed, single_node


def entry(model, engine, threads, *milliseconds, deviation=0.0):
    return Entry(model, engine, threads, [ms / 1e3 for ms in milliseconds], 1.0, 10**8, deviation)


@pytest.fixture
def results():
    entries = [
        entry("a", "lissom", 1, 9, 2),
        entry("a", "onnxruntime", 1, 20),
        entry("a", "openvino", 1, 16, 30, deviation=0.5),
        entry("b", "lissom", 1, 4),
        entry("b", "litert", 1, 2),
        Entry("b", "openvino", 1, error="no such operator"),
        entry("c", "lissom", 1, 1, deviation=2e-3),
        entry("c", "litert", 1, 100),
    ]
    return Results("race", "A <fast> chip", {"lissom": "1"}, dict.fromkeys("abc", 10**6), entries)


def test_best_rounds_are_compared_and_only_lissom_is_disqualified(results):
    assert results.speeds(1) == {"a": 8, "b": 0.5}


def test_tables_show_losses_and_faults(results):
    text = tables.markdown(results)
    assert "Geometric mean over 2 of 3 models: **2.00x**. Lowest: 0.50x on b." in text
    assert "OpenVINO on b: no such operator" in text
    assert "Lissom on c: outputs differ" in text


def test_the_chart_is_drawn_from_the_json(results, tmp_path):
    results.save(tmp_path / "race.json")
    picture = ElementTree.fromstring(chart.svg(Results.read(tmp_path / "race.json")))
    assert {"8.00x", "0.50x", "no result", "2.00x", "A <fast> chip"} <= set(picture.itertext())


def test_a_real_race(pytestconfig):
    feeds = {"image": np.random.default_rng(0).random((1, 1, 8, 8), np.float32)}
    entries = race("digits", pytestconfig.rootpath / "examples/digits.onnx", feeds, [1], rounds=2, seconds=0)
    assert {"lissom", "onnxruntime"} <= {entry.engine for entry in entries}
    for found in entries:
        assert found.agrees, found
        assert len(found.rounds) == 2
        assert found.peak_bytes > 10**7


def test_a_quantised_model_is_judged_by_its_distance_from_the_reference():
    near, far = (
        Entry(model, "lissom", 1, [1.0], 1.0, 1, 0.5, distance=x, allowed=2) for model, x in [("a", 2), ("b", 3)]
    )
    peers = [
        entry(model, engine, 1, ms)
        for model in "ab"
        for engine, ms in [("onnxruntime", 500), ("onnxruntime-exact", 900)]
    ]
    results = Results("race", "A chip", {}, dict.fromkeys("ab", 1), [near, far, *peers])
    assert results.speeds(1) == {"a": 0.5}
    text = tables.markdown(results)
    assert "ONNX Runtime (exact sums)" in text
    assert "Lissom on b: outputs lie 3 from the reference result, where 2 is allowed" in text


def test_a_real_quantised_race_has_a_peer_with_exact_sums(tmp_path):
    """The usual peer saturates on this product, unless the processor has an instruction for dot products."""
    left = np.full((4, 2), 255, np.uint8), Fixed(1.0), Fixed(np.uint8(0))
    right = Fixed(np.full((2, 16), 127, np.int8)), Fixed(1.0), Fixed(np.int8(0))
    proto, feeds = single_node("QLinearMatMul", *left, *right, Fixed(510.0), Fixed(np.uint8(0)), opset=13)
    onnx.save(proto, tmp_path / "product.onnx")
    found = {x.engine: x for x in race("product", tmp_path / "product.onnx", feeds, [1], rounds=1, seconds=0)}
    assert found["lissom"].distance == found["onnxruntime-exact"].distance == 0
    assert found["lissom"].allowed == max(1, 1.5 * found["onnxruntime"].distance)
    assert found["lissom"].agrees


def test_half_precision_has_its_own_tolerance_and_table():
    near, far = (Entry(model, "lissom", 1, [1.0], 1.0, 1, x, is_half=True) for model, x in [("a", 4e-3), ("b", 6e-3)])
    results = Results("race", "A chip", {}, dict.fromkeys("ab", 1), [near, far])
    assert (near.agrees, far.agrees) == (True, False)
    assert "4.0e-03" in tables.markdown(results)


def test_dictionaries_are_compared_with_their_labels():
    arrays = as_arrays({"p": [{"b": 0.25, "a": 0.75}]})
    assert {name: x.tolist() for name, x in arrays.items()} == {"p": [[0.75, 0.25]], "p labels": [["a", "b"]]}


def test_padding_is_not_compared_but_must_be_zero():
    outputs, mask = {"states": np.float32([[[1], [2]]]), "pooled": np.float32([[3]])}, np.array([[1, 0]])
    kept = _unpadded(outputs, mask, must_be_zero=False)
    assert (kept["states"].tolist(), kept["pooled"].tolist()) == ([[1]], [[3]])
    with pytest.raises(EngineError, match="states is not zero"):
        _unpadded(outputs, mask, must_be_zero=True)


def test_an_engine_that_fails_is_reported(tmp_path):
    with closing(Contestant()) as contestant, pytest.raises(EngineError, match="absent"):
        contestant.load("onnxruntime", tmp_path / "absent.onnx", {}, 1)


def test_a_published_file_is_downloaded_checked_and_kept(tmp_path, monkeypatch):
    published = tmp_path / "published.onnx"
    digest_of_abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    monkeypatch.setitem(zoo.MODELS, "toy", {"file": published.name, "url": published.as_uri(), "sha256": digest_of_abc})
    monkeypatch.setenv("LISSOM_ZOO", str(tmp_path / "cache"))
    monkeypatch.delenv("LISSOM_ZOO_FILES", raising=False)
    with pytest.raises(zoo.ZooError, match="set LISSOM_ZOO_FILES"):
        zoo.path("toy")
    published.write_bytes(b"abd")
    with pytest.raises(zoo.ZooError, match="SHA-256"):
        zoo.path("toy")
    published.write_bytes(b"abc")
    zoo.path("toy")
    published.unlink()
    assert zoo.path("toy").read_bytes() == b"abc"


def test_inputs_that_have_no_publisher_come_from_a_folder(tmp_path, monkeypatch):
    np.savez(tmp_path / "boxes.npz", boxes=[1, 2])
    given = {"file": "boxes.npz", "sha256": hashlib.sha256((tmp_path / "boxes.npz").read_bytes()).hexdigest()}
    monkeypatch.setitem(zoo.MODELS, "toy", {"given": given, "inputs": {"k": ["int64", [1], 7, 7]}})
    monkeypatch.setenv("LISSOM_ZOO", str(tmp_path / "cache"))
    monkeypatch.delenv("LISSOM_ZOO_FILES", raising=False)
    with pytest.raises(zoo.ZooError, match="has no publisher; set LISSOM_ZOO_FILES"):
        zoo.feeds("toy")
    monkeypatch.setenv("LISSOM_ZOO_FILES", str(tmp_path))
    assert {name: x.tolist() for name, x in zoo.feeds("toy").items()} == {"k": [7], "boxes": [1, 2]}


def test_models_are_chosen_by_name_or_group():
    assert zoo.names("resnet18", "sparse")[:2] == ["resnet18", "pose_detection"]
    with pytest.raises(zoo.ZooError, match="no resnet19"):
        zoo.names("resnet19")
