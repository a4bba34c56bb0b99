"""Models that take frames, beside the same steps in NumPy and Pillow. benchmarks/test_frame_kinds.py has more."""

import pickle

import numpy as np
import pytest
from PIL import Image

import lissom
from formats.onnx.models import evaluate, model, noise, onnx_runtime
from lissom import Frames, Graph, InputError
from lissom.calibration.frames import as_frames
from lissom.calibration.samples import Samples
from lissom.loading.source import open_once
from lissom.model import programs

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def frame(height, width, channels=3):
    return np.random.default_rng([height, width]).integers(0, 256, (height, width, channels), np.uint8)


def stretched(pixels, height, width):
    for axis, size in enumerate((height, width)):
        known = np.arange(length := pixels.shape[axis])
        places = (np.arange(size) + 0.5) * length / size - 0.5
        pixels = np.apply_along_axis(lambda line, at, known: np.interp(at, known, line), axis, pixels, places, known)
    return pixels


def letterboxed(pixels, height, width, is_centred):
    ratio, whole = min(height / pixels.shape[0], width / pixels.shape[1]), round if is_centred else int
    rows, columns = (max(whole(side * ratio), 1) for side in pixels.shape[:2])
    top, left = ((height - rows) // 2, (width - columns) // 2) if is_centred else (0, 0)
    canvas = np.full((height, width, pixels.shape[2]), 114.0)
    canvas[top : top + rows, left : left + columns] = stretched(pixels, rows, columns)
    return canvas


def planes(pixels):
    return ((pixels / 255 - MEAN) / STD).transpose(2, 0, 1)[None].astype(np.float32)


def identity(shape, dtype="float32"):
    g = Graph()
    g.output(g.input("x", shape, dtype))
    return g


def convolution(pads):
    return model(f"y = Conv<pads = {[pads] * 4}>(x, w)", "float[n, 3, 8, 12] x", w=noise(4, 3, 3, 3))


def assert_close(actual, expected, within=1e-4):
    np.testing.assert_allclose(actual, expected, atol=within, rtol=0)
    assert actual.shape == expected.shape


def test_a_letterbox_feeds_the_first_layer_from_one_program():
    loaded = lissom.load(proto := convolution(1), frames=Frames("letterbox", order="BGR", mean=MEAN, std=STD))
    assert (loaded.inputs[0].dtype, loaded.inputs[0].shape) == (np.uint8, ("height", "width", 3))
    for size in (8, 12), (9, 24), (11, 24), (32, 10), (1, 1), (1, 96):
        picture = planes(letterboxed(frame(*size)[..., ::-1], 8, 12, is_centred=True))
        assert_close(loaded(frame(*size)), onnx_runtime(proto, x=picture)[0])
    (program,) = programs(loaded)
    assert {step.kernel for step in program.plan.steps} >= {"resize bytes"}
    assert not any(step.kernel == "pointwise" or not step.native for step in program.plan.steps)
    with pytest.raises(InputError, match="a frame has a side of 0"):
        loaded(frame(0, 5))


def test_the_mean_is_folded_only_where_nothing_is_padded():
    unpadded, padded = (str(lissom.read(convolution(n), frames=Frames(mean=MEAN, std=STD))) for n in (0, 1))
    assert "Mul" not in unpadded + padded
    assert ("Sub" in unpadded, "Sub" in padded) == (False, True)
    frames, pixels = Frames(mean=MEAN, std=STD), frame(8, 12)
    (expected,) = onnx_runtime(convolution(0), x=planes(pixels))
    assert_close(*evaluate(open_once(lissom.read(convolution(0), frames=frames)), x=pixels), expected)


def test_a_quantised_input_gets_its_own_steps(tmp_path):
    parameters = {"s": np.float32(0.03), "z": np.int8(-9)}
    graph = lissom.read(model("y = DequantizeLinear(x, s, z)", "int8[1, 5, 6, 3] x", **parameters))
    lissom.write(graph, path := tmp_path / "int8.tflite")
    loaded = lissom.load(path, frames=Frames("letterbox", mean=MEAN, std=STD), exact=True)
    assert_close(loaded(frame(9, 24)), (letterboxed(frame(9, 24), 5, 6, True) / 255 - MEAN)[None] / STD, 0.0151)


def test_boxes_come_back_in_the_frame_s_pixels():
    g = Graph()
    rows = g.input("rows", ["n", 5])
    g.output("found", rows + 0 * g.input("x", [1, 3, 8, 8]).max())
    loaded = lissom.load(g, frames=(frames := Frames("letterbox", boxes="found")))
    assert frames.region((20, 40), (8, 8)) == (2, 0, 4, 8)
    found = loaded(np.float32([[1, 3, 7, 5, 0.5], [-1, 0, 9, 8, 77]]), frame(20, 40))
    assert found.tolist() == [[5, 5, 35, 15, 0.5], [0, 0, 40, 20, 77]]


def test_frames_are_part_of_the_cache_s_key(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(model("y = Neg(x)", "float[1, 2, 2, 3] x").SerializeToString())
    options, pixels = {"shapes": {"x": (2, 2, 3)}}, frame(2, 2)
    lissom.load(path, frames=Frames(mean=[0.5]), cache=True, **options)
    loaded = pickle.loads(pickle.dumps(lissom.load(path, frames=Frames(mean=0.5), cache="require", **options)))
    assert_close(loaded(pixels), 0.5 - pixels[None] / 255)
    with pytest.raises(lissom.LissomError, match="no entry"):
        lissom.load(path, frames=Frames(mean=0.25), cache="require", **options)


def test_calibration_sees_the_pixels_that_frames_give(tmp_path):
    for number in range(8):
        Image.fromarray(frame(20 + number, 31)).save(tmp_path / f"{number}.png")
    graph, first = identity([1, 3, 8, 12]), frame(20, 31)
    core = open_once(graph)
    plain = next(iter(Samples(core, tmp_path, MEAN, STD).held_out))["x"]
    # Pillow rounds to bytes after each axis.
    assert_close(
        lissom.load(graph, frames=Frames(mean=MEAN, std=STD, antialias=True))(first), plain, 1 / 255 / STD.min()
    )
    boxed = next(as_frames(core, tmp_path, Frames("top-left", order="BGR", mean=MEAN, std=STD)))["x"]
    assert_close(boxed, planes(letterboxed(first, 8, 12, False)))


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: Frames("crop"), "fit must be one of 'stretch'"),
        (lambda: Frames(mean=127.5), "write 127.5/255"),
        (lambda: Frames(fill=256), "from 0 to 255"),
        (lambda: lissom.load(identity([1, 3, 8, 8]), frames="letterbox"), "must be a lissom.Frames"),
        (lambda: lissom.load(identity([1, 9]), frames=Frames()), "not like a picture"),
        (lambda: lissom.load(identity([2, 3, 8, 8]), frames=Frames()), "takes 2 pictures at once"),
        (lambda: lissom.load(identity([3, 8, 8]), frames=Frames(input="y")), "no input 'y' for frames"),
        (lambda: lissom.load(identity([3, 8, 8]), frames=Frames(boxes="y")), "no output 'y' for boxes"),
        (lambda: lissom.load(identity([3, 8, 400]), frames=Frames(boxes="output")), "boxes in columns"),
        (lambda: lissom.load(identity([3, 8, 8], "uint8"), frames=Frames(std=0.5)), "with no scale"),
        (lambda: lissom.quantize(identity([3, 8, 8]), frames=Frames()), "a folder of pictures"),
    ],
)
def test_mistakes(make, complaint):
    with pytest.raises(InputError, match=complaint):
        make()
