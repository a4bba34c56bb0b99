"""The ai.onnx.ml domain, against ONNX Runtime."""

from functools import partial

import numpy as np
import pytest
from onnx import numpy_helper

import lissom
from formats.onnx.models import noise
from ops.single_node import agrees, compiled, integers, interpreted

ML = "ai.onnx.ml"
ml = partial(agrees, domain=ML)
DTYPES = [np.float32, np.float64, np.int64, np.int32]
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]
X = noise(12, 3) * 2
WORDS = np.array([["b", "é"], ["", "z"]], object)


def floats(*shape):
    return noise(*shape).ravel().tolist()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("x", [X, X[0]], ids=["rows", "vector"])
def test_scaler(x, dtype):
    ml("Scaler", x.astype(dtype), offset=[1.5], scale=[0.25])
    ml("Scaler", x.astype(dtype), offset=floats(3), scale=[0.5, 2.0, -1.0])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer(norm, dtype):
    x = np.array([[1, -5, 2], [0, 0, 0], [-1, -2, -4], [0, -3, 0]], dtype)
    ml("Normalizer", x, norm=norm)
    ml("Normalizer", x[0], norm=norm)


def test_features_are_prepared_natively():
    ml("Scaler", np.int64([[1, 2]]), offset=[1.0], scale=[0.5], by=compiled)
    ml("Binarizer", X, threshold=0.5, by=compiled)
    ml("Imputer", np.where(X > 1, np.nan, X), imputed_value_floats=floats(3), replaced_value_float=np.nan, by=compiled)
    ml("Imputer", X.astype(np.int64), imputed_value_int64s=[9], replaced_value_int64=1, by=compiled)
    ml("FeatureVectorizer", X, X, noise(12, 2, 2), inputdimensions=[2, 5, 4], by=compiled)
    ml("FeatureVectorizer", np.int64([1, 2]), np.int64([3]), inputdimensions=[2, 1], by=compiled)


@pytest.mark.parametrize("x", [X, X[0], noise(2, 2, 3), WORDS])
@pytest.mark.parametrize("indices", [[1], [[1, 0], [0, 0]]])
def test_array_feature_extractor(x, indices):
    ml("ArrayFeatureExtractor", x, np.int64(indices))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_classifier(transform, dtype):
    weights = {"coefficients": floats(3, 3), "intercepts": floats(3), "post_transform": transform}
    ml("LinearClassifier", X.astype(dtype), outputs=2, classlabels_strings=["a", "b", "c"], **weights)
    ml("LinearClassifier", X[0].astype(dtype), outputs=2, classlabels_ints=[9, 4, 6], **weights)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_linear_classifier_with_one_score(transform):
    weights = {"coefficients": floats(3), "intercepts": [0.5], "post_transform": transform}
    ml("LinearClassifier", X, outputs=2, classlabels_ints=[9, 4], **weights)


@pytest.mark.parametrize("transform", [*TRANSFORMS, "PROBIT"])
def test_linear_regressor(transform):
    ml("LinearRegressor", X / 90, targets=2, coefficients=floats(6), intercepts=[0.2, 0.7], post_transform=transform)
    ml("LinearRegressor", X, coefficients=floats(3))


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("one_class", [0, 1])
def test_svm_regressor(kernel, one_class):
    common = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "rho": [0.1], "one_class": one_class}
    ml("SVMRegressor", X, n_supports=4, support_vectors=floats(4, 3), coefficients=floats(4), **common)
    ml("SVMRegressor", X, n_supports=0, coefficients=floats(3), **common)


@pytest.mark.parametrize("probabilities", [False, True])
@pytest.mark.parametrize("classes", [2, 3, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_svm_classifier(dtype, classes, probabilities):
    pairs, counts = classes * (classes - 1) // 2, [2, 3, 1, 2][:classes]
    ml(
        "SVMClassifier",
        X.astype(dtype),
        outputs=2,
        classlabels_ints=[7, 5, 3, 1][:classes],
        kernel_type="RBF",
        kernel_params=[0.2, 0.0, 3.0],
        vectors_per_class=counts,
        support_vectors=floats(sum(counts), 3),
        coefficients=floats(classes - 1, sum(counts)),
        rho=(noise(pairs) / 9).tolist(),
        **({"prob_a": floats(pairs, 1), "prob_b": floats(1, pairs)} if probabilities else {}),
    )


def test_a_linear_svm_classifier():
    weights = {"coefficients": floats(3, 3), "rho": [0.5], "kernel_params": [0.0, 0.0, 0.0]}
    ml("SVMClassifier", X, outputs=2, classlabels_strings=["a", "b", "c"], **weights)


BRANCHES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
SAMPLES = integers(-2, 3, 60, 3, dtype=np.float32)
WITH_GAPS = np.where(SAMPLES == 2, np.nan, SAMPLES)


def trees(prefix, targets, weights):
    """Six trees of two branches and three leaves. Each leaf votes for the `targets` that its row lists."""
    votes = [(leaf // 3, 2 + leaf % 3, target) for leaf in range(18) for target in targets[leaf % len(targets)]]
    ids = dict(zip(("treeids", "nodeids", "ids"), zip(*votes, strict=True), strict=True))
    return {
        "nodes_treeids": np.arange(30) // 5,
        "nodes_nodeids": np.arange(30) % 5,
        "nodes_modes": [mode for i in range(6) for mode in (BRANCHES[i], BRANCHES[i - 2], *["LEAF"] * 3)],
        "nodes_featureids": integers(0, 3, 30),
        "nodes_values": integers(-1, 2, 30, 1, dtype=np.float32).ravel().tolist(),
        "nodes_truenodeids": [1, 2, 0, 0, 0] * 6,
        "nodes_falsenodeids": [4, 3, 0, 0, 0] * 6,
        "nodes_missing_value_tracks_true": integers(0, 2, 1, 30).ravel(),
        **{f"{prefix}_{name}": column for name, column in ids.items()},
        f"{prefix}_weights": weights(noise(len(votes))).tolist(),
    }


@pytest.mark.parametrize("x", [WITH_GAPS, WITH_GAPS.astype(np.float64), SAMPLES[:0]], ids=["float", "double", "empty"])
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets", [[[0]], [[0], [1, 2], [1]]])
def test_tree_regressor(targets, aggregate, x):
    count = max(map(max, targets)) + 1
    # Where a target gets no vote, ONNX Runtime drops its base value; the specification does not.
    forest = trees("target", targets, np.positive) | ({"base_values": [0.5]} if count == 1 else {})
    ml("TreeEnsembleRegressor", x, n_targets=count, aggregate_function=aggregate, **forest)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("base", [{}, {"base_values": [0.5, -1.0, 0.25]}])
@pytest.mark.parametrize("x", [WITH_GAPS, SAMPLES.astype(np.int64)], ids=["float", "integer"])
def test_tree_classifier(x, base, transform):
    forest = trees("class", [[0], [1, 2], [1]], np.positive)
    labels = {"classlabels_strings": ["a", "b", "c"]}
    ml("TreeEnsembleClassifier", x, outputs=2, post_transform=transform, **labels, **base, **forest)


@pytest.mark.parametrize(
    ("weights", "targets", "attributes"),
    [
        (lambda w: abs(w) / 9, [[0]], {}),
        (lambda w: abs(w) / 19, [[0]], {"post_transform": "LOGISTIC"}),
        (np.positive, [[1]], {"post_transform": "LOGISTIC"}),
        (lambda w: np.outer(w[::2], [-1, 1]).ravel(), [[0, 1]], {"classlabels_int64s": [0, 1]}),
        (np.positive, [[0]], {}),
        (np.positive, [[0]], {"post_transform": "LOGISTIC"}),
        (np.positive, [[0]], {"post_transform": "LOGISTIC", "base_values": [0.4]}),
    ],
)
def test_trees_for_two_classes(weights, targets, attributes):
    forest = {"classlabels_int64s": [8, 3]} | trees("class", targets, weights) | attributes
    ml("TreeEnsembleClassifier", WITH_GAPS, outputs=2, **forest)


@pytest.mark.parametrize("aggregate", range(4))
def test_tree_ensemble(aggregate):
    tensors = {
        "nodes_modes": np.uint8([0, 6, 3, 6]),
        "nodes_splits": np.float32([0, 0, -1, 0]),
        "membership_values": np.float32([1, -2, np.nan, 0, np.nan]),
        "leaf_weights": noise(6),
    }
    ml(
        "TreeEnsemble",
        WITH_GAPS,
        ml_opset=5,
        n_targets=2,
        aggregate_function=aggregate,
        tree_roots=[0, 2],
        nodes_featureids=[0, 1, 2, 0],
        nodes_missing_value_tracks_true=[1, 0, 0, 0],
        nodes_trueleafs=[0, 1, 0, 1],
        nodes_truenodeids=[1, 0, 3, 3],
        nodes_falseleafs=[1, 1, 1, 1],
        nodes_falsenodeids=[2, 1, 5, 4],
        leaf_targetids=[0, 1, 0, 0, 1, 1],
        **{name: numpy_helper.from_array(tensor) for name, tensor in tensors.items()},
    )


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ({"nodes_truenodeids": [0] * 30, "nodes_falsenodeids": [0] * 30}, "a tree has a cycle"),
        ({"nodes_truenodeids": [9] * 30}, "node 0 of tree 0 has a child that does not exist"),
        ({"nodes_featureids": [7] * 30}, "beyond the input.s 3"),
    ],
)
def test_damaged_trees_are_refused(damage, complaint):
    with pytest.raises(lissom.LissomError, match=complaint):
        interpreted("TreeEnsembleRegressor", X, domain=ML, n_targets=1, **trees("target", [[0]], abs) | damage)
