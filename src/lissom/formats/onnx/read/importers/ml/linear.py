"""Linear models."""

from __future__ import annotations

from collections.abc import Sequence

from lissom.formats.onnx.attributes import EMPTY, Floats
from lissom.formats.onnx.read.importers.ml import ML, scores
from lissom.formats.onnx.read.importers.ml.scores import Transform
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value
from lissom.ir.dtypes import Array


@importer("LinearRegressor", domain=ML)
def linear_regressor(
    x: Value,
    *,
    node: Context,
    coefficients: Floats,
    intercepts: Floats = EMPTY,
    post_transform: Transform = "NONE",
    targets: int = 1,
) -> Value:
    return scores.transformed(_raw_scores(node, x, coefficients, intercepts, targets), post_transform)


@importer("LinearClassifier", domain=ML)
def linear_classifier(
    x: Value,
    *,
    node: Context,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    coefficients: Floats,
    intercepts: Floats = EMPTY,
    multi_class: int = 0,
    post_transform: Transform = "NONE",
) -> Sequence[Value]:
    """A linear classifier. `multi_class` says how it was trained, which does not change how it scores."""
    labels = scores.class_labels(node, classlabels_ints, classlabels_strings)
    raw = _raw_scores(node, x, coefficients, intercepts, columns := len(intercepts) or len(labels))
    if (columns, len(labels)) == (1, 2):
        return scores.either_label(labels, raw > 0), scores.both_classes(raw, post_transform, is_probability=True)
    node.require(columns == len(labels), f"{columns} scores do not fit {len(labels)} labels")
    return scores.best_label(labels, raw), scores.transformed(raw, post_transform)


def _raw_scores(node: Context, x: Value, coefficients: Array, intercepts: Array, columns: int) -> Value:
    node.require(len(intercepts) in (0, columns), f"{len(intercepts)} intercepts do not fit {columns} scores")
    products = scores.products(x, scores.matrix(node, coefficients, columns, "coefficients"))
    return products + intercepts if len(intercepts) else products
