"""Many real inputs for each quantised model. On noise its activations leave the range that it was calibrated for."""

from collections.abc import Callable, Iterator
from itertools import count, cycle, islice

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import fft, signal

from benchmarks import samples, zoo
from lissom.checking.peers import PEERS

COUNT = 32
# MiniLM's mean is made by the few inputs on which an early tie rounds the other way, so it needs more.
COUNTS = {"minilm_int8": 128}
SENTENCES = (
    "A man is playing a guitar on the stage.",
    "Interest rates rose again in the third quarter, to the surprise of most of the economists who follow the bank.",
    "It is a warm, funny and moving film.",
    "Those were two dull hours that I will never get back.",
    "Chop the onions finely and fry them in butter until they are soft.",
    "Why does the last train to the coast leave before midnight?",
    "The parcel arrived a week late, and the box was crushed.",
)
# Yes, no, up, down, left, right, stop and go, as Piper numbers their phonemes.
KEYWORDS = (
    (22, 120, 61, 31),
    (26, 120, 27, 100),
    (120, 102, 28),
    (17, 120, 14, 100, 26),
    (24, 120, 61, 19, 32),
    (88, 120, 14, 74, 32),
    (31, 32, 120, 51, 122, 28),
    (66, 120, 27, 100),
)
PIPER_RATE, KEYWORD_RATE = 22050, 16000
# The scale and zero point of the keyword spotter's input.
KEYWORD_SCALE, KEYWORD_ZERO = 0.5847029, 83


def of(name: str) -> list[dict[str, np.ndarray]]:
    """Feeds with the shapes and types of `zoo.feeds`. A model without a recipe gets seeded noise."""
    like = zoo.feeds(name)
    if name not in _RECIPES:
        return [zoo.feeds(name, seed) for seed in range(COUNT)]
    made = (
        x if isinstance(x, dict) else dict.fromkeys(like, x) for x in islice(_RECIPES[name](), COUNTS.get(name, COUNT))
    )
    return [{key: x[key].astype(array.dtype).reshape(array.shape) for key, array in like.items()} for x in made]


def passages(sentences: int = 14) -> list[dict[str, np.ndarray]]:
    """Sentences in random orders, cut or padded to 128 tokens. By default they fill those, as the timed inputs do."""
    rng = np.random.default_rng(0)
    batch = samples.for_bert([" ".join(rng.choice(SENTENCES, sentences)) for _ in range(max(COUNTS.values()))], 128)
    return [{name: x[[row]] for name, x in batch.items()} for row in range(len(batch["input_ids"]))]


def _crops() -> Iterator[Image.Image]:
    """Squares from the photographs in turn, each at least half as high as its photograph."""
    rng = np.random.default_rng(0)
    for picture in cycle(map(samples.photograph, samples.PHOTOGRAPHS)):
        side = int(min(picture.size) * rng.uniform(0.5, 1))
        left, top = (rng.integers(length - side + 1) for length in picture.size)
        yield picture.crop((left, top, left + side, top + side))


def _codes() -> Iterator[str]:
    rng = np.random.default_rng(0)
    return ("".join(rng.choice(list("abdefhkmnrt2345678"), 5)) for _ in count())


def _pixels(side: int, zero: int = 0) -> Callable[[], Iterator[np.ndarray]]:
    return lambda: (samples.nhwc(crop, side) + zero for crop in _crops())


def _printed_codes() -> Iterator[np.ndarray]:
    for code in _codes():
        picture = Image.new("L", (160, 64), "white")
        ImageDraw.Draw(picture).text((80, 32), code, fill="black", font=ImageFont.load_default(44), anchor="mm")
        yield np.asarray(picture) / 255


def _spoken_keywords() -> Iterator[np.ndarray]:
    """Piper says each word, ever more slowly, in the middle of a second of faint hiss."""
    rng, feeds = np.random.default_rng(0), zoo.feeds("piper")
    piper = PEERS["onnxruntime"].load(zoo.path("piper"), feeds, threads=1)
    for slowness in count(0.8, 0.1):
        for word in KEYWORDS:
            ids = np.array([[1, 0, *(x for phoneme in word for x in (phoneme, 0)), 2]])
            said = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, slowness, 0])}
            sound = signal.resample_poly(piper(said)["output"].ravel(), KEYWORD_RATE, PIPER_RATE)[:KEYWORD_RATE]
            second, start = rng.normal(0, 1e-3, KEYWORD_RATE), (KEYWORD_RATE - sound.size) // 2
            second[start : start + sound.size] += sound / sound.max()
            yield _cepstra(second)


def _cepstra(sound: np.ndarray) -> np.ndarray:
    """MLPerf Tiny's features: 10 coefficients of 40 mel bands, for 30 ms in every 20."""

    def mel(hertz):
        return 1127 * np.log1p(hertz / 700)

    frames = np.lib.stride_tricks.sliding_window_view(sound, 480)[::320] * signal.get_window("hann", 480)
    edges, pitches = np.linspace(mel(20), mel(4000), 42), mel(fft.rfftfreq(512, 1 / KEYWORD_RATE))
    bands = np.maximum(0, 1 - np.abs(pitches[:, None] - edges[1:-1]) / (edges[1] - edges[0]))
    return fft.dct(np.log(np.abs(fft.rfft(frames, 512)) @ bands + 1e-6))[:, :10] / np.sqrt(2 * 40)


_RECIPES = {
    "minilm_int8": passages,
    "distilbert_p90_int8": passages,
    "resnet50_qdq": lambda: map(samples.for_imagenet, _crops()),
    "mobilenet_v2_int8": _pixels(224),
    "mobilenet_v1_uint8": _pixels(128),
    "movenet_int8": _pixels(192),
    "tiny_resnet8_int8": _pixels(32, zero=-128),
    "tiny_wake_words_int8": _pixels(96, zero=-128),
    "tiny_keywords_int8": lambda: (
        np.rint(x / KEYWORD_SCALE + KEYWORD_ZERO).clip(-128, 127) for x in _spoken_keywords()
    ),
    "tiny_keywords_hybrid": _spoken_keywords,
    "ocr_lstm_int8": _printed_codes,
}
