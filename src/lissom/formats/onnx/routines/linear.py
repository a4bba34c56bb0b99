"""Linear models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lissom.formats.onnx.routines import scores
from lissom.formats.onnx.routines.routine import ML, Routine, require, routine
from lissom.formats.onnx.routines.scores import Transform
from lissom.ir.dtypes import F32, Array
from lissom.ir.types import Outline, TensorType


@dataclass(kw_only=True)
class LinearModel(Routine):
    coefficients: Sequence[float]
    intercepts: Sequence[float] = ()
    post_transform: Transform = "NONE"

    def prepare(self, rows: int) -> None:
        require(len(self.intercepts) in (0, rows), f"{len(self.intercepts)} intercepts do not fit {rows} scores")
        self.weights = scores.matrix(self.coefficients, rows, "coefficients")
        self.bias = np.array(self.intercepts or 0, F32)

    def raw_scores(self, x: Array) -> Array:
        raw: Array = scores.products(x, self.weights) + self.bias
        return raw


@routine("LinearRegressor", ML)
@dataclass(kw_only=True)
class LinearRegressor(LinearModel):
    targets: int = 1

    def __post_init__(self) -> None:
        self.prepare(self.targets)

    def results(self, x: TensorType) -> list[Outline]:
        return [scores.score_type(x, self.targets)]

    def __call__(self, x: Array) -> list[Array]:
        return [scores.transformed(self.raw_scores(x), self.post_transform)]


@routine("LinearClassifier", ML)
@dataclass(kw_only=True)
class LinearClassifier(LinearModel):
    classlabels_ints: Sequence[int] = ()
    classlabels_strings: Sequence[str] = ()
    # How the model was trained, which does not change how it scores.
    multi_class: int = 0

    def __post_init__(self) -> None:
        self.labels = scores.class_labels(self.classlabels_ints, self.classlabels_strings)
        self.prepare(rows := len(self.intercepts) or len(self.labels))
        self.is_binary = (rows, len(self.labels)) == (1, 2)
        require(self.is_binary or rows == len(self.labels), f"{rows} scores do not fit {len(self.labels)} labels")

    def results(self, x: TensorType) -> list[Outline]:
        return scores.classifier_types(x, self.labels, len(self.labels))

    def __call__(self, x: Array) -> list[Array]:
        raw, transform = self.raw_scores(x), self.post_transform
        if self.is_binary:
            pairs = scores.both_classes(raw, transform, is_probability=True)
            return [self.labels[(raw[:, 0] > 0).astype(int)], pairs]
        return [self.labels[raw.argmax(1)], scores.transformed(raw, transform)]
