from contextlib import closing
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks import chart, tables, zoo
from benchmarks.contestant import Contestant, EngineError
from benchmarks.race import race
from benchmarks.results import Entry, Results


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


def test_models_are_chosen_by_name_or_group():
    assert zoo.names("resnet18", "sparse")[:2] == ["resnet18", "pose_detection"]
    with pytest.raises(zoo.ZooError, match="no resnet19"):
        zoo.names("resnet19")
