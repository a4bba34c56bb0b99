import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from click.testing import CliRunner

import lissom
from lissom.checking.agreement import TOLERANCE, worst_deviation
from lissom.checking.peers import reference_for
from lissom.cli import main, tradeoff
from lissom.pruning.job import Job
from pruning.networks import error, feed_forward, stateful, tokens, zeros

CALIBRATED = "--sparsity 0.7 --calibration samples.npz"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tradeoff, "TURN_SECONDS", 0)
    monkeypatch.setattr(tradeoff, "ROUNDS", 1)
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


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_a_link_to_the_input_is_refused(link):
    link(Path("out.onnx"), "in.onnx")
    assert "never overwritten" in command(f"in.onnx out.onnx {CALIBRATED}", 1).stderr


def test_the_inputs_external_weights_are_spared():
    onnx.save(feed_forward(), "in.onnx", save_as_external_data=True, location="out.onnx.data")
    assert "out.onnx.data is an input" in command(f"in.onnx out.onnx {CALIBRATED}", 1).stderr


def test_an_interruption_at_the_very_end_leaves_the_old_file(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(tradeoff, "take_turn", interrupt)
    Path("out.onnx").write_bytes(b"old")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    command("in.onnx out.onnx --sparsity 0.7", 130)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_slower_result_draws_a_warning(monkeypatch):
    times = iter([[1], [3]])
    monkeypatch.setattr(tradeoff, "take_turn", lambda *_: next(times))
    assert "takes 3.0 times as long" in command("in.onnx out.onnx --sparsity 0.7").stderr


@pytest.mark.parametrize("goal", ["--sparsity 0.7", "--max-error 0.1"])
def test_a_stateful_model_meets_the_samples_as_successive_calls(goal):
    def outputs(path):
        run = Interpreter(path)
        run.allocate_tensors()
        for x in tokens(16)["x"]:
            run.set_tensor(run.get_input_details()[0]["index"], x)
            run.invoke()
            yield run.get_tensor(run.get_output_details()[0]["index"])

    Path("in.tflite").write_bytes(stateful())
    report = json.loads(command(f"in.tflite out.tflite {goal} --calibration samples.npz --json").stdout)
    dense, pruned = (np.stack(list(outputs(path)))[[0, 9]] for path in ("in.tflite", "out.tflite"))
    assert report["errors"] == {"y": pytest.approx(np.linalg.norm(pruned - dense) / np.linalg.norm(dense), rel=1e-3)}
    assert 0 < report["errors"]["y"] <= 0.1
