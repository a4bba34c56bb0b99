"""What linear models, support vector machines and trees share: rows of features in, scores and labels out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from scipy import special

from lissom.formats.onnx.routines.routine import STRING, require
from lissom.ir import dtypes
from lissom.ir.dtypes import F32, I64, Array, DType
from lissom.ir.types import Outline, TensorType

Transform: TypeAlias = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]


def transformed(scores: Array, transform: Transform) -> Array:
    """The scores after a post-transform. As in ONNX Runtime, a softmax leaves a lone score as it is."""
    result: Array = scores
    match transform:
        case "LOGISTIC":
            result = special.expit(scores)
        case "SOFTMAX" if scores.shape[1] > 1:
            result = special.softmax(scores, axis=1)
        case "SOFTMAX_ZERO" if scores.shape[1] > 1:
            result = special.softmax(np.where(abs(scores) > 1e-7, scores, -np.inf), axis=1)
        case "PROBIT":
            result = _probit(scores)
    return result


def _probit(p: Array) -> Array:
    """Winitzki's approximation of the normal quantile. ONNX Runtime and the standard's reference both use it."""
    log = np.log(4 * p * (1 - p))
    middle = 2 / (np.pi * 0.147) + log / 2
    quantile: Array = np.sign(p - 0.5) * np.sqrt(2 * (np.sqrt(middle**2 - log / 0.147) - middle))
    return quantile


def both_classes(score: Array, transform: Transform, *, is_probability: bool) -> Array:
    """The scores of two classes, from a column that holds the second's probability or margin."""
    second = transformed(score, transform)
    is_complement = transform == "LOGISTIC" or (is_probability and transform != "PROBIT")
    return np.hstack([1 - second if is_complement else -second, second])


def class_labels(numbers: Sequence[int], strings: Sequence[str]) -> Array:
    require(numbers or strings, "class labels are required")
    return np.array(strings, STRING) if strings else np.array(numbers, I64)


def matrix(numbers: Sequence[float], rows: int, name: str) -> Array:
    require(rows > 0 and numbers and len(numbers) % rows == 0, f"{len(numbers)} {name} do not fill {rows} rows")
    return np.array(numbers, F32).reshape(rows, -1)


def products(x: Array, weights: Array) -> Array:
    """Each sample times each row of weights."""
    result: Array = samples(x, weights.shape[1]) @ weights.T
    return result


def samples(x: Array, features: int) -> Array:
    require(x.shape[-1] == features, f"the input has {x.shape[-1]} features, but the model needs {features}")
    return np.atleast_2d(x).astype(F32)


def score_type(x: TensorType, columns: int, dtype: DType = F32) -> Outline:
    """The type of the scores: a row for each sample, where a vector is one sample."""
    is_numeric = dtypes.is_float(x.dtype) or dtypes.is_integer(x.dtype)
    require(is_numeric and x.rank in (1, 2), f"expected a row of numbers for each sample, not {x}")
    return Outline(dtype, (None, columns))


def classifier_types(x: TensorType, labels: Array, columns: int) -> list[Outline]:
    return [Outline(labels.dtype, (None,)), score_type(x, columns)]
