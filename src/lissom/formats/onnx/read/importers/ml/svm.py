"""Support vector machines, laid out as in LIBSVM. One without support vectors is a linear model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from lissom import ops
from lissom.formats.onnx.attributes import EMPTY, Floats, Ints, USize
from lissom.formats.onnx.read.importers.ml import ML, scores
from lissom.formats.onnx.read.importers.ml.scores import Transform
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.ir.dtypes import F32, F64, Array
from lissom.lowerings.coupling import duels

KernelType: TypeAlias = Literal["LINEAR", "POLY", "RBF", "SIGMOID"]

# An RBF kernel is 0 below this, since denormal values would slow the next product down many times.
LEAST_EXPONENT = -70
# What a kernel function costs beside its product, in multiply-adds.
KERNEL_COST = 16


@dataclass(frozen=True)
class Kernel:
    kind: KernelType
    gamma: float = 0
    offset: float = 0
    degree: float = 0

    def weighted(self, x: Value, vectors: Array, weights: Array) -> Value:
        """Sums of the kernel's values, from [groups, vectors, features] and [groups, vectors, sums].

        The result is [groups, samples, sums].
        """
        (_, count, features), columns = vectors.shape, weights.shape[2]
        if self.kind == "LINEAR" and features * columns <= count * (features + columns):
            # Both products are linear, and one matrix is less work than two.
            merged = (weights.astype(F64).mT @ vectors).astype(F32)
            sums = scores.products(x, merged.reshape(-1, features))
            return sums.reshape((sums.shape[0], *merged.shape[:2])).move_axis(1, 0)
        values = self._values(x, vectors.reshape(-1, features))
        return values.reshape((values.shape[0], *vectors.shape[:2])).move_axis(1, 0) @ x.graph.constant(weights)

    def _values(self, x: Value, vectors: Array) -> Value:
        """The kernel's values, as [samples, vectors]."""
        if self.kind == "RBF":
            rows = scores.samples(x, features=vectors.shape[1])
            exponents = x.graph.add(ops.SquaredDistances(), rows, x.graph.constant(vectors.T)) * -self.gamma
            bounded = pointwise("exp", pointwise("max", exponents, LEAST_EXPONENT))
            return build.where(exponents < LEAST_EXPONENT, 0, bounded)
        if self.kind == "LINEAR":
            return scores.products(x, vectors)
        shifted = self.gamma * scores.products(x, vectors) + self.offset
        return pointwise("tanh", shifted) if self.kind == "SIGMOID" else pointwise("pow", shifted, self.degree)


@importer("SVMRegressor", domain=ML)
def svm_regressor(
    x: Value,
    *,
    node: Context,
    coefficients: Floats,
    kernel_params: Sequence[float] = (),
    kernel_type: KernelType = "LINEAR",
    n_supports: USize = 0,
    one_class: bool = False,
    post_transform: Transform = "NONE",
    rho: Floats,
    support_vectors: Floats = EMPTY,
) -> Value:
    kernel = _kernel(node, kernel_type, kernel_params, rho)
    weights = scores.matrix(node, coefficients, 1, "coefficients")
    if n_supports:
        vectors = _vectors(node, support_vectors, n_supports, weights)
        y = kernel.weighted(x, vectors[None], weights.T[None]).squeeze(0) + rho[0]
    else:
        y = scores.products(x, weights) + rho[0]
    return build.where(y > 0, node.graph.constant(1, F32), -1) if one_class else scores.transformed(y, post_transform)


@importer("SVMClassifier", domain=ML)
def svm_classifier(
    x: Value,
    *,
    node: Context,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    coefficients: Floats,
    kernel_params: Sequence[float] = (),
    kernel_type: KernelType = "LINEAR",
    post_transform: Transform = "NONE",
    prob_a: Floats = EMPTY,
    prob_b: Floats = EMPTY,
    rho: Floats,
    support_vectors: Floats = EMPTY,
    vectors_per_class: Ints = EMPTY,
) -> Sequence[Value]:
    """A one-vs-one classifier. The scores are each pair's margin, or each class's probability."""
    kernel = _kernel(node, kernel_type, kernel_params, rho)
    labels = scores.class_labels(node, classlabels_ints, classlabels_strings)
    classes, counts = len(labels), vectors_per_class
    if not counts.any():
        raw = scores.products(x, scores.matrix(node, coefficients, classes, "coefficients")) + rho[0]
        return scores.best_label(labels, raw), scores.transformed(raw, post_transform)

    pairs = classes * (classes - 1) // 2
    node.require(len(counts) == classes and counts.min() >= 0, f"the support vectors do not fit {classes} classes")
    node.require(len(rho) == pairs, f"{len(rho)} values of rho do not fit {classes} classes")
    node.require(len(prob_a) == len(prob_b) in (0, pairs), f"the probabilities need {pairs} parameters")
    weights = scores.matrix(node, coefficients, classes - 1, "coefficients")
    vectors = _vectors(node, support_vectors, sum(counts.tolist()), weights)
    margins = _pair_sums(kernel, x, vectors, weights, counts) + rho
    if classes == 2:
        label = scores.either_label(labels[::-1], margins > 0)
    else:
        # A class also meets itself, which gives each the same vote or none.
        votes = build.reduce("sum", duels((margins > 0).cast(F32), classes), [1], keep_axes=False)
        label = scores.best_label(labels, votes, 0)
    if len(prob_a):
        wins = pointwise("clip", pointwise("sigmoid", margins * -prob_a - prob_b), 1e-7, 1 - 1e-7)
        return label, scores.transformed(x.graph.add(ops.PairwiseCoupling(classes), wins), post_transform)
    if classes == 2:
        return label, scores.both_classes(margins, post_transform, is_probability=post_transform != "NONE")
    return label, scores.transformed(margins, post_transform)


def _kernel(node: Context, kind: KernelType, parameters: Sequence[float], rho: Array) -> Kernel:
    node.require(len(rho) > 0 and len(parameters) in (0, 3), "rho and three kernel parameters are required")
    return Kernel(kind, *parameters)


def _vectors(node: Context, elements: Array, count: int, weights: Array) -> Array:
    node.require(weights.shape[1] == count, f"the coefficients do not fit {count} support vectors")
    return scores.matrix(node, elements, count, "support vector elements")


def _pair_sums(kernel: Kernel, x: Value, vectors: Array, weights: Array, counts: Array) -> Value:
    """The margins before rho, as [samples, pairs]. A vector has a weight against each class but its own."""
    classes, most, (count, features) = len(counts), counts.max(), vectors.shape
    first, second = np.triu_indices(classes, 1)
    owners = np.arange(classes).repeat(counts)
    cost = features + KERNEL_COST
    if count * (cost + len(first)) <= classes * most * (cost + classes):
        # One product serves all pairs, with zeros for those that a vector takes no part in.
        spread = np.where(owners[:, None] == first, weights.T[:, second - 1], 0)
        spread = np.where(owners[:, None] == second, weights.T[:, first], spread)
        # A class's weights have one sign. In their order, a sum would grow large, round coarsely and then cancel.
        mixed = np.random.default_rng(0).permutation(count)
        return kernel.weighted(x, vectors[None, mixed], spread[None, mixed]).squeeze(0)
    # A product for each class, filled up to the largest with vectors that weigh nothing.
    is_real = np.arange(most) < counts[:, None]
    places = np.where(is_real, (counts.cumsum() - counts)[:, None] + np.arange(most), 0)
    sums = kernel.weighted(x, vectors[places], np.where(is_real[..., None], weights.T[places], 0)).move_axis(1, 2)
    sums = sums.reshape((classes * (classes - 1), sums.shape[2]))
    halves = (first * (classes - 1) + second - 1, second * (classes - 1) + first)
    for_first, for_second = (build.gather(sums, x.graph.constant(half), 0) for half in halves)
    return (for_first + for_second).move_axis(0, 1)
