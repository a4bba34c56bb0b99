"""Frames beside OpenCV, and the whole of examples/detect.py on yolox_nano: make zoo."""

import cv2
import numpy as np
import pytest
from PIL import Image

import lissom
from benchmarks import frames, zoo
from examples import detect
from lissom.checking.peers import first_call

MOTORCYCLE = 3


@pytest.mark.parametrize("size", [(1080, 1920), (1280, 721), (480, 640), (99, 77)])
@pytest.mark.parametrize("fit", ["stretch", "letterbox", "top-left"])
def test_pixels_are_within_a_level_of_opencv_s(fit, size):
    frame = np.random.default_rng(size).integers(0, 256, (*size, 3), np.uint8)
    ours, theirs = frames.preparing(lissom.Frames(fit, order="BGR", std=1 / 255), frame, 640, threads=2)
    np.testing.assert_allclose(ours(frame), theirs(frame), rtol=0, atol=1)


@pytest.mark.parametrize(
    ("mode", "flag"), [("nearest", cv2.INTER_NEAREST), ("linear", cv2.INTER_LINEAR), ("cubic", cv2.INTER_CUBIC)]
)
def test_the_builder_resizes_as_opencv_does(mode, flag):
    g, frame = lissom.Graph(), np.random.default_rng(0).integers(0, 256, (37, 53, 3), np.uint8)
    g.output(g.resize(g.input("x", ["h", "w", 3], "uint8"), (64, 20), mode, data_format="NHWC"))
    np.testing.assert_allclose(lissom.load(g)(frame).astype(int), cv2.resize(frame, (20, 64), None, 0, 0, flag), atol=1)


def test_the_example_finds_the_motorcycle_on_every_board(tmp_path):
    frame, pictures, model = frames.scene(), frames.save_pictures(tmp_path / "pictures"), zoo.path("yolox_nano")
    Image.fromarray(frame).save(picture := tmp_path / "scene.bmp")
    boards = [f"--board={name}" for name in detect.BOARDS]
    detect.main([*map(str, (model, pictures, picture)), *boards, f"--out={tmp_path}"])
    prepare = next(frames.preparers(detect.FRAMES, frame, frames.SIDE))
    expected = frames.peer_detector(model, prepare, frame, 1)(frame)
    assert expected[0, 5] == MOTORCYCLE
    found = {"ONNX Runtime": first_call(tmp_path / "detector.onnx", {"frame": frame})["boxes"]}
    for name, board in detect.BOARDS.items():
        found[name] = detect.detect([*board.emulator.split(), tmp_path / name / "detect"], frame)
        assert (tmp_path / f"{name}.png").exists()
    for name, boxes in found.items():
        assert frames.least_overlap(boxes, expected) >= frames.LEAST_OVERLAP["int8"], name
