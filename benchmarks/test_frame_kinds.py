"""More kinds of inputs and files that take frames than `make test` has time for: make zoo."""

import numpy as np
import pytest
from click.testing import CliRunner

import lissom
from api.test_frames import MEAN, STD, assert_close, convolution, frame, identity, letterboxed, planes, stretched
from formats.onnx.models import model, onnx_runtime
from lissom import Frames
from lissom.checking.peers import first_call
from lissom.cli import main


@pytest.mark.parametrize(
    ("shape", "dtype", "frames", "expected"),
    [
        ([5, 6, 3], "uint8", Frames(order="RGBA", model_order="BGR"), lambda x: x[..., 2::-1]),
        ([1, 5, 6, 1], "int8", Frames(order="BGR"), lambda x: x[None] @ [[0.114], [0.587], [0.299]] - 128),
        ([3, None, None], "float32", Frames(order="L", size=(5, 6), std=1 / 255), lambda x: [x[..., 0]] * 3),
        ([1, 3, 5, None], "float32", Frames(model_order="BGR", mean=MEAN, std=STD), lambda x: planes(x)[:, ::-1]),
    ],
)
def test_channels_types_and_open_sides(shape, dtype, frames, expected):
    pixels = frame(15, 17, len(frames.order or "RGB"))
    result = lissom.load(identity(shape, dtype), frames=frames)(pixels)
    assert result.dtype == dtype
    assert_close(result, np.array(expected(stretched(pixels, 5, 6))), 1e-4 if dtype == "float32" else 0.501)


def test_a_model_that_branches_on_its_size_is_read_for_each_frame():
    proto = model("y = Squeeze(x)", "float[1, 3, h, w] x")
    loaded = lissom.load(proto, frames=Frames(std=1 / 255))
    for size in (4, 5), (1, 5), (6, 2):
        assert_close(loaded(frame(*size)), frame(*size).transpose(2, 0, 1).squeeze())


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_a_converted_file_runs_in_its_own_engine(suffix, tmp_path):
    (source := tmp_path / "in.onnx").write_bytes((proto := convolution(1)).SerializeToString())
    levels = "--mean", ",".join(map(str, MEAN)), "--std", ",".join(map(str, STD))
    arguments = ["convert", source, target := tmp_path / f"out.{suffix}", "--frames", "letterbox,order=bgr", *levels]
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    for size in (9, 24), (32, 10):
        (expected,) = onnx_runtime(proto, x=planes(letterboxed(frame(*size)[..., ::-1], 8, 12, True)))
        assert_close(first_call(target, {"x": frame(*size)})["y"], expected, 2e-4)
