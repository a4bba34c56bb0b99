"""The zoo's models through `lissom convert`, judged in ONNX Runtime and LiteRT: make zoo."""

import json
from collections import Counter

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from click.testing import CliRunner

from benchmarks import real_inputs, samples, zoo
from benchmarks.race import quantized_steps
from lissom.checking.agreement import TOLERANCE, mean_distance, peer_gaps
from lissom.checking.peers import plain_for, reference_for
from lissom.cli import main

OTHER_FORMAT = {".onnx": ".tflite", ".tflite": ".onnx"}
TOWARDS = {".tflite": "nchw-to-nhwc", ".onnx": "nhwc-to-nchw"}


def convert(source, target, feeds, *options):
    """The report of a conversion that passed its check in both formats' own engines."""
    arguments = ["convert", source, target, "--json", *options]
    for number, (name, array) in enumerate(feeds.items()):
        np.save(file := target.with_name(f"{number}.npy"), array)
        arguments += ["-i", f"{name}={file}"]
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    report = json.loads(result.stdout)
    assert "lissom" not in (report["source"]["engine"], report["target"]["engine"])
    if target.suffix == ".onnx":
        onnx.checker.check_model(target, full_check=True)
    return report


def target_for(name, folder):
    return folder / f"model{OTHER_FORMAT[zoo.path(name).suffix]}"


def assert_agrees(report):
    assert report["outputs"]
    assert all(output["error"] <= TOLERANCE for output in report["outputs"]), report["outputs"]


@pytest.mark.parametrize("name", zoo.names("dense", "sparse"))
def test_a_float_model_converts_to_the_other_format(name, tmp_path):
    feeds, options = zoo.feeds(name), []
    if name == "silero_vad":
        options = ["--value", f"sr={feeds.pop('sr').item()}"]
        options += [f"--shape={key}={'x'.join(map(str, array.shape))}" for key, array in feeds.items()]
    if name == "selfie_segmentation":
        # On noise its mask is zero throughout.
        feeds = dict.fromkeys(feeds, samples.nhwc(samples.photograph("astronaut"), 256) / 255)
    assert_agrees(convert(zoo.path(name), target_for(name, tmp_path), feeds, *options))


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "ppocr_det", "hand_landmark", "face_landmark"])
def test_with_a_layout_no_transpose_is_left(name, tmp_path):
    target = target_for(name, tmp_path)
    axes = (1, -1) if target.suffix == ".tflite" else (-1, 1)
    feeds = {key: np.moveaxis(array, *axes) for key, array in zoo.feeds(name).items()}
    report = convert(zoo.path(name), target, feeds, "--layout", TOWARDS[target.suffix])
    assert_agrees(report)
    assert report["target"]["transposes"] == 0
    if name == "resnet50":
        interpreter = Interpreter(str(target))
        interpreter.allocate_tensors()
        # One delegate node from the model's inputs to its outputs leaves nothing for any other.
        (delegate,) = (node for node in interpreter._get_ops_details() if node["op_name"] == "DELEGATE")
        assert {x["index"] for x in interpreter.get_input_details()} <= set(delegate["inputs"])
        assert {y["index"] for y in interpreter.get_output_details()} == set(delegate["outputs"])


@pytest.mark.parametrize("name", ["mobilenet_v2_int8", "tiny_resnet8_int8", "resnet50_qdq"])
def test_a_quantised_model_stays_as_near_the_reference_as_its_own_fast_path(name, tmp_path, capsys):
    source, target, inputs = zoo.path(name), target_for(name, tmp_path), real_inputs.of(name)
    convert(source, target, inputs[0])
    runs = (reference_for(target), target), (reference_for(source), source), (plain_for(source), source)
    ours, fast, reference = (list(map(peer.load(path, inputs[0], threads=1), inputs)) for peer, path in runs)
    for output, gap in peer_gaps(ours, fast, reference, quantized_steps(source, inputs[0])).items():
        unrelated = mean_distance(reference[1:], reference[:-1], output)
        with capsys.disabled():
            print(f"\n{name}: {gap.distance:.3g} of {gap.allowed:.3g} allowed; another input's answer {unrelated:.3g}")
        assert gap.distance <= gap.allowed
        assert gap.distance < unrelated / 2


@pytest.mark.parametrize("name", ["pose_detection", "resnet50_p90"])
def test_sparse_weights_make_a_smaller_file(name, tmp_path):
    source, target, sizes = zoo.path(name), target_for(name, tmp_path), []
    for store in ("dense", "sparse"):
        assert_agrees(convert(source, target, zoo.feeds(name), "--store", store))
        sizes.append(target.stat().st_size)
    assert sizes[1] < 0.9 * sizes[0]


def test_yolox_quantised_by_onnx_runtime_becomes_wholly_integer(tmp_path):
    """Simplify, quantise with ONNX Runtime's tool, and convert that file to TFLite."""
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    simple, quantised, target = (tmp_path / name for name in ("simple.onnx", "qdq.onnx", "int8.tflite"))
    (key,) = zoo.feeds("yolox_nano")
    inputs = [{key: samples.for_yolox(samples.photograph(name))} for name in samples.PHOTOGRAPHS]
    pending = iter(inputs)

    class Samples(CalibrationDataReader):
        def get_next(self):
            return next(pending, None)

    convert(zoo.path("yolox_nano"), simple, inputs[0])
    quantize_static(simple, quantised, Samples(), per_channel=True)
    image = inputs[0][key].transpose(0, 2, 3, 1)
    convert(quantised, target, {key: image}, "--layout", "nchw-to-nhwc", "--io", "int8")

    interpreter = Interpreter(str(target), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    types = Counter(np.dtype(tensor["dtype"]).name for tensor in interpreter.get_tensor_details())
    assert types.keys() == {"int8", "int32"}, types
    (entry,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    scale, zero = entry["quantization"]
    interpreter.set_tensor(entry["index"], np.clip(np.rint(image / scale) + zero, -128, 127).astype(np.int8))
    interpreter.invoke()
    scale, zero = result["quantization"]
    actual = (interpreter.get_tensor(result["index"]).astype(np.float32) - zero) * scale
    plain = plain_for(quantised).load(quantised, inputs[0], threads=1)
    expected, unrelated = (next(iter(plain(feeds).values())) for feeds in inputs[:2])
    assert np.abs(actual - expected).mean() < np.abs(unrelated - expected).mean() / 2
