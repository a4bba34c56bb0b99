"""What linear models, support vector machines and trees share: rows of features in, scores and labels out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from lissom import ops
from lissom.formats.onnx.read.registry import Context
from lissom.graph import Value, build, pointwise
from lissom.ir.dtypes import F32, I64, Array, DType

# In the order of their numbers.
Transform: TypeAlias = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]


def samples(x: Value, dtype: DType = F32, features: int | None = None) -> Value:
    """The input as [samples, features], where a vector is one sample."""
    x.graph.checks.require(x.rank in (1, 2), f"expected a row of numbers for each sample, not {x.type}")
    rows = x.with_rank(2).cast(dtype)
    if features is None:
        return rows
    x.graph.checks.equal(rows.shape[1], features, "the input has {} features, but the model needs {}")
    return rows.reshape((rows.shape[0], features))


def matrix(node: Context, numbers: Array, rows: int, name: str) -> Array:
    node.require(
        0 < rows <= len(numbers) and len(numbers) % rows == 0, f"{len(numbers)} {name} do not fill {rows} rows"
    )
    return numbers.reshape(rows, -1)


def products(x: Value, weights: Array) -> Value:
    """Each sample times each row of weights."""
    return samples(x, features=weights.shape[1]) @ x.graph.constant(weights.T, F32)


def transformed(scores: Value, transform: Transform) -> Value:
    """The scores after a post-transform. As in ONNX Runtime, a softmax leaves a lone score as it is."""
    match transform:
        case "LOGISTIC":
            return pointwise("sigmoid", scores)
        case "SOFTMAX" if scores.shape[1] != 1:
            return scores.graph.add(ops.Softmax(1), scores)
        case "SOFTMAX_ZERO" if scores.shape[1] != 1:
            return transformed(build.where(pointwise("abs", scores) <= 1e-7, -math.inf, scores), "SOFTMAX")
        case "PROBIT":
            return _probit(scores)
    return scores


def both_classes(score: Value, transform: Transform, *, is_probability: bool) -> Value:
    """The scores of two classes, from a column that holds the second's probability or margin."""
    second = transformed(score, transform)
    if transform == "LOGISTIC":
        # 1 - second would round a small probability to 0.
        return build.concat([transformed(-score, transform), second], 1)
    return build.concat([1 - second if is_probability and transform != "PROBIT" else -second, second], 1)


def class_labels(node: Context, numbers: Sequence[int], strings: Sequence[str]) -> Array:
    node.require(bool(numbers or strings), "class labels are required")
    return np.array(strings, object) if strings else np.array(numbers, I64)


def best_label(labels: Array, scores: Value, axis: int = 1) -> Value:
    """For each sample, the label of the first class that has the highest score."""
    return _label_at(labels, scores.graph.add(ops.ArgReduce("max", axis), scores))


def either_label(labels: Array, is_second: Value) -> Value:
    """For each sample, one of two labels."""
    if labels.dtype != I64:
        return _label_at(labels, is_second.cast(I64))
    return build.where(is_second, is_second.graph.constant(labels[1]), labels[0]).reshape([-1])


def _label_at(labels: Array, places: Value) -> Value:
    places = places.reshape([-1])
    is_place = labels.dtype == I64 and np.array_equal(labels, np.arange(len(labels)))
    return places if is_place else build.gather(places.graph.constant(labels), places, 0)


def _probit(p: Value) -> Value:
    """Winitzki's approximation of the normal quantile. ONNX Runtime and the standard's reference both use it."""
    x = 2 * p - 1
    log = pointwise("log", (1 - x) * (1 + x))
    middle = 2 / (math.pi * 0.147) + log / 2
    half_square = pointwise("sqrt", middle * middle - log / 0.147) - middle
    return pointwise("sign", x) * pointwise("sqrt", 2 * half_square)
