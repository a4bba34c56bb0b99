import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from formats.tflite.builder import Model, Subgraph, Tensor, fed, op


def test_files_in_and_out(cli, affine):
    np.save("x.npy", np.float32([[1, 2, 3], [-4, -5, 6]]))
    result = cli("run", affine, "-i", "x=x.npy", "--value", "gain=2", "-o", "out.npz", "--threads", 1)
    with np.load("out.npz") as outputs:
        assert outputs["y"].tolist() == [[2, 0], [0, 10]]
    assert "float32[2, 2]" in result.stdout
    assert "random" not in result.output


def test_random_inputs_are_announced_and_repeatable(cli, report, affine):
    assert "seeded random inputs: x float32[5, 3], gain" in cli("run", affine, "--shape", "x=5x3").stderr
    first, second = (report("run", affine, "--shape", "x=5x3") for _ in range(2))
    assert first == second
    assert first["random_inputs"] == ["x", "gain"]
    assert first["outputs"][0]["shape"] == [5, 2]


def test_layout_changes_the_interface(cli, convolution):
    image = np.random.default_rng(1).random((1, 3, 9, 7), np.float32)
    np.save("first.npy", image)
    np.save("last.npy", image.transpose(0, 2, 3, 1))
    cli("run", convolution, "-i", "x=first.npy", "-o", "first.npz")
    cli("run", convolution, "-i", "x=last.npy", "-o", "last.npz", "--layout", "nchw-to-nhwc")
    with np.load("first.npz") as first, np.load("last.npz") as last:
        np.testing.assert_allclose(last["y"], first["y"].transpose(0, 2, 3, 1), atol=1e-5)


def test_nan_and_empty_outputs_are_valid_json(report, save_model):
    model = save_model("(float[n] x) => (float[n] y) { y = Sqrt(x) }")
    np.save("x.npy", np.float32([-1, 4]))
    assert report("run", model, "-i", "x=x.npy")["outputs"][0]["first"] == [None, 2]
    assert report("run", model, "--shape", "x=0")["outputs"][0]["max"] is None


def test_a_sequence_is_saved_element_by_element(cli, report, save_model):
    model = save_model("(float[2, 3] x) => (seq(float[1, 3]) y) { y = SplitToSequence(x) }")
    cli("run", model, "-o", "out.npz")
    with np.load("out.npz") as outputs:
        assert list(outputs) == ["y[0]", "y[1]"]
    assert report("bench", model, "--against", "onnxruntime")["engines"][1]["agrees"]


def test_an_input_of_unknown_rank_needs_a_shape(cli, save_model):
    model = save_model("(float[] x) => (float[] y) { y = Neg(x) }")
    assert "--shape" in cli("run", model, status=1).stderr
    assert "float32[2, 5]" in cli("run", model, "--shape", "x=2x5").stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["-i", "x=absent.npy"], 1, "cannot read absent.npy"),
        (["-i", "x=model.onnx"], 1, "not a .npy, .npz"),
        (["-i", "x=pickled.npy"], 1, "not a .npy file of numbers"),
        (["-i", "x=wide.npy"], 1, "'x'"),
        (["-i", "z=wide.npy"], 1, "'z'"),
        (["--shape", "x=2x4"], 1, "[2, 4]"),
        (["-o", "absent/out.npz"], 1, str(Path("absent/out.npz"))),
        (["--shape", "x=2,3"], 2, "input_ids=1x128"),
        (["--value", "gain"], 2, "sr=16000"),
        (["--value", "gain=1", "--value", "gain=2"], 2, "twice"),
        (["-i", "x="], 2, "image=cat.npy"),
        (["--threads", "0"], 2, "--threads"),
    ],
)
def test_bad_arguments_say_what_is_wrong(cli, affine, arguments, status, message):
    np.save("wide.npy", np.zeros((2, 4), np.float32))
    np.save("pickled.npy", np.array([None]))
    assert message in cli("run", affine, *arguments, status=status).stderr


def test_an_inner_tensor(report, affine):
    np.save("x.npy", np.float32([[1, 2, 3]]))
    for command in ["inspect"], ["check", "-i", "x=x.npy"], ["run", "-i", "x=x.npy"]:
        (output,) = report(*command, affine, "--tensor", "product")["outputs"]
        assert output["name"] == "product"
    assert output["first"] == [1, -2]


def test_a_signature(cli, report):
    model = Model(op("FlexSave", fed(2), custom=b""))
    index = model.add(Subgraph([op("NEG", fed(2, name="x"), out=Tensor(name="y"))]))
    names = [schema.TensorMapT("audio", 0)], [schema.TensorMapT("score", 1)]
    model.tree.signatureDefs = [schema.SignatureDefT([], [], "save", 0), schema.SignatureDefT(*names, "infer", index)]
    Path("m.tflite").write_bytes(model.data)
    Path("x.json").write_text('{"audio": [1, -2]}')
    (output,) = report("run", "m.tflite", "--signature", "infer", "-i", "x.json")["outputs"]
    assert (output["name"], output["first"]) == ("score", [-1, 2])
    for command in ["bench"], ["check"], ["inspect", "--plan"], ["compile", "-o", "net.o"], ["cache", "warm"]:
        cli(*command, "m.tflite", "--signature", "infer")
    assert "Warning" not in cli("convert", "m.tflite", "out.tflite", "--signature", "infer").stderr
    infer = Interpreter("out.tflite").get_signature_runner("infer")
    assert infer(audio=np.float32([1, -2]))["score"].tolist() == [-1, 2]
    assert "'save', 'infer'" in cli("run", "m.tflite", "--signature", "train", status=1).stderr


def test_a_narrow_float_is_saved_as_float32(cli, save_model):
    model = save_model("(float[2] x) => (bfloat16[2] y) { y = Cast<to = 16>(x) }")
    cli("run", model, "--value", "x=[1.5,-2]", "-o", "out.npz")
    with np.load("out.npz") as outputs:
        np.testing.assert_array_equal(outputs["y"], np.float32([1.5, -2]), strict=True)


def test_strings(cli, report, save_model):
    model = save_model("(string[n] x) => (string[n] y) { y = Identity(x) }")
    Path("x.json").write_text(r'["caf\u00e9", "a\u0000"]')
    assert report("run", model, "-i", "x.json")["outputs"][0]["first"] == ["café", "a\0"]
    assert "without the NULs" in cli("run", model, "-i", "x.json", "-o", "out.npz").stderr
    assert report("run", model, "-i", "x=out.npz")["outputs"][0]["first"] == ["café", "a"]


def test_an_optional_input(cli, save_model):
    model = save_model("(optional(float[2]) x) => (float[2] y) { t = OptionalGetElement(x) y = Neg(t) }")
    np.save("x.npy", np.float32([1, 2]))
    for command in ["run"], ["check"], ["bench", "--against", "onnxruntime"]:
        cli(*command, model, "-i", "x.npy")


def test_a_refused_guess_says_how_to_choose(cli, save_model):
    model = save_model("(float[1, n] x) => (float[1, 5] y) { y = Add(x, w) }", w=np.ones((1, 5), np.float32))
    assert "--shape" in cli("run", model, status=1).stderr
    cli("run", model, "--shape", "x=1x5")


@pytest.mark.parametrize("command", ["run", "bench", "inspect"])
def test_bad_models_are_told_plainly(cli, save_model, command):
    assert "absent.onnx" in cli(command, "absent.onnx", status=1).stderr
    model = save_model("(float[2] x) => (float[2] y) { t = acme.Frob(x) y = acme.Twiddle(t) }")
    message = cli(command, model, status=1).stderr
    assert "Frob" in message
    assert "Twiddle" in message


def test_the_module_fails_without_a_traceback():
    Path("empty.onnx").touch()
    result = subprocess.run([sys.executable, "-m", "lissom", "run", "empty.onnx"], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: ")
    assert "Traceback" not in result.stderr


def test_a_damaged_npy_header(cli, affine, tmp_path):
    np.save(path := tmp_path / "x.npy", np.ones((2, 3), np.float32))
    path.write_bytes(path.read_bytes().replace(b"(2, 3", b"((2,3"))
    assert "is not a .npy file" in cli("run", affine, "-i", "x=x.npy", status=1).stderr


def test_random_inputs_beyond_any_memory(cli, affine):
    assert "too large" in cli("run", affine, "--shape", f"x={1 << 50}x3", status=1).stderr


def test_an_empty_batch_proves_nothing(cli, affine):
    assert "inconclusive" in cli("check", affine, "--shape", "x=0x3", status=4).stdout
