import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import lissom
from lissom.checking.peers import reference_for
from lissom.cli import tradeoff
from lissom.quantizing.job import Job
from pruning.networks import model, weights
from quantizing.test_quantize import cancelling

CALIBRATED = "--calibration", "samples.npz"
HELD_OUT = [0, 9]
X = np.random.default_rng(0).random((16, 32, 6, 6), np.float32)


def network(ending="y = Identity(d)", outputs="float[] y", channels=32, **arrays):
    text = f"""(float[1, {channels}, 6, 6] x) => ({outputs}) {{
        c = Conv(x, first)
        r = Relu(c)
        d = Conv(r, second)
        {ending}
    }}"""
    layers = {"first": weights(32, channels, 1, 1), "second": weights(32, 32, 1, 1, seed=1)}
    onnx.save(model(text, **layers, **arrays), "in.onnx")


def detector(gain=1):
    ending = """box, logits = Split<axis = 1>(d, parts)
        boxes = Mul(box, side)
        chances = Sigmoid(logits)
        scores = Mul(chances, gain)
        y = Concat<axis = 1>(boxes, scores)"""
    network(ending, parts=np.int64([4, 28]), side=np.float32(640), gain=np.float32(gain))


def files():
    return {path: path.read_bytes() for path in Path().iterdir()}


def error(actual, expected):
    return pytest.approx(np.linalg.norm(actual - expected) / np.linalg.norm(expected), rel=1e-3)


def results(path, inputs):
    run = lissom.load(path).run
    return np.concatenate([run({"x": x[None]})["y"] for x in inputs])


@pytest.fixture(autouse=True)
def _files(_quick_and_in_a_scratch_folder, monkeypatch):
    monkeypatch.setattr(tradeoff, "TURN_SECONDS", 0)
    monkeypatch.setattr(tradeoff, "ROUNDS", 1)
    network()
    np.savez("samples.npz", x=X)


@pytest.mark.parametrize(("source", "target"), [("in.onnx", "out.tflite"), ("in.tflite", "out.onnx")])
def test_the_report_compares_the_file_with_the_float_model(report, source, target):
    detector()
    lissom.write(lissom.read("in.onnx"), "in.tflite")
    before = files()
    found = report("quantize", source, target, *CALIBRATED)
    assert files().items() >= before.items()
    actual, expected = results(target, X[HELD_OUT]), results(source, X[HELD_OUT])
    assert found["errors"] == {"y": error(actual, expected), "y[:, 4:32]": error(actual[:, 4:], expected[:, 4:])}
    assert 0 < max(found["errors"].values()) < 0.03
    assert (found["mode"], found["before_bytes"]) == ("static", len(before[Path(source)]))
    assert found["after_bytes"] == Path(target).stat().st_size
    feeds = {"x": X[:1]}
    theirs = reference_for(Path(target)).load(Path(target), feeds, 1)(feeds)["y"]
    np.testing.assert_allclose(theirs[:, 4:], expected[:1, 4:], atol=0.02)


def test_a_wholly_integer_model_from_pictures(report):
    network(channels=3)
    Path("photos").mkdir()
    for number, x in enumerate(X[:8, :3]):
        Image.fromarray(np.uint8(255 * x.transpose(1, 2, 0))).save(f"photos/{number}.png")
    options = "--calibration photos --mean 0.5 --std 0.5 --io int8 --layout nchw-to-nhwc"
    assert 0 < report("quantize", "in.onnx", "out.tflite", *options.split())["errors"]["y"] < 0.05
    written = lissom.load("out.tflite")
    interface = [(x.dtype, x.shape) for x in (*written.inputs, *written.outputs)]
    assert interface == [(np.int8, (1, 6, 6, 3)), (np.int8, (1, 6, 6, 32))]


def test_a_float_that_tflite_needs_is_named(cli):
    network("y = Sin(d)")
    before = files()
    message = cli("quantize", "in.onnx", "out.tflite", *CALIBRATED, "--io", "int8", status=1).stderr
    assert "no wholly integer model is possible: tensor" in message and "SIN" in message
    assert files() == before


def test_without_samples_it_is_judged_on_random_inputs(cli):
    shown = cli("quantize", "in.onnx", "out.onnx", "--mode", "weights", "--skip", "second").stdout
    assert all(text in shown for text in ("skipped", "1 of 2 layers", "Size: ", "Measured speed", "on random inputs"))


def test_a_selection_is_judged_by_what_it_selects_from(report):
    network("y, places = TopK(d, k)", "float[] y, int64[] places", k=np.int64([3]))
    found = report("quantize", "in.onnx", "out.onnx", *CALIBRATED)
    assert found["selections"] == ["y", "places"]
    assert 0 < max(found["candidate_errors"].values()) < 0.03


def test_without_samples_a_file_with_ruined_detections_is_not_written(cli):
    onnx.save(cancelling("s = Sigmoid(logits)  y, places = TopK(s, one)"), "in.onnx")
    Path("out.onnx").write_bytes(b"old")
    before = files()
    assert "in 'tensor logits' on random inputs" in cli("quantize", "in.onnx", "out.onnx", status=1).stderr
    assert files() == before


def test_an_interruption_at_the_very_end_leaves_the_old_file(cli, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(tradeoff, "take_turn", interrupt)
    Path("out.onnx").write_bytes(b"old")
    before = files()
    cli("quantize", "in.onnx", "out.onnx", status=130)
    assert files() == before


@pytest.mark.parametrize(
    ("line", "status", "complaint"),
    [
        ("./in.onnx", 1, "never overwritten"),
        ("missing/out.onnx", 1, "cannot write missing/out.onnx"),
        ("out.txt", 1, "out.txt"),
        ("out.onnx --calibration in.onnx", 1, "not an .npz"),
        ("out.onnx --mean 0.5", 1, "folder of pictures"),
        ("out.onnx --bits 4 --mode dynamic", 1, "4 bits"),
        ("out.onnx --bits 5", 2, "--bits"),
        ("out.onnx --max-error 0.1", 2, "needs --calibration"),
        ("out.onnx --io int8", 2, "needs --calibration"),
    ],
)
def test_refuses_before_any_work(cli, line, status, complaint, monkeypatch):
    monkeypatch.setattr(Job, "run", lambda *_: pytest.fail("the work began"))
    before = files()
    assert complaint in cli("quantize", "in.onnx", *line.split(), status=status).stderr
    assert files() == before


@pytest.mark.parametrize("command", [["quantize"], ["prune", "--sparsity", "0.5"]])
def test_a_signature_gives_its_names(cli, command):
    signatures = {"detect": {"subgraph": 0, "inputs": {"image": "x"}, "outputs": {"scores": "y"}}}
    onnx.helper.set_model_props(proto := onnx.load("in.onnx"), {"tflite.signatures": json.dumps(signatures)})
    lissom.write(lissom.read(proto), "in.tflite")
    cli(*command, "in.tflite", "out.onnx", "--signature", "detect")
    graph = onnx.load("out.onnx").graph
    assert [x.name for x in (*graph.input, *graph.output)] == ["image", "scores"]
