"""examples/detect.py on each board, with a tiny network. benchmarks/test_frames.py has YOLOX itself."""

import numpy as np
import pytest
from PIL import Image

import lissom
from engine.toolchain import tool
from examples import detect


@pytest.mark.parametrize("board", detect.BOARDS.values(), ids=detect.BOARDS)
def test_a_detector_of_red_finds_it_from_c(board, tmp_path):
    tool(board.cc, f"gcc-{board.cc}".removesuffix("-gcc").removesuffix("-cc"))
    if board.emulator:
        tool(board.emulator.split()[0], "qemu-user")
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
    boxes = detect.detect(detect.build(onnx, board, tmp_path), frame)
    np.testing.assert_allclose(boxes, [[64, 32, 96, 64, 1, 1]], atol=0.02)
    assert detect.drawn(frame, boxes).getpixel((64, 50)) == (0, 255, 0)
