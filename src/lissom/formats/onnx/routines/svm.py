"""Support vector machines, laid out as in LIBSVM."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations, pairwise
from typing import Literal

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist

from lissom.formats.onnx.attributes import USize
from lissom.formats.onnx.routines import scores
from lissom.formats.onnx.routines.routine import ML, Routine, require, routine
from lissom.formats.onnx.routines.scores import Transform
from lissom.ir.dtypes import F32, F64, Array
from lissom.ir.types import Outline, TensorType


@dataclass(kw_only=True)
class Machine(Routine):
    """A support vector machine. Without support vectors it is a linear model whose weights are the coefficients."""

    coefficients: Sequence[float]
    rho: Sequence[float]
    kernel_params: Sequence[float] = (0, 0, 0)
    kernel_type: Literal["LINEAR", "POLY", "RBF", "SIGMOID"] = "LINEAR"
    post_transform: Transform = "NONE"
    support_vectors: Sequence[float] = ()

    def prepare(self, vectors: int, rows: int) -> None:
        require(self.rho and len(self.kernel_params) == 3, "rho and three kernel parameters are required")
        self.weights = scores.matrix(self.coefficients, rows, "coefficients")
        if vectors:
            self.vectors = scores.matrix(self.support_vectors, vectors, "support vector elements")
            require(self.weights.shape[1] == vectors, f"the coefficients do not fit {vectors} support vectors")

    def kernels(self, x: Array) -> Array:
        """The kernel function's values, as [samples, support vectors]."""
        gamma, offset, degree = self.kernel_params
        result: Array
        if self.kernel_type == "RBF":
            result = np.exp(-gamma * cdist(scores.samples(x, self.vectors.shape[1]), self.vectors, "sqeuclidean"))
        else:
            result = scores.products(x, self.vectors).astype(F64)
        if self.kernel_type == "POLY":
            result = (gamma * result + offset) ** degree
        return np.tanh(gamma * result + offset) if self.kernel_type == "SIGMOID" else result


@routine("SVMRegressor", ML)
@dataclass(kw_only=True)
class SVMRegressor(Machine):
    n_supports: USize = 0
    one_class: bool = False

    def __post_init__(self) -> None:
        self.prepare(self.n_supports, 1)

    def results(self, x: TensorType) -> list[Outline]:
        return [scores.score_type(x, 1)]

    def __call__(self, x: Array) -> list[Array]:
        y = (self.kernels(x) @ self.weights.T if self.n_supports else scores.products(x, self.weights)) + self.rho[0]
        return [np.where(y > 0, 1, -1) if self.one_class else scores.transformed(y, self.post_transform)]


@routine("SVMClassifier", ML)
@dataclass(kw_only=True)
class SVMClassifier(Machine):
    """A one-vs-one classifier. The scores are each pair's margin, or each class's probability."""

    classlabels_ints: Sequence[int] = ()
    classlabels_strings: Sequence[str] = ()
    prob_a: Sequence[float] = ()
    prob_b: Sequence[float] = ()
    vectors_per_class: Sequence[USize] = ()

    def __post_init__(self) -> None:
        self.labels = scores.class_labels(self.classlabels_ints, self.classlabels_strings)
        classes, vectors = len(self.labels), sum(self.vectors_per_class)
        self.prepare(vectors, classes - 1 if vectors else classes)
        self.is_linear, self.columns = not vectors, classes
        if vectors:
            pairs = classes * (classes - 1) // 2
            require(len(self.vectors_per_class) == classes, f"the support vectors do not fit {classes} classes")
            require(len(self.rho) == pairs, f"{len(self.rho)} values of rho do not fit {classes} classes")
            require(len(self.prob_a) == len(self.prob_b) in (0, pairs), f"the probabilities need {pairs} parameters")
            self.columns = classes if self.prob_a else max(pairs, 2)

    def results(self, x: TensorType) -> list[Outline]:
        return scores.classifier_types(x, self.labels, self.columns)

    def __call__(self, x: Array) -> list[Array]:
        transform, classes = self.post_transform, len(self.labels)
        if self.is_linear:
            raw = scores.products(x, self.weights) + self.rho[0]
            return [self.labels[raw.argmax(1)], scores.transformed(raw, transform)]
        margins = self._margins(x)
        winners = np.where(margins > 0, *np.triu_indices(classes, 1))
        labels = self.labels[np.stack([(winners == each).sum(1) for each in range(classes)], 1).argmax(1)]
        if self.prob_a:
            wins = special.expit(-(margins * self.prob_a + self.prob_b))
            return [labels, scores.transformed(_coupled(wins.clip(1e-7, 1 - 1e-7), classes), transform)]
        if classes == 2:
            return [labels, scores.both_classes(margins, transform, is_probability=transform != "NONE")]
        return [labels, scores.transformed(margins, transform)]

    def _margins(self, x: Array) -> Array:
        """The decision values, as [samples, pairs of classes]: positive where the first of the pair wins."""
        kernels, weights = self.kernels(x), self.weights
        own = [slice(*ends) for ends in pairwise(accumulate(self.vectors_per_class, initial=0))]
        sums = [
            kernels[:, own[i]] @ weights[j - 1, own[i]] + kernels[:, own[j]] @ weights[i, own[j]]
            for i, j in combinations(range(len(own)), 2)
        ]
        return np.array(np.stack(sums, 1) + self.rho, F32)


def _coupled(wins: Array, classes: int) -> Array:
    """Each class's probability from those of the pairs, by the second method of Wu, Lin and Weng (2004).

    The iteration stops as early as LIBSVM's, since its result and not the exact solution is what users know.
    """
    first, second = np.triu_indices(classes, 1)
    r = np.zeros((len(wins), classes, classes))
    r[:, first, second], r[:, second, first] = wins, 1 - wins
    q = np.eye(classes) * (r * r).sum(1)[:, None] - r * r.swapaxes(1, 2)
    p = np.full((len(wins), classes), 1 / classes)
    for _ in range(100):
        qp = np.einsum("nij,nj->ni", q, p)
        is_open = abs(qp - (p * qp).sum(1, keepdims=True)).max(1) >= 0.005 / classes
        if not is_open.any():
            break
        for i in range(classes):
            qp = np.einsum("nij,nj->ni", q, p)
            p[:, i] += is_open * ((p * qp).sum(1) - qp[:, i]) / q[:, i, i]
            p /= p.sum(1, keepdims=True)
    return p
