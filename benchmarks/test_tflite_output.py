"""What LiteRT makes of the TFLite files that Lissom writes: make zoo."""

import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

import lissom
from benchmarks import samples, zoo
from benchmarks.race import quantized_steps
from lissom.checking.agreement import TOLERANCE, mean_distance, peer_gaps, worst_deviation
from lissom.checking.peers import plain_for, reference_for

FLOAT_FILES = ["hand_landmark", "face_landmark", "selfie_segmentation", "tiny_resnet8", "tiny_anomaly"]
FLOAT_FILES += ["pose_detection", "face_detection"]
INTEGER_FILES = ["mobilenet_v2_int8", "mobilenet_v1_uint8", "movenet_int8", "tiny_resnet8_int8"]
INTEGER_FILES += ["tiny_keywords_int8", "tiny_wake_words_int8"]


def allocated(path, kernels=OpResolverType.AUTO):
    interpreter = Interpreter(str(path), num_threads=1, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    return interpreter


def run(interpreter, feeds):
    for given in interpreter.get_input_details():
        interpreter.set_tensor(given["index"], feeds[given["name"]])
    interpreter.invoke()
    return {y["name"]: interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()}


def channels_last(name, folder):
    path = folder / "model.tflite"
    lissom.write(lissom.convert_layout(lissom.read(zoo.path(name)), lissom.CpuLayout.NCHW_TO_NHWC), path)
    return path


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "ppocr_det"])
def test_no_transpose_is_left(name, tmp_path):
    kinds = {operator["op_name"] for operator in allocated(channels_last(name, tmp_path))._get_ops_details()}
    assert "CONV_2D" in kinds
    assert "TRANSPOSE" not in kinds


def test_resnet50_runs_wholly_inside_xnnpack(tmp_path):
    interpreter = allocated(channels_last("resnet50", tmp_path))
    (delegate,) = (operator for operator in interpreter._get_ops_details() if operator["op_name"] == "DELEGATE")
    ((image,), (scores,)) = interpreter.get_input_details(), interpreter.get_output_details()
    assert image["index"] in delegate["inputs"]
    assert list(delegate["outputs"]) == [scores["index"]]


@pytest.mark.parametrize("stops", [[], ["between.onnx"]], ids=["directly", "through ONNX"])
@pytest.mark.parametrize("name", FLOAT_FILES + INTEGER_FILES)
def test_a_tflite_model_survives(name, stops, tmp_path):
    source = original = zoo.path(name)
    for stop in (*stops, "model.tflite"):
        lissom.write(lissom.read(source), source := tmp_path / stop)
    feeds = {"input_1": samples.nhwc(samples.face(), 256) / 255} if name == "selfie_segmentation" else zoo.feeds(name)
    # Only XNNPACK has MediaPipe's custom operator.
    kernels = OpResolverType.AUTO if name in FLOAT_FILES else OpResolverType.BUILTIN_REF
    found, expected = (run(allocated(path, kernels), feeds) for path in (source, original))
    assert list(found) == list(expected)
    assert worst_deviation(found, expected) <= (TOLERANCE if name in FLOAT_FILES else 0)


def test_a_stateful_model_remembers_as_it_did(tmp_path):
    lissom.write(lissom.read(zoo.path("mnist_lstm")), path := tmp_path / "model.tflite")
    ours, original = allocated(path), allocated(zoo.path("mnist_lstm"))
    for feeds in (zoo.feeds("mnist_lstm", seed) for seed in range(3)):
        assert worst_deviation(run(ours, feeds), run(original, feeds)) <= TOLERANCE


def test_yolox_from_onnx_runtimes_quantiser_is_wholly_integer(tmp_path, capsys):
    """A file from ONNX Runtime's quantiser, written with an int8 interface."""
    inputs = [{"images": samples.for_yolox(samples.photograph(name))} for name in samples.PHOTOGRAPHS]
    quantized, path, remaining = tmp_path / "yolox_qdq.onnx", tmp_path / "yolox.tflite", iter(inputs)

    class Reader(CalibrationDataReader):
        def get_next(self):
            return next(remaining, None)

    model = onnx.version_converter.convert_version(onnx.load(zoo.path("yolox_nano")), 13)
    quantize_static(model, quantized, Reader(), per_channel=True, activation_type=QuantType.QUInt8)
    lissom.write(lissom.read(quantized), path, io="int8")

    interpreter = allocated(path, OpResolverType.BUILTIN_REF)
    assert {x["dtype"] for x in interpreter.get_tensor_details()} == {np.int8, np.int32}
    ((image,), (boxes,)) = interpreter.get_input_details(), interpreter.get_output_details()

    def in_integers(feeds):
        (scale, zero), (step, level) = image["quantization"], boxes["quantization"]
        stored = np.clip(np.rint(feeds["images"] / scale) + zero, -128, 127).astype(np.int8)
        return {"output": (run(interpreter, {"images": stored})["output"].astype(np.float32) - level) * step}

    peers = (peer.load(quantized, inputs[0], threads=1) for peer in (reference_for(quantized), plain_for(quantized)))
    ours, fast, reference = (list(map(engine, inputs)) for engine in (in_integers, *peers))
    gap = peer_gaps(ours, fast, reference, quantized_steps(quantized, inputs[0]))["output"]
    unrelated = mean_distance(reference[1:], reference[:-1], "output")
    with capsys.disabled():
        print(
            f"\nyolox_nano: {gap.distance:.3g} off, {gap.allowed:.3g} allowed, another input's answer {unrelated:.3g}"
        )
    assert gap.distance <= gap.allowed
    assert gap.distance < unrelated / 2
