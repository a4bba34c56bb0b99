"""The dense group with precision="half", against ONNX Runtime and LiteRT in float32. `pytest -s` prints the errors."""

import pytest

import lissom
from benchmarks import real_inputs, samples, zoo
from lissom.checking.agreement import HALF_TOLERANCE, deviation
from lissom.checking.peers import reference_for

TOLERANCES = dict.fromkeys(("minilm", "distilbert", "dinov2_small"), 5e-3)


def photographs():
    return [samples.photograph(name) for name in samples.PHOTOGRAPHS]


def pictures(side, *others):
    return [samples.nhwc(picture, side) / 255 for picture in (*others, *photographs())]


def printed_lines():
    return [samples.for_ocr([samples.printed_line(line, width) for line in samples.LINES]) for width in (413, 641)]


# Each batch is a dict of feeds, or the array for a model's only input.
REAL = {
    **dict.fromkeys(("resnet18", "resnet50", "dinov2_small"), lambda: map(samples.for_imagenet, photographs())),
    "distilbert": lambda: [samples.for_bert([sentence], 128) for sentence in real_inputs.SENTENCES],
    "minilm": lambda: [samples.for_bert(real_inputs.SENTENCES, 40), *real_inputs.passages()[:2]],
    "yolox_nano": lambda: map(samples.for_yolox, photographs()),
    "ppocr_det": lambda: [samples.for_ocr([samples.page(640, 480)[0]])],
    "ppocr_rec": printed_lines,
    "magika": lambda: [samples.for_magika(samples.files())],
    "hand_landmark": lambda: pictures(224, samples.hand()),
    "face_landmark": lambda: pictures(192, samples.face()),
    "selfie_segmentation": lambda: pictures(256),
    "tiny_resnet8": lambda: [samples.nhwc(picture, 32) for picture in photographs()],
}


@pytest.mark.parametrize("name", zoo.names("dense"))
def test_agrees_with_its_peer_on_noise_and_on_real_inputs(name):
    path, like = zoo.path(name), zoo.feeds(name)
    model = lissom.load(path, precision="half")

    def error(batch):
        feeds = {key: batch[key] if isinstance(batch, dict) else batch for key in like}
        actual, expected = model.run(feeds), reference_for(path).load(path, feeds, threads=1)(feeds)
        return max(deviation(actual[key], expected[key]) for key in expected)

    errors = {"noise": max(error(zoo.feeds(name, seed)) for seed in range(2))}
    if name in REAL:
        errors["real"] = max(map(error, REAL[name]()))
    print(name, *(f"{kind} {worst:.1e}" for kind, worst in errors.items()))
    assert max(errors.values()) <= TOLERANCES.get(name, HALF_TOLERANCE)
