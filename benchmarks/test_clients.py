"""Libraries that import ONNX Runtime give the same results on Lissom. They are in the `clients` extra."""

import importlib.util

import numpy as np
import pytest

from benchmarks.clients.host import Evidence, hosted, prepared
from benchmarks.clients.jobs import CLIENTS, SENTENCES, SPEECH_RATE

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("piper"), reason="needs the clients extra")


def results_on_lissom(name, folder, sessions=1):
    """Held to ONNX Runtime's. Each session needs one program, whatever the sizes of the inputs."""
    inputs, results = prepared(name, folder), []
    for engine, evidence in (
        ("lissom", Evidence({"lissom"}, has_onnxruntime_library=False, programs=[1] * sessions)),
        ("onnxruntime", Evidence({"onnxruntime"}, has_onnxruntime_library=True, programs=[])),
    ):
        with hosted(name, engine, 2, folder / "cache", inputs[0]) as host:
            results.append(host.work(inputs)[0])
            assert host.evidence() == evidence
    assert CLIENTS[name].agree(*results), results
    return results[0]


def test_rapidocr_reads_the_same_text(tmp_path):
    first, _ = results_on_lissom("rapidocr", tmp_path, sessions=3)
    # Its model drops some spaces.
    assert [line.replace(" ", "") for line in first] == [line.replace(" ", "") for line in SENTENCES]


def test_magika_labels_the_same_files(tmp_path):
    labels = {label for group in results_on_lissom("magika", tmp_path) for label in group}
    assert labels >= {"python", "markdown", "toml", "c", "svg", "png", "onnx"}


def test_silero_vad_finds_the_same_speech(tmp_path):
    short, long = results_on_lissom("silero-vad", tmp_path)
    assert (len(short), len(long)) == (2, 12)
    assert short[0]["start"] / SPEECH_RATE == pytest.approx(1.5, abs=0.2)


def test_piper_speaks_alike(tmp_path):
    for audio in results_on_lissom("piper", tmp_path):
        assert len(audio) > 22050 and np.std(audio) > 0.05


def test_fastembed_gives_the_same_vectors_without_padding(tmp_path):
    assert [x.shape for x in results_on_lissom("fastembed", tmp_path)] == [(8, 384), (120, 384)]
