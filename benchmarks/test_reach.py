"""The zoo's recurrent, streaming and data-dependent models against ONNX Runtime and LiteRT: make zoo."""

import numpy as np
import pytest

import lissom
from benchmarks import real_inputs, zoo
from lissom.checking.agreement import TOLERANCE, deviation, mean_distance
from lissom.checking.peers import plain_for, reference_for

CALLS = 50
PIPER_RATE = 22050
PIPER_NOISE = np.array([0.667, 1, 0.8], np.float32)
# "Hello world. This is a test." as Piper numbers its phonemes.
PHONEMES = (
    *(20, 59, 24, 120, 27, 100, 3, 35, 120, 62, 122, 24, 17, 10, 3),
    *(41, 74, 31, 3, 74, 38, 3, 50, 3, 32, 120, 61, 31, 32, 10),
)
START, GAP, END = 1, 0, 2


def peer_for(name, sample=None):
    """The model in its reference engine, which has already run once on `sample`."""
    path = zoo.path(name)
    return reference_for(path).load(path, sample or zoo.feeds(name), threads=1)


def assert_agree(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (array.dtype, array.shape), name
        assert deviation(actual[name], array) <= TOLERANCE, name


def sentence():
    ids = [START, GAP, *(x for phoneme in PHONEMES for x in (phoneme, GAP)), END]
    return zoo.feeds("piper") | {"input": np.array([ids], np.int64), "input_lengths": np.array([len(ids)], np.int64)}


def loudness(audio):
    return np.sqrt(np.mean(np.square(audio)))


@pytest.fixture(scope="module")
def piper():
    return lissom.load(zoo.path("piper"), fallback=False)


@pytest.fixture(scope="module")
def speech():
    """The peer's reading of the sentence, without noise."""
    return peer_for("piper")(sentence())["output"].ravel()


@pytest.mark.parametrize(
    ("rate", "values"), [(16000, {}), (8000, {}), (16000, {"sr": 16000})], ids=["16000", "8000", "constant 16000"]
)
def test_silero_vad_follows_its_peer_from_quiet_into_speech(speech, rate, values):
    model, peer = lissom.load(zoo.path("silero_vad"), values=values, fallback=False), peer_for("silero_vad")
    # A call takes 32 ms of new sound, after the last 4 ms of the old.
    hop, context = rate * 32 // 1000, rate * 4 // 1000
    moments = np.arange(CALLS * hop + context) / rate - 0.3
    sound = np.interp(moments, np.arange(speech.size) / PIPER_RATE, speech, left=0, right=0)
    sound = (sound + np.random.default_rng(0).normal(0, 1e-3, sound.size)).astype(np.float32)
    actual = expected = {"stateN": zoo.feeds("silero_vad")["state"]}
    chances = []
    for start in range(0, CALLS * hop, hop):
        feeds = {"input": sound[None, start : start + context + hop], "sr": np.array(rate, np.int64)}
        actual = model.run({name: x for name, x in feeds.items() if name not in values} | {"state": actual["stateN"]})
        expected = peer(feeds | {"state": expected["stateN"]})
        assert_agree(actual, expected)
        chances.append(actual["output"].item())
    assert max(chances[:5]) < 0.5 < max(chances)


def test_mnist_lstm_carries_its_state_until_reset():
    model, first = lissom.load(zoo.path("mnist_lstm"), fallback=False), zoo.feeds("mnist_lstm")
    beginnings = []
    for _ in range(2):
        peer = peer_for("mnist_lstm", first)
        beginnings.append(model(*first.values()))
        for seed in range(CALLS):
            feeds = zoo.feeds("mnist_lstm", seed)
            assert_agree(model.run(feeds), peer(feeds))
        assert not np.array_equal(model(*first.values()), beginnings[0])
        model.reset()
    np.testing.assert_array_equal(*beginnings)


@pytest.mark.parametrize("name", ["basic_pitch_onnx", "basic_pitch_tflite"])
def test_basic_pitch_agrees_on_noise_and_on_a_chord(name):
    model, peer, noise = lissom.load(zoo.path(name), fallback=False), peer_for(name), zoo.feeds(name)
    ((key, hiss),) = noise.items()
    seconds = np.arange(hiss.size).reshape(hiss.shape) / 22050
    chord = sum(np.sin(2 * np.pi * hertz * seconds) for hertz in (220, 277.18, 329.63)) / 4 + hiss / 100
    for feeds in noise, {key: chord.astype(np.float32)}:
        assert_agree(model.run(feeds), peer(feeds))


def test_ocr_lstm_int8_reads_what_its_peer_reads():
    """The peer's two paths give the same bits here, so the yardstick is its answer to noise of one grey level."""
    path, pictures, rng = zoo.path("ocr_lstm_int8"), real_inputs.of("ocr_lstm_int8"), np.random.default_rng(0)
    model, peer = lissom.load(path, fallback=False), plain_for(path).load(path, pictures[0], threads=1)
    grainy = [{name: x + np.float32(rng.integers(-1, 2, x.shape) / 255) for name, x in p.items()} for p in pictures]
    ours, theirs, shaken = list(map(model.run, pictures)), list(map(peer, pictures)), list(map(peer, grainy))
    (name,) = theirs[0]
    assert mean_distance(ours, theirs, name) <= mean_distance(shaken, theirs, name)

    def characters(outputs):
        best = outputs[name].argmax(axis=-1).ravel()
        return tuple(best[(np.diff(best, prepend=0) != 0) & (best != 0)])

    assert list(map(characters, ours)) == list(map(characters, theirs))
    assert len(set(map(characters, ours))) == len(pictures)


def test_piper_agrees_with_its_noise_off(piper):
    peer = peer_for("piper")
    for feeds in zoo.feeds("piper"), sentence():
        assert_agree(piper.run(feeds), peer(feeds))


def test_piper_reads_differently_each_time_with_its_noise_on(piper, speech):
    takes = [piper.run(sentence() | {"scales": PIPER_NOISE})["output"].ravel() for _ in range(2)]
    for audio in takes:
        assert np.isfinite(audio).all()
        assert 0.5 < audio.size / speech.size < 2
        assert 0.5 < loudness(audio) / loudness(speech) < 2
    assert not np.array_equal(*takes)
