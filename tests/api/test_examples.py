"""The examples and the padding benchmark run."""

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import lissom
from benchmarks import padding
from engine.toolchain import tool
from examples import detect, heat
from lissom import PaddingMode


def test_heat_is_drawn(tmp_path):
    heat.main(tmp_path / "heat.png")
    pixels = np.asarray(Image.open(tmp_path / "heat.png"), int)
    # Only the anti-periodic plate, in the middle row, ever falls below zero.
    rows, _ = np.nonzero(pixels[..., 2] > pixels[..., 0] + 20)
    assert len(pixels) / 3 < rows.min() < rows.max() < len(pixels) * 0.7


def test_a_clamped_border_loses_no_heat():
    first, *_, last = heat.simulate(PaddingMode.CLAMP_TO_EDGE)
    assert last.sum() == pytest.approx(first.sum(), rel=1e-4)


def test_a_detector_of_red_finds_it_from_c(tmp_path):
    tool("cc", "gcc")
    g = lissom.Graph()
    x = g.input("images", [1, 3, 32, 32])
    # Each cell proposes itself, as sure as its red exceeds its blue.
    weights, bias = np.zeros((7, 3, 1, 1), "f4"), np.float32([0.5, 0.5, 0, 0, 0, 0, 1])
    weights[4, :, 0, 0] = -1 / 255, 0, 1 / 255
    levels = [g.conv2d(g.avg_pool2d(x, stride), weights, bias).reshape(1, 7, -1) for stride in detect.STRIDES]
    g.output(g.concat(levels, 2).transpose(0, 2, 1))
    lissom.write(g, model := tmp_path / "red.onnx")
    (pictures := tmp_path / "pictures").mkdir()
    frame = np.zeros((64, 128, 3), np.uint8)
    frame[32:, 64:96, 0] = frame[:32, :32, 2] = 255
    for number in range(8):
        Image.fromarray(np.roll(frame, 32 * number, 1)).save(pictures / f"{number}.png")
    with pytest.warns(UserWarning, match="no layer is quantised"):
        detect.prepare(model, pictures, onnx := tmp_path / "detector.onnx")
    boxes = detect.detect(detect.build(onnx, detect.BOARDS["here"], tmp_path), frame)
    np.testing.assert_allclose(boxes, [[64, 32, 96, 64, 1, 1]], atol=0.02)
    assert detect.drawn(frame, boxes).getpixel((64, 50)) == (0, 255, 0)


def test_the_padding_benchmark(monkeypatch):
    monkeypatch.setattr(padding, "ARRAY_SHAPE", (1, 2, 8, 8))
    monkeypatch.setattr(padding, "IMAGE_SHAPE", (1, 2, 8, 8))
    result = CliRunner().invoke(padding.main, ["--rounds", "1", "--seconds", "0"], catch_exceptions=False)
    assert all(f"| {mode} |" in result.output for mode in (*padding.NUMPY_MODES, *padding.CONV_MODES))
