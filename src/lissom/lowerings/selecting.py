"""Picking elements out by their values."""

from __future__ import annotations

import math

import numpy as np

from lissom import ops
from lissom.graph.build import gather, where
from lissom.graph.value import Value
from lissom.ir.dtypes import BOOL, I64


def nonzero(x: Value) -> Value:
    """The coordinates [rank, count] of the elements that are not zero."""
    mask = x.cast(BOOL)
    if mask.constant is not None:
        return x.graph.constant(np.argwhere(mask.constant).T, I64)
    return x.graph.add(ops.NonZero(x.graph.symbol()), mask)


def non_max_suppression(boxes: Value, scores: Value, most: Value, overlap: Value, floor: Value | None) -> Value:
    """The image, class and index of each box that `ops.NonMaxSuppression` takes."""
    graph = boxes.graph
    if floor is None:
        # Then every box is a candidate, even one whose score is -inf or NaN.
        lowest = graph.constant(np.nextafter(*np.array([-math.inf, 0], scores.dtype)))
        scores, floor = where(scores > lowest, scores, lowest), graph.constant(-math.inf, boxes.dtype)
    limits = (x.reshape(()) for x in (most, overlap, floor))
    return graph.add_many(ops.NonMaxSuppression(graph.symbol()), boxes, scores, *limits)[0]


def unique(x: Value, axis: int, ascending: bool) -> tuple[Value, Value, Value, Value]:
    """The distinct slices along an axis, where each first occurs, which of them each slice is, and their counts."""
    firsts, groups, counts = x.graph.add_many(ops.Unique(x.graph.symbol(), ascending), x.move_axis(axis, 0))
    return gather(x, firsts, axis), firsts, groups, counts
