"""Picking boxes. Results have a fixed length: zeros follow the boxes that were picked."""

from __future__ import annotations

import struct
from contextlib import suppress

import numpy as np
from flatbuffers import flexbuffers

from lissom import ops
from lissom.formats.tflite.read import operands
from lissom.formats.tflite.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.graph.structure import constant_of
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32, I32
from lissom.ir.guards import OpError

_DETECTION_OPTIONS = (
    *("max_detections", "max_classes_per_detection", "detections_per_class", "num_classes", "use_regular_nms"),
    *("nms_score_threshold", "nms_iou_threshold", "y_scale", "x_scale", "h_scale", "w_scale"),
)


@importer("NON_MAX_SUPPRESSION_V4")
def suppress_v4(boxes: Value, scores: Value, most: Value, overlap: Value, floor: Value) -> list[Value]:
    indices, _, count = suppress_v5(boxes, scores, most, overlap, floor, boxes.graph.constant(0, F32))
    return [indices, count]


@importer("NON_MAX_SUPPRESSION_V5")
def suppress_v5(boxes: Value, scores: Value, most: Value, overlap: Value, floor: Value, sigma: Value) -> list[Value]:
    op = ops.NonMaxSuppression(boxes.graph.symbol(), float(constant_of(operands.single(sigma))))
    limits = map(operands.single, (most, _just_below(overlap), floor))
    picks, kept = boxes.graph.add_many(op, boxes.unsqueeze(0), scores.unsqueeze(0, 1), *limits)
    length = operands.size(most)
    return [_filled(_column(picks, 2).cast(I32), length), _filled(kept, length), _scalar(boxes, op.count).cast(I32)]


def _detection_options(raw: bytes) -> dict[str, float]:
    options = {}
    try:
        entries = flexbuffers.GetRoot(raw).AsMap
        for key in _DETECTION_OPTIONS:
            with suppress(KeyError):
                entry = entries[key]
                options[key] = entry.AsFloat if entry.IsFloat else entry.AsInt
    except (struct.error, TypeError, ValueError, IndexError, OverflowError, AssertionError):
        raise OpError("the options are not a flexbuffer map of numbers") from None
    return options


@importer("TFLite_Detection_PostProcess", custom=_detection_options)
def detection_postprocess(
    encodings: Value,
    predictions: Value,
    anchors: Value,
    *,
    node: Context,
    max_detections: int,
    max_classes_per_detection: int,
    num_classes: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
) -> list[Value]:
    """Boxes, classes, scores and their count, for one image of a single-shot detector."""
    graph = node.graph
    node.require(min(max_detections, max_classes_per_detection, num_classes) > 0, "counts must be positive")
    node.require(encodings.rank == predictions.rank == 3, "encodings and predictions must have rank 3")
    node.require(encodings.dtype == F32, f"encodings must be floats or quantised, not {encodings.dtype}")
    boxes = _decoded(encodings.squeeze(0).narrow(1, 0, 4) / np.array([y_scale, x_scale, h_scale, w_scale]), anchors)
    # Any class beyond the number given is the background, and comes first.
    scores = predictions.squeeze(0).narrow(1, predictions.shape[2] - num_classes, num_classes)

    def picked(by_class: Value, most: int) -> tuple[Value, ...]:
        overlap, floor = graph.constant(nms_iou_threshold, F32), _just_below(graph.constant(nms_score_threshold, F32))
        op = ops.NonMaxSuppression(graph.symbol())
        return graph.add_many(op, boxes.unsqueeze(0), by_class.unsqueeze(0), _scalar(boxes, most), overlap, floor)

    if use_regular_nms:
        picks, kept = picked(scores.transpose((1, 0)), detections_per_class)
        best, order = graph.add_many(ops.TopK(dims.minimum(kept.shape[0], max_detections), 0), kept)
        picks = build.gather(picks, order, 0)
        found = [build.gather(boxes, _column(picks, 2), 0), _column(picks, 1), best]
    else:
        picks, _ = picked(build.reduce("max", scores, [1]).transpose((1, 0)), max_detections)
        rows, labels = _column(picks, 2), min(max_classes_per_detection, num_classes)
        best, classes = graph.add_many(ops.TopK(labels, 1), build.gather(scores, rows, 0))
        repeated = build.gather(boxes, rows.unsqueeze(1).expand(best.shape), 0)
        slots = picks.shape[0] * max_classes_per_detection
        found = [
            _filled(part, max_classes_per_detection, axis=1).reshape((slots, *part.shape[2:]))
            for part in (repeated, classes, best)
        ]
    results = [_filled(part.cast(F32), max_detections * max_classes_per_detection) for part in found]
    return [part.unsqueeze(0) for part in (*results, _scalar(boxes, picks.shape[0]).cast(F32))]


def _decoded(encodings: Value, anchors: Value) -> Value:
    """Corners, from centres and sizes that are relative to the anchors'."""
    (shift, stretch), (anchor_centre, anchor_size) = (build.split(x, 1, [2, 2]) for x in (encodings, anchors))
    centre, half = shift * anchor_size + anchor_centre, pointwise("exp", stretch) * anchor_size * 0.5
    return build.concat([centre - half, centre + half], 1)


def _just_below(threshold: Value) -> Value:
    """The next lower float, which turns the core operator's > into >=."""
    limits = np.finfo(F32)
    # This is between half a last place and one and a half.
    return threshold - (pointwise("abs", threshold) * float(0.625 * limits.eps) + float(limits.tiny))


def _column(picks: Value, column: int) -> Value:
    return picks.narrow(1, column, 1).squeeze(1)


def _scalar(like: Value, size: Dim) -> Value:
    return like.graph.sizes([size]).reshape([])


def _filled(x: Value, length: Dim, axis: int = 0) -> Value:
    return build.pad(x, tuple((0, length - dim if other == axis else 0) for other, dim in enumerate(x.shape)))
