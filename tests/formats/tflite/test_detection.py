"""Picking boxes, against LiteRT."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import lissom
from formats.tflite.builder import Model, fed, given, op, weights
from formats.tflite.compare import assert_agrees, assert_close, interpreted, litert

F, I32 = "float32", "int32"
OPTIONS = {"max_detections": 6, "num_classes": 3, "nms_iou_threshold": 0.3}
SCALES = {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}


def detector(scores=None, **options):
    inputs = fed(1, 40, 6), scores or fed(1, 40, 4, span=(0, 1)), weights(40, 4, span=(0.2, 0.6))
    custom = flexbuffers.Dumps(OPTIONS | SCALES | {"max_classes_per_detection": 1} | options)
    return op("TFLite_Detection_PostProcess", *inputs, out=[F] * 4, custom=bytes(custom))


@pytest.mark.parametrize("most", [3, 30])
def test_suppression(most):
    inputs = fed(30, 4, span=(0, 1)), fed(30, span=(0, 1)), most, 0.25, 0.2
    assert_agrees(op("NON_MAX_SUPPRESSION_V4", *inputs, out=[I32, I32]), calls=3)
    assert_agrees(op("NON_MAX_SUPPRESSION_V5", *inputs, 0.5, out=[I32, F, I32]), calls=3)


@pytest.mark.parametrize("overlap", [0.5, 0.5 + 2**-24, 0.875, 0.875 + 2**-24])
def test_an_overlap_at_the_threshold_suppresses(overlap):
    boxes = given([[0.0, 0, 1, 2], [0, 0, 1, round(overlap * 2, 2)], [5, 5, 6, 6]])
    assert_agrees(op("NON_MAX_SUPPRESSION_V4", boxes, given([0.9, 0.8, 0.25]), 3, overlap, 0.25, out=[I32, I32]))


@pytest.mark.parametrize(
    "options",
    [
        {"nms_score_threshold": 0.0},
        {"nms_score_threshold": 0.1, "max_classes_per_detection": 2},
        {"nms_score_threshold": 0.1, "use_regular_nms": True, "detections_per_class": 3},
        {"nms_score_threshold": 0.97, "use_regular_nms": True},
    ],
)
def test_detection_postprocess(options):
    assert_agrees(model := Model(detector(**options)), calls=3)
    assert all(step.native for step in lissom.load(model.data, threads=1).profile(model.feeds()))


def test_a_quantised_score_at_the_threshold_counts():
    scores = np.zeros((1, 40, 3), np.uint8)
    scores[0, [3, 17], [1, 2]] = 128, 127
    model = Model(detector(given(scores, scale=1 / 256), nms_score_threshold=0.5))
    feeds = model.feeds()
    found, expected = interpreted(model.data)(feeds), litert(model.data)(feeds)
    *_, count = found.values()
    assert count == 1
    # LiteRT leaves the unused places as it found them.
    assert_close(*({name: x[:, :1] if x.ndim > 1 else x for name, x in each.items()} for each in (found, expected)))
