"""Errors by channel: small quantities get entries of their own, and nothing else does."""

import numpy as np
import pytest

from lissom.calibration.error import output_errors

rng = np.random.default_rng(0)


def errors(actual, expected):
    return output_errors([{}] * len(expected), ({"y": x} for x in actual), ({"y": x} for x in expected))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def scores(rows, classes, fire=True):
    """Mostly tiny, each class at its own level. Only the first ever fires."""
    logits = rng.normal(rng.uniform(-16, -8, classes), 1.5, (4, 1, rows, classes))
    logits[:, :, :5, 0] = 2 if fire else -8
    return sigmoid(logits)


def boxes(rows, side=640):
    return rng.uniform(0, [side, side, side / 4, side / 3], (4, 1, rows, 4))


def beside(*parts):
    return np.concatenate(parts, -1).astype(np.float32)


def keypoints(rows):
    return rng.uniform(0, [640, 640, 1], (4, 1, rows, 17, 3)).reshape(4, 1, rows, 51)


DETECTORS = {
    "channels first": (beside(boxes(500), scores(500, 80)).swapaxes(2, 3), ["y[:, 4:84]"]),
    "fewer anchors than classes": (beside(boxes(21), scores(21, 80)).swapaxes(2, 3), ["y[:, 4:84]"]),
    "one class": (beside(boxes(500), scores(500, 1)).swapaxes(2, 3), ["y[:, 4:5]"]),
    "boxes within 1": (beside(boxes(500, 1), scores(500, 80)), ["y[:, :, 4:84]"]),
    "masks": (
        beside(boxes(500), scores(500, 80), rng.normal(size=(4, 1, 500, 32))),
        ["y[:, :, 4:84]", "y[:, :, 84:116]"],
    ),
    "keypoints": (beside(boxes(500), scores(500, 1), keypoints(500)), ["y[:, :, 4:5]", "y[:, :, 7:56:3]"]),
    "rows": (
        [beside(boxes(n), rng.random((4, 1, n, 1)), np.zeros((4, 1, n, 1)))[0, 0] for n in (3, 0, 7, 1)],
        ["y[:, 4:5]"],
    ),
    "two quantities": (rng.normal(0, [1000, 900, 2], (16, 1, 3)), ["y[:, 2:3]"]),
}


@pytest.mark.parametrize("kind", DETECTORS)
def test_a_ruined_run_cannot_hide(kind):
    expected, runs = DETECTORS[kind]
    assert errors(expected, expected) == dict.fromkeys(["y", *runs], 0)
    for run in runs:
        actual = [x.copy() for x in expected]
        for y in actual:
            exec(f"{run} = 0", {"y": y})
        found = errors(actual, expected)
        assert found.pop(run) == pytest.approx(1)
        assert max(found.values()) < 0.3


def with_feature(array, index, factor):
    array[..., index] *= factor
    return array


ORDINARY = {
    "logits": rng.normal(0, 3, (16, 1, 1000)),
    "few logits": np.array([[[9.0, -8.0, 0.01]]]),
    "an outlier feature": with_feature(rng.normal(size=(16, 1, 384)), 17, 100),
    "an outlier first": with_feature(rng.normal(size=(16, 1, 384)), 0, 100),
    "a dead feature": with_feature(rng.normal(size=(16, 1, 384)), 127, 1e-3),
    "hidden states": with_feature(rng.normal(size=(4, 1, 40, 96)), [5, 70], 60),
    "pooled features": np.abs(rng.normal(0, np.exp(rng.normal(-1, 1.5, 512)), (16, 1, 512))),
    "probabilities": softmax(rng.normal(0, 4, (16, 1, 1000))),
    "only cats": softmax(rng.normal(size=(16, 1, 1000)) + 15 * np.isin(np.arange(1000), (281, 282))),
    "only background": softmax(rng.normal(size=(2, 1, 5, 16, 16)) + 12 * (np.arange(5) == 0)[:, None, None], 2),
    "padded boxes": boxes(100) * (np.arange(100) < 3)[:, None],
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_one_quantity_has_one_entry(kind):
    assert errors(1.01 * ORDINARY[kind], ORDINARY[kind]) == {"y": pytest.approx(0.01)}


def test_scores_that_never_fire_are_wrong_only_if_they_start_to():
    expected = beside(boxes(500), scores(500, 80, fire=False))
    actual = expected.copy()
    actual[..., 4:] = 0
    assert errors(actual, expected)["y[:, :, 4:84]"] < 0.2
    actual[:, :, 0, 9] = 0.9
    assert errors(actual, expected)["y[:, :, 4:84]"] > 0.8


def test_nan_ruins_its_run_alone():
    expected, (scores, masks) = DETECTORS["masks"]
    actual = expected.copy()
    actual[0, 0, 0, 100] = np.nan
    assert errors(actual, expected) == {"y": np.inf, scores: 0, masks: np.inf}


def test_an_objectness_cannot_hide_behind_class_scores():
    classes = sigmoid(rng.normal(-3, 1, (4, 1, 500, 80)))
    expected = beside(rng.normal(0.5, 1, (4, 1, 500, 4)), scores(500, 1), classes)
    found = errors(expected * (np.arange(85) != 4), expected)
    assert list(found) == ["y", "y[:, :, 4:85]", "y[:, :, 4:5]"]
    assert found["y[:, :, 4:85]"] < 0.2 and found["y[:, :, 4:5]"] == pytest.approx(1)
