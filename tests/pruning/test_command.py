import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import lissom
from lissom.cli import main, prune
from lissom.cli.agreement import TOLERANCE, worst_deviation
from lissom.cli.peers import reference_for
from lissom.pruning.job import Job
from pruning.networks import error, feed_forward, tokens, zeros

CALIBRATED = "--sparsity 0.7 --calibration samples.npz"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(prune, "TURN_SECONDS", 0)
    monkeypatch.setattr(prune, "ROUNDS", 1)
    onnx.save(feed_forward(), "in.onnx")
    np.savez("samples.npz", **tokens(16))


def command(line, status=0):
    result = CliRunner().invoke(main, ["prune", *line.split()], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize("store", ["dense", "sparse"])
@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_the_output_runs_in_its_own_engine_with_the_error_reported(suffix, store):
    source, target = Path(f"dense.{suffix}"), Path(f"out.{suffix}")
    lissom.write(lissom.read("in.onnx"), source)
    original = source.read_bytes()
    report = json.loads(command(f"{source} {target} {CALIBRATED} --store {store} --json").stdout)
    assert source.read_bytes() == original
    assert (target.stat().st_size < 0.95 * len(original)) == (store == "sparse")
    assert zeros(lissom.read(target)) == [round(layer["zeros"], 2) for layer in report["layers"]]
    assert [layer["left"] for layer in report["layers"]][::3] == [None, "no gain"]
    assert (report["calibration_samples"], report["held_out_samples"]) == (14, 2)
    assert report["errors"]["y"] == pytest.approx(error(target, source, {"x": tokens(16)["x"][[0, 9]]}), rel=1e-3)
    assert report["speed"] == pytest.approx(report["before_ms"] / report["after_ms"])
    feeds = tokens(1, seed=1)
    theirs = reference_for(target).load(target, feeds, 1)(feeds)
    assert worst_deviation(lissom.load(target).run(feeds), theirs) <= TOLERANCE


def test_shows_progress_and_the_report():
    result = command("in.onnx out.onnx --max-error 0.2 --calibration samples.npz --skip down --block 4x1")
    assert "Weighing layers: 0 of" in result.stderr
    assert "Pruning, attempt 1" in result.stderr
    assert all(text in result.stdout for text in ("skipped", "Measured speed", "2 of 16 samples, held out"))


def test_warns_without_data():
    result = command("in.onnx out.onnx --sparsity 0.95")
    assert "pruned by magnitude" in result.stderr
    assert "check the model on your task" in result.stderr
    assert "Error on random inputs" in result.stdout


@pytest.mark.parametrize(
    ("line", "status", "complaint"),
    [
        (f"in.onnx ./in.onnx {CALIBRATED}", 1, "never overwritten"),
        (f"in.onnx samples.npz {CALIBRATED}", 1, "never overwritten"),
        (f"in.onnx missing/out.onnx {CALIBRATED}", 1, "cannot write missing/out.onnx"),
        (f"in.onnx out.txt {CALIBRATED}", 1, "out.txt"),
        ("in.onnx out.onnx --sparsity 0.7 --calibration in.onnx", 1, "not an .npz"),
        ("in.onnx out.onnx --sparsity 70", 1, "below 1"),
        ("in.onnx out.onnx", 2, "either --sparsity or --max-error"),
        ("in.onnx out.onnx --max-error 0.1", 2, "needs --calibration"),
        ("in.onnx out.onnx --sparsity 0.5 --block 4", 2, "like 4x1"),
    ],
)
def test_refuses_before_any_work(line, status, complaint, monkeypatch):
    monkeypatch.setattr(Job, "run", lambda *_: pytest.fail("the work began"))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert complaint in command(line, status).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
