"""Folders of pictures, and the inputs that a decoder's samples leave out."""

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from PIL.ExifTags import Base as Tag

import lissom
from decoding import decoders
from lissom.builder.graph import unwrap
from lissom.calibration.flow import compiled
from lissom.calibration.samples import Samples
from lissom.cli import main
from lissom.errors import InputError
from pruning.networks import model

MEAN, STD = (0.4, 0.5, 0.6), 0.25


def graph_of(text, **arrays):
    return unwrap(lissom.read(model(text, **arrays)))


def identity(shape="1, 3, 6, 8"):
    return f"(float[{shape}] x) => (float[] y) {{ y = Identity(x) }}"


def noise(width, height):
    return Image.fromarray(np.random.default_rng(width).integers(0, 256, (height, width, 4), np.uint8))


def fed(samples):
    return [feeds for feeds, _ in samples.in_order()]


@pytest.fixture
def album(tmp_path):
    """Pictures as users have them, in the order of their names."""
    (folder := tmp_path / "album" / "dogs").mkdir(parents=True)
    (turned := Image.Exif())[Tag.Orientation] = 6
    kinds = {"a.JPG": "RGB", "b.jpeg": "L", "c.PNG": "RGBA", "d.png": "P", "dogs/e.webp": "RGB", "f.bmp": "1"}
    kinds |= {"g.jpg": "CMYK", "h.Tif": "LA"}
    for number, (name, mode) in enumerate(kinds.items()):
        noise(9 + 7 * number, 40).convert(mode).save(folder.parent / name, **{"exif": turned} if not number else {})
    for stray in ".DS_Store", "._a.JPG", "labels.txt", "dogs/e.xml", "Thumbs.db":
        (folder.parent / stray).write_bytes(b"\0stray")
    np.savez(folder.parent / "labels.npz", labels=np.arange(8))
    return [folder.parent / name for name in kinds]


def test_pictures_become_what_run_makes_of_them(album, tmp_path):
    (source := tmp_path / "model.onnx").write_bytes(model(identity()).SerializeToString())
    samples = Samples(graph_of(identity()), album[0].parent, MEAN, STD)
    for picture, feeds in zip(album, fed(samples), strict=True):
        line = f"run {source} -i x={picture} --mean 0.4,0.5,0.6 --std 0.25 -o {tmp_path}/out.npz"
        assert CliRunner().invoke(main, line.split()).exit_code == 0
        np.testing.assert_array_equal(feeds["x"], np.load(tmp_path / "out.npz")["y"])


def test_open_sides_are_the_pictures_own_as_far_as_the_model_and_a_limit_allow(album):
    noise(1280, 100).save(album[3])
    shapes = [x["x"].shape for x in fed(Samples(graph_of(identity("n, 3, h, w")), album[0].parent))]
    assert shapes[:4] == [(1, 3, 9, 40), (1, 3, 40, 16), (1, 3, 40, 23), (1, 3, 50, 640)]
    halving = "(float[n, 3, h, w] x) => (float[] y) { y = SpaceToDepth<blocksize = 8>(x) }"
    shapes = [x["x"].shape for x in fed(Samples(graph_of(halving), album[0].parent))]
    assert shapes[:4] == [(1, 3, 32, 32), (1, 3, 40, 16), (1, 3, 32, 32), (1, 3, 64, 640)]


def test_pictures_fill_a_fixed_batch(album):
    folder, pairs = album[0].parent, graph_of(identity("2, 3, 6, 8"))
    with pytest.raises(InputError, match="takes 2 pictures at once, so calibration needs at least 16, not 8"):
        Samples(pairs, folder)
    for number in range(9):
        noise(5 + number, 7).save(folder / f"z{number}.png")
    singles, batches = ([x["x"] for x in fed(Samples(graph, folder))] for graph in (graph_of(identity()), pairs))
    np.testing.assert_array_equal(np.concatenate(batches), np.concatenate([*singles, singles[-1]]))


@pytest.mark.parametrize("length", [0, 4, 700])
def test_a_damaged_picture_is_refused_by_name(album, length):
    album[2].write_bytes(album[2].read_bytes()[:length])
    with pytest.raises(InputError, match=r"calibration picture .*c\.PNG: .*(damaged|cannot decode)"):
        Samples(graph_of(identity()), album[0].parent)


def test_arrays_for_the_model_win_over_the_pictures_beside_them(album):
    (album[0].parent / "labels.npz").unlink()
    np.savez(album[0].parent / "x.npz", x=np.full((9, 3, 6, 8), 7, np.float32))
    assert [feeds["x"].mean() for feeds in fed(Samples(graph_of(identity()), album[0].parent))] == [7] * 9
    with pytest.raises(InputError, match=r"for calibration on a folder of pictures, but .*x\.npz"):
        Samples(graph_of(identity()), album[0].parent, 0.5)


@pytest.mark.parametrize(
    ("text", "levels", "complaint"),
    [
        (identity(), {"mean": [123.7, 116.3, 103.5]}, "write 123.7/255"),
        (identity(), {"std": 0}, "above 0"),
        (identity(), {"mean": "imagenet"}, "something like 0.5"),
        (identity(), {"mean": (0.5, 0.5)}, "2 numbers"),
        (identity("8"), {}, "not a picture"),
        ("(float[1, 3, 4, 4] x, float k) => (float[] y) { y = Mul(x, k) }", {}, "only one input"),
    ],
)
def test_what_pictures_cannot_feed(album, text, levels, complaint):
    with pytest.raises(InputError, match=complaint):
        lissom.prune(lissom.read(model(text)), 0.5, album[0].parent, **levels)


@pytest.mark.parametrize("family", ["builder", "optimum"])
def test_a_decoders_samples_need_only_tokens(family):
    graph = unwrap(lissom.read(getattr(decoders, family)()))
    tokens = np.random.default_rng(0).integers(0, decoders.VOCABULARY, (8, 5))
    feeds = fed(Samples(graph, {"input_ids": tokens}))[3]
    logits = compiled(graph.copy())(feeds)["logits"]
    np.testing.assert_allclose(logits[:, -1], decoders.expected(family, tokens[3:4].tolist()), atol=1e-4)


def test_a_decoders_positions_follow_its_mask_and_its_trailing_padding_is_cut():
    graph, tokens = unwrap(lissom.read(decoders.optimum())), np.ones((8, 5), np.int64)
    samples = Samples(graph, {"input_ids": tokens, "attention_mask": tokens * [0, 1, 1, 1, 0]})
    assert next(iter(samples.fitting))["position_ids"].tolist() == [[0, 0, 1, 2]]
