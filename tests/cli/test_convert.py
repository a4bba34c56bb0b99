import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import lissom
from formats.onnx.models import noise
from lissom import ops
from lissom.checking import peers
from lissom.cli import convert

FORMATS = ["onnx", "tflite"]
ENGINES = {"onnx": "onnxruntime", "tflite": "litert"}


@pytest.fixture
def quantised(save_model):
    """Three convolutions in QDQ form, with float ends."""
    layers = (
        f"""w{n}f = DequantizeLinear<axis = 0>(w{n}, steps)
        c{n} = Conv<pads = [1, 1, 1, 1]>(d{n}, w{n}f)
        q{n + 1} = QuantizeLinear(c{n}, scale, zero)
        d{n + 1} = DequantizeLinear(q{n + 1}, scale, zero)"""
        for n in range(3)
    )
    return save_model(
        f"""(float[1, 8, 9, 7] x) => (float[1, 8, 9, 7] d3) {{
            q0 = QuantizeLinear(x, scale, zero)
            d0 = DequantizeLinear(q0, scale, zero)
            {" ".join(layers)}
        }}""",
        scale=np.float32(0.02),
        zero=np.uint8(120),
        steps=np.linspace(0.003, 0.005, 8, dtype=np.float32),
        **{f"w{n}": (noise(3, 8, 8, 3, 3)[n] * 30).astype(np.int8) for n in range(3)},
    )


@pytest.fixture
def sabotage(monkeypatch):
    """Have the command write something other than it should."""

    def install(damage):
        def save(graph, *rest, honest=convert.save):
            damage(graph)
            honest(graph, *rest)

        monkeypatch.setattr(convert, "save", save)

    return install


def interface(path):
    model = lissom.load(path)
    return [(x.name, x.dtype.name, x.shape) for x in (*model.inputs, *model.outputs)]


@pytest.mark.parametrize("last", FORMATS)
@pytest.mark.parametrize("first", FORMATS)
def test_all_four_directions_keep_the_interface(report, convolution, first, last):
    report("convert", convolution, f"a.{first}")
    found = report("convert", f"a.{first}", f"b.{last}")
    assert (found["source"]["engine"], found["target"]["engine"]) == (ENGINES[first], ENGINES[last])
    assert found["target"]["transposes"] == (2 if last == "tflite" else 0)
    assert found["outputs"][0]["error"] < 1e-5
    assert interface(f"b.{last}") == interface(convolution)


def test_a_layout_leaves_no_transpose_there_or_back(report, convolution):
    np.save("x.npy", noise(1, 9, 7, 3))
    there = report("convert", convolution, "a.tflite", "--layout", "nchw-to-nhwc", "-i", "x=x.npy")
    back = report("convert", "a.tflite", "b.onnx", "--layout", "nhwc-to-nchw")
    assert (there["target"]["transposes"], back["target"]["operators"]) == (0, {"Conv": 1})
    assert interface("a.tflite") == [("x", "float32", (1, 9, 7, 3)), ("y", "float32", (1, 5, 4, 4))]
    assert interface("b.onnx") == interface(convolution)


@pytest.mark.parametrize("shape", ["1x9x7x3", "1x3x9x7"])
def test_with_a_layout_a_shape_may_be_in_either_order(cli, save_model, shape):
    source = save_model("(float[n, 3, h, w] x) => (y) { y = Conv(x, k) }", k=noise(4, 3, 1, 1))
    cli("convert", source, "a.tflite", "--layout", "nchw-to-nhwc", "--shape", f"x={shape}")
    assert interface("a.tflite")[0] == ("x", "float32", (1, 9, 7, 3))


def test_a_value_leaves_the_interface_and_a_symbol_stays(cli, affine):
    output = cli("convert", affine, "a.onnx", "--value", "gain=2").output
    assert "agrees: within 0.001" in output
    assert "Wrote a.onnx" in output
    assert interface("a.onnx") == [("x", "float32", ("batch", 3)), ("y", "float32", ("batch", 2))]
    assert lissom.load("a.onnx")(np.float32([[1, -3, 0]])).tolist() == [[2, 6]]


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_result_that_is_right_at_only_one_size_is_not_written(cli, save_model, sabotage, suffix):
    source = save_model("(float[n, 3] x) => (y) { y = ReduceMean(x, first) }", first=np.int64([0]))
    assert "Also checked at 'x' [2, 3]" in cli("convert", source, f"a.{suffix}").output
    sabotage(lambda graph: graph.output("y", graph.inputs["x"].narrow(0, 0, 1)))
    assert "disagree on 'y' (inputs: 'x' [2, 3])" in cli("convert", source, f"b.{suffix}", status=1).output


def test_the_check_lets_a_size_of_one_stretch(report, save_model):
    source = save_model("(float[a, 3] x, float[b, 3] z) => (y) { y = Add(x, z) }")
    assert {"x": [1, 3], "z": [2, 3]} in report("convert", source, "a.onnx")["shapes"]


@pytest.mark.parametrize("suffix", FORMATS)
def test_an_empty_output_is_an_output(cli, save_model, suffix):
    source = save_model("(float[n, 2] x) => (y, z) { y = Slice(x, a, b) z = Neg(x) }", a=np.int64([5]), b=np.int64([9]))
    cli("convert", source, f"a.{suffix}")
    assert "empty" in cli("check", f"a.{suffix}", "--against", ENGINES[suffix]).output


def test_a_fault_in_the_peers_optimiser_does_not_refuse_a_right_file(cli, convolution, monkeypatch):
    def faulty(path, feeds, optimise=True, honest=peers.first_call):
        return {name: y + (optimise and path == convolution) for name, y in honest(path, feeds, optimise).items()}

    monkeypatch.setattr(peers, "first_call", faulty)
    assert "unoptimised" in cli("convert", convolution, "a.onnx").stderr


def test_structure_that_hangs_on_an_input_names_the_option(cli, save_model):
    source = save_model("(float[2, 3] x, int64[1] axes) => (y) { y = Unsqueeze(x, axes) }")
    assert "--value" in cli("convert", source, "a.onnx", status=1).output


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(("io", "zero"), [("int8", -8), ("uint8", 120)])
def test_io_sets_the_type_of_the_interface(cli, quantised, suffix, io, zero):
    cli("convert", quantised, f"a.{suffix}", "--io", io)
    cli("convert", f"a.{suffix}", "b.onnx", "--io", "float32")
    assert [dtype for _, dtype, _ in interface(f"a.{suffix}")] == [io, io]
    assert interface("b.onnx") == interface(quantised)
    steps = (noise(1, 8, 9, 7) * 20).astype(int)
    real = peers.first_call(quantised, {"x": (steps * 0.02).astype(np.float32)})["d3"]
    stored = peers.first_call(Path(f"a.{suffix}"), {"x": (steps + zero).astype(io)})["d3"]
    assert np.abs(stored.astype(int) - zero - real / 0.02).mean() < 0.5


def test_float16_weights_are_judged_by_what_their_rounding_does(report, save_model):
    # The products all but cancel, so the rounding of the weights is large beside their sum.
    halves = noise(64, 8) + 100
    source = save_model("(float[1, 128] x) => (y) { y = MatMul(x, w) }", w=np.vstack([halves, noise(8, 64).T - 100]))
    np.save("x.npy", np.ones((1, 128), np.float32))
    (output,) = report("convert", source, "a.onnx", "--weights", "float16", "-i", "x=x.npy")["outputs"]
    assert output["error"] > 1e-3
    assert "rounding noise" in output["rule"]


@pytest.mark.parametrize("options", [[], ["--weights", "float16"]])
def test_a_mismatch_fails_and_leaves_the_old_file(cli, convolution, sabotage, options):
    sabotage(lambda graph: graph.output("y", graph.outputs["y"] * 1.003))
    Path("a.onnx").write_bytes(b"old")
    before = set(Path().iterdir())
    result = cli("convert", convolution, "a.onnx", "--json", *options, status=1)
    assert not json.loads(result.stdout)["outputs"][0]["agrees"]
    assert "disagree on 'y'" in result.stderr
    assert (Path("a.onnx").read_bytes(), set(Path().iterdir())) == (b"old", before)


def test_a_float16_model_is_judged_by_its_own_rounding(cli, save_model, sabotage):
    source = save_model("(float16[4, 64] x) => (y) { e = Exp(x) s = Mul(e, e) y = Sub(s, e) }")
    cli("convert", source, "a.onnx")
    sabotage(lambda graph: graph.output("y", graph.outputs["y"] * 1.02))
    assert "times the rounding noise" in cli("convert", source, "a.onnx", status=1).output


def test_a_wrong_quantised_model_does_not_pass_as_noise(cli, quantised, sabotage):
    def shift_a_window(graph):
        node = next(node for node in graph.nodes if isinstance(node.op, ops.Conv))
        node.op = replace(node.op, window=replace(node.op.window, pads=((1, 1), (0, 2))))

    sabotage(shift_a_window)
    assert "DIFFERS" in cli("convert", quantised, "a.onnx", status=1).output


def test_without_the_engines_lissom_checks_and_says_so(cli, convolution, monkeypatch):
    monkeypatch.setattr(peers.Peer, "version", None)
    result = cli("convert", convolution, "a.tflite", "--json")
    assert json.loads(result.stdout)["target"]["engine"] == "lissom"
    assert "checked in Lissom alone, because ai-edge-litert is not installed" in result.stderr


def test_a_result_that_its_engine_refuses_is_not_written(cli, convolution, sabotage):
    sabotage(lambda graph: graph.input("extra", np.dtype("f4"), [1]))
    assert "nothing was written" in cli("convert", convolution, "a.onnx", status=1).output
    assert not Path("a.onnx").exists()


def test_metadata_goes_there_and_back(cli, convolution):
    source = onnx.load(convolution)
    onnx.helper.set_model_props(source, {"labels": "cat\ndog"})
    onnx.save(source, convolution)
    cli("convert", convolution, "a.tflite")
    cli("convert", "a.tflite", "b.onnx")
    assert source.metadata_props[0] in onnx.load("b.onnx").metadata_props


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["missing.onnx", "a.onnx"], "missing.onnx"),
        (["model.onnx", "a.txt"], ".onnx or .tflite"),
        (["model.onnx", "a.onnx", "-i", "z=x.npy"], "'z'"),
        (["model.onnx", "a.onnx", "-i", "x=x.npy"], "'x'"),
        (["model.onnx", "a.onnx", "--shape", "x=1x2"], "does not fit"),
    ],
)
def test_bad_input_is_an_error_and_no_file(cli, convolution, arguments, complaint):
    np.save("x.npy", noise(3))
    assert complaint in cli("convert", *arguments, status=1).output
    assert not list(Path().glob("a.*"))


def test_a_label_archive_survives_a_stay_in_onnx(cli, convolution):
    cli("convert", convolution, "a.tflite")
    with zipfile.ZipFile("a.tflite", "a") as archive:
        archive.writestr("labels.txt", "cat\ndog")
    cli("convert", "a.tflite", "b.onnx")
    cli("convert", "b.onnx", "c.tflite")
    with zipfile.ZipFile("c.tflite") as archive:
        assert archive.read("labels.txt") == b"cat\ndog"
