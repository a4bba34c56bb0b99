"""Preparing the features of a classical model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from lissom.formats.onnx.attributes import USize
from lissom.formats.onnx.read.importers.ml import ML
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.ir import dims, dtypes
from lissom.ir.dtypes import F32, F64


@importer("Scaler", domain=ML)
def scaler(x: Value, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Value:
    real = x if x.dtype == F64 else x.cast(F32)
    return ((real - _per_feature(real, offset)) * _per_feature(real, scale)).cast(F32)


@importer("Binarizer", domain=ML)
def binarizer(x: Value, *, threshold: float = 0.0) -> Value:
    return ((x if dtypes.is_float(x.dtype) else x.cast(F64)) > threshold).cast(x.dtype)


@importer("Imputer", domain=ML)
def imputer(
    x: Value,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Value:
    is_float = dtypes.is_float(x.dtype)
    missing = replaced_value_float if is_float else replaced_value_int64
    is_missing = pointwise("is_nan", x) if math.isnan(missing) else pointwise("equal", x, missing)
    return build.where(is_missing, _per_feature(x, imputed_value_floats if is_float else imputed_value_int64s), x)


@importer("Normalizer", domain=ML)
def normalizer(x: Value, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Value:
    """Scale each row by its norm. Signs stay, as in scikit-learn and ONNX Runtime but not in the specification."""
    x = x.cast(F32)
    if norm == "MAX":
        size = build.reduce("max", x, [-1])
    elif norm == "L1":
        size = build.reduce("sum", pointwise("abs", x), [-1])
    else:
        size = pointwise("sqrt", build.reduce("sum", x * x, [-1]))
    return x / build.where(pointwise("equal", size, 0), 1, size)


@importer("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(x: Value, indices: Value) -> Value:
    return build.gather(x, indices.reshape([-1]), -1).with_rank(2)


@importer("FeatureVectorizer", domain=ML)
def feature_vectorizer(*parts: Value, node: Context, inputdimensions: Sequence[USize]) -> Value:
    """Concatenate the parts, each cut or padded with zeros to its stated width."""
    node.require(0 < len(parts) == len(inputdimensions), f"{len(inputdimensions)} widths for {len(parts)} inputs")
    rows = [x.with_rank(2).cast(F32) for x in parts]
    rows = [x.reshape((x.shape[0], dims.product(x.shape[1:]))) for x in rows]
    fitted = (build.pad(x, ((0, 0), (0, width - x.shape[1]))) for x, width in zip(rows, inputdimensions, strict=True))
    return build.concat(list(fitted), 1)


def _per_feature(x: Value, numbers: Sequence[float]) -> Value:
    """One number for all the features of `x`, or one for each."""
    if len(numbers) != 1:
        x.graph.checks.equal(len(numbers), x.shape[x.axis(-1)], "{} values do not fit {} features")
    return x.graph.constant(numbers[0] if len(numbers) == 1 else numbers, x.dtype)
