"""Libraries that import ONNX Runtime give the same results on Lissom. They are in the `clients` extra."""

import importlib.util

import numpy as np
import pytest

from benchmarks.clients.host import Evidence, hosted, prepared
from benchmarks.clients.jobs import CLIENTS, SENTENCES, SPEECH_RATE
from benchmarks.isolation import fresh_process

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("kokoro_onnx"), reason="needs the clients extra")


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


def test_sentence_transformers_gives_the_same_vectors(tmp_path):
    assert [x.shape for x in results_on_lissom("sentence-transformers", tmp_path)] == [(8, 384), (120, 384)]


def test_optimum_translates_alike_with_t5(tmp_path):
    (first,), batch = results_on_lissom("t5", tmp_path, sessions=2)
    assert first.startswith("Die Fähre") and batch[1] == "Tickets kosten 12 Pfund."


def test_optimum_transcribes_alike_with_whisper(tmp_path):
    (text,) = results_on_lissom("whisper", tmp_path, sessions=2)
    assert "leaves the harbor" in text and text.endswith("is served below.")


def test_kokoro_speaks_alike(tmp_path):
    for audio in results_on_lissom("kokoro", tmp_path):
        assert len(audio) > 24000 and np.std(audio) > 0.05 and np.abs(audio).max() < 1


def operators_after_tools(folder):
    import onnx

    import lissom.compat.onnxruntime as ours

    ours.install()
    import onnxruntime
    import onnxruntime_genai
    from onnxruntime.quantization import quant_pre_process
    from onnxruntime.transformers.optimizer import optimize_model

    assert onnxruntime is ours and onnxruntime_genai.Model
    source = f"{CLIENTS['sentence-transformers'].fetch()}/onnx/model.onnx"
    quant_pre_process(source, folder / "prepared.onnx", skip_symbolic_shape=True)
    protos = onnx.load(source), onnx.load(folder / "prepared.onnx"), optimize_model(source, opt_level=1).model
    return [{node.op_type for node in proto.graph.node} for proto in protos]


def test_onnx_runtimes_tools_work_beside_the_drop_in(tmp_path):
    prepared("sentence-transformers", tmp_path)
    with fresh_process() as process:
        source, folded, fused = process.submit(operators_after_tools, tmp_path).result()
    assert "Constant" in source - folded and "SkipLayerNormalization" in fused - source
