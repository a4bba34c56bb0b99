"""The zoo's models against ONNX Runtime and LiteRT: make zoo."""

import os

import numpy as np
import onnx
import pytest

import lissom
from benchmarks import samples, zoo
from lissom.checking.agreement import TOLERANCE, deviation
from lissom.checking.peers import reference_for
from lissom.model import programs

MODELS = [name for name in zoo.names("dense") if name != "silero_vad"]

# A channel that is all but zero holds only rounding noise: a few ulps of the output's largest value.
ROUNDING = 8 * np.finfo(np.float32).eps

IMAGENET_CATS, IMAGENET_ESPRESSO = range(281, 286), 967
COCO_PERSON, COCO_CAT, COCO_CUP = 0, 15, 41
SENTENCES = [
    "A man is playing a guitar on the stage.",
    "Someone performs music.",
    "Interest rates rose again in the third quarter, to the surprise of most of the economists who follow the bank.",
    "Yes.",
]


class Pair:
    """A model in Lissom, loaded once, and in its reference peer."""

    def __init__(self, name):
        self.path = zoo.path(name)
        self.model = lissom.load(self.path)
        self._compiled = len(programs(self.model))

    def run(self, feeds):
        """Lissom's outputs and the peer's, once they are known to agree as wholes."""
        actual = self.model.run(feeds)
        expected = reference_for(self.path).load(self.path, feeds, threads=1)(feeds)
        assert list(actual) == list(expected)
        for name in expected:
            assert (actual[name].dtype, actual[name].shape) == (expected[name].dtype, expected[name].shape), name
            assert deviation(actual[name], expected[name]) <= TOLERANCE, name
        assert len(programs(self.model)) == self._compiled, "a run compiled something"
        return actual, expected

    def check(self, *batches):
        """Compare along the last axis channel by channel, over all the batches. Gives each output, batches joined.

        A batch is a dict of feeds, or the array for a model's only input.
        """
        first = self.model.inputs[0].name
        runs = [self.run(batch if isinstance(batch, dict) else {first: batch}) for batch in batches]
        ours, theirs = ({n: np.concatenate([run[side][n] for run in runs]) for n in runs[0][0]} for side in (0, 1))
        for name, expected in theirs.items():
            others = tuple(range(expected.ndim - 1))
            gaps, peaks = np.abs(ours[name] - expected).max(others), np.abs(expected).max(others)
            wrong = np.flatnonzero(gaps > TOLERANCE * peaks + ROUNDING * peaks.max())
            assert not wrong.size, f"{name}: channels {wrong} are off by {gaps[wrong]}, with peaks of {peaks[wrong]}"
        return list(ours.values())


def photographs():
    return [samples.photograph(name) for name in samples.PHOTOGRAPHS]


def cosines(vectors):
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return unit @ unit.T


@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_its_peer_in_one_native_call(name):
    pair = Pair(name)
    for seed in range(2):
        pair.run(zoo.feeds(name, seed))
    (program,) = programs(pair.model)
    assert [step.nodes for step in program.steps if not step.native] == []


@pytest.mark.skipif("LISSOM_ZOO_FILES" not in os.environ, reason="these files have no publisher; set LISSOM_ZOO_FILES")
@pytest.mark.parametrize("name", zoo.names("whole", "operator"))
def test_loops_detections_and_single_operators(name):
    pair = Pair(name)
    for seed in range(2):
        pair.run(zoo.feeds(name, seed))


@pytest.mark.parametrize("name", zoo.names("open"))
def test_one_compilation_serves_every_batch_and_image_size(name):
    pair, rng = Pair(name), np.random.default_rng(0)
    # RT-DETR's feature pyramid needs multiples of 32, and Swin's exports the windows of their example.
    odd = [] if name.startswith(("rt_detr", "swin")) else [(2, 101, 75)]
    for batch, height, width in (1, 224, 224), (2, 160, 224), (3, 96, 128), (1, 64, 320), *odd:
        pair.run({"pixels": rng.uniform(-2, 2, (batch, 3, height, width)).astype(np.float32)})
    (program,) = programs(pair.model)
    assert [step.nodes for step in program.steps if not step.native] == []


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_resnet_names_a_cat_and_a_coffee(name):
    (logits,) = Pair(name).check(*map(samples.for_imagenet, photographs()))
    assert logits[0].argmax() in IMAGENET_CATS
    assert logits[1].argmax() == IMAGENET_ESPRESSO


def test_dinov2_matches_a_picture_with_its_mirror_image():
    cat, coffee = map(samples.for_imagenet, photographs()[:2])
    (features,) = Pair("dinov2_small").check(cat, np.flip(cat, 3), coffee)
    _, mirrored, other = cosines(features[:, 0])[0]
    assert other < 0.5 < mirrored


def test_yolox_finds_a_cat_a_cup_and_a_person():
    (anchors,) = Pair("yolox_nano").check(*map(samples.for_yolox, photographs()))
    best = (anchors[..., 4:5] * anchors[..., 5:]).max(axis=1)
    assert min(best[0, COCO_CAT], best[1, COCO_CUP], best[2, COCO_PERSON]) > 0.4


def test_tiny_resnet8_names_a_cat():
    (probabilities,) = Pair("tiny_resnet8").check(*(samples.nhwc(picture, 32) for picture in photographs()))
    assert probabilities[0].argmax() == 3  # CIFAR-10's cat


def test_face_landmark_fires_on_a_face_only():
    pictures = samples.face(), samples.photograph("rocket")
    _, logits = Pair("face_landmark").check(*(samples.nhwc(picture, 192) / 255 for picture in pictures))
    assert logits[0].item() > 0 > logits[1].item()


def test_hand_landmark_fires_on_a_hand_only():
    pictures = samples.hand(), samples.photograph("rocket"), samples.photograph("coffee")
    _, presence, *_ = Pair("hand_landmark").check(*(samples.nhwc(picture, 224) / 255 for picture in pictures))
    assert presence[0] > 0.5 > presence[1:].max()


def test_selfie_segmentation_cuts_out_a_person():
    (mask,) = Pair("selfie_segmentation").check(samples.nhwc(samples.photograph("astronaut"), 256) / 255)
    on_face, on_wall = mask[0, 60, 112, 0], mask[0, 10, 160, 0]
    assert on_face > 0.9
    assert on_wall < 0.1


def test_magika_tells_files_apart():
    (probabilities,) = Pair("magika").check(samples.for_magika(samples.files()))
    assert len(set(probabilities.argmax(axis=1))) == len(probabilities)
    assert probabilities.max(axis=1).min() > 0.9


def test_distilbert_reads_sentiment_from_padded_text():
    reviews = samples.for_bert(["A warm, funny and moving film.", "Two dull hours that I will never get back."], 128)
    batches = ({name: reviews[name][[row]] for name in ("input_ids", "attention_mask")} for row in range(2))
    (logits,) = Pair("distilbert").check(*batches)
    assert logits.argmax(axis=1).tolist() == [1, 0]


def test_minilm_embeds_a_padded_batch():
    feeds = samples.for_bert(SENTENCES, 40)
    (states,) = Pair("minilm").check(feeds)
    _, paraphrase, unrelated, _ = cosines((states * feeds["attention_mask"][..., None]).sum(axis=1))[0]
    assert paraphrase > unrelated + 0.2


def test_minilm_takes_any_batch_and_length():
    pair = Pair("minilm")
    for batch, length in (1, 2), (3, 7), (4, 33), (1, 512), (2, 129), (1, 16):
        pair.check(samples.for_bert(SENTENCES[:batch], length))


def test_ppocr_det_finds_every_line_at_any_size():
    pair = Pair("ppocr_det")
    for batch, height, width in (1, 480, 640), (2, 224, 352), (1, 736, 416):
        picture, middles = samples.page(width, height)
        actual, _ = pair.run({"x": samples.for_ocr([picture, picture.rotate(180)][:batch])})
        (ink,) = (array[0, 0] for array in actual.values())
        assert min(ink[y, x] for x, y in middles) > 0.5
        assert ink[: height // 10].max() < 0.5
    scraps = [picture.crop((x - 16, y - 16, x + 16, y + 16)) for x, y in middles]
    pair.run({"x": samples.for_ocr(scraps)})


def test_ppocr_rec_reads_lines_at_any_batch_and_width():
    pair = Pair("ppocr_rec")
    (listed,) = (entry.value for entry in onnx.load(pair.path).metadata_props if entry.key == "character")
    alphabet = ["", *listed.splitlines(), " "]
    for batch, width in (1, 320), (4, 413), (2, 641):
        lines = samples.LINES[:batch]
        (probabilities,) = pair.check(samples.for_ocr([samples.printed_line(line, width) for line in lines]))
        for line, best in zip(lines, probabilities.argmax(axis=2), strict=True):
            read = "".join(alphabet[index] for index in best[np.diff(best, prepend=0) != 0])
            assert line.replace(" ", "") in read.replace(" ", "")


@pytest.mark.parametrize(
    ("name", "shape", "sizes"),
    [("minilm", (1, 513), "513"), ("ppocr_det", (1, 3, 100, 100), r"\b(7|8|13|14|25|26|100)\b")],
)
def test_a_size_that_the_network_refuses_is_an_input_error(name, shape, sizes):
    pair, good = Pair(name), zoo.feeds(name)
    with pytest.raises(lissom.InputError, match=sizes) as refusal:
        pair.model.run({key: np.ones(shape, array.dtype) for key, array in good.items()})
    assert any(node.name in str(refusal.value) for node in onnx.load(pair.path).graph.node if node.name)
    pair.run(good)
