"""The numeric operators of ai.onnx.ml against ONNX Runtime: as read, as compiled, and as written to a file again."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import lissom
from formats.onnx.models import noise, onnx_runtime
from ops.single_node import agrees, compiled, integers, interpreted, single_node

ML = "ai.onnx.ml"
DTYPES = [np.float32, np.float64, np.int64, np.int32]
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]
X = noise(12, 3) * 2
WORDS = np.array([["b", "é"], ["", "z"]], object)


def rewritten(*arguments, **attributes):
    """ONNX Runtime's results for the file that Lissom writes."""
    proto, feeds = single_node(*arguments, **attributes)
    with tempfile.TemporaryDirectory() as folder:
        lissom.write(lissom.read(proto), path := Path(folder, "model.onnx"))
        return onnx_runtime(onnx.load(path), **feeds)


def ml(*arguments, by=interpreted, **attributes):
    """Labels must be equal, and scores within 1e-5."""
    proto, feeds = single_node(*arguments, domain=ML, **attributes)
    for actual, expected in zip(by(*arguments, domain=ML, **attributes), onnx_runtime(proto, **feeds), strict=True):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, 0, 1e-5, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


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


def svm(classes, kernel="RBF", each=None, *, probabilities=True):
    pairs, counts = classes * (classes - 1) // 2, [each] * classes if each else [2, 3, 1, 2][:classes]
    return {
        "outputs": 2,
        "classlabels_ints": list(range(2 * classes, 0, -2)),
        "kernel_type": kernel,
        "kernel_params": [0.2, 0.0, 3.0],
        "vectors_per_class": counts,
        "support_vectors": floats(sum(counts), 3),
        "coefficients": floats(classes - 1, sum(counts)),
        "rho": (noise(pairs) / 9).tolist(),
        **({"prob_a": floats(pairs, 1), "prob_b": floats(1, pairs)} if probabilities else {}),
    }


@pytest.mark.parametrize("probabilities", [False, True])
@pytest.mark.parametrize("classes", [2, 3, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_svm_classifier(dtype, classes, probabilities):
    ml("SVMClassifier", X.astype(dtype), **svm(classes, probabilities=probabilities))


@pytest.mark.parametrize("transform", TRANSFORMS[1:])
@pytest.mark.parametrize(("classes", "probabilities"), [(2, False), (2, True), (3, False)])
def test_svm_transforms(classes, probabilities, transform):
    ml("SVMClassifier", X, post_transform=transform, **svm(classes, probabilities=probabilities))


@pytest.mark.parametrize(("kernel", "each"), [("RBF", 5), ("LINEAR", 1), ("LINEAR", 9)])
def test_an_svm_with_many_classes(kernel, each):
    ml("SVMClassifier", X / 4, **svm(12, kernel, each))


@pytest.mark.parametrize("by", [compiled, rewritten])
@pytest.mark.parametrize("classes", [2, 4])
def test_an_rbf_kernel_takes_unscaled_and_spoilt_features(classes, by):
    """Two clusters lie far apart, so no shift would keep |x|^2 - 2 x v + |v|^2 from cancelling in float32."""
    model = svm(classes, each=4)
    vectors = noise(4 * classes, 3) + np.resize(np.float32([3e4, -7e3]), (4 * classes, 1))
    x = np.concatenate([vectors + noise(3), np.float32([[np.inf, 0, 0], [0, np.nan, 0]])])
    ml("SVMClassifier", x, by=by, **model | {"support_vectors": vectors.ravel().tolist()})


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
@pytest.mark.parametrize("targets", [[[0]], [[0, 0, 0]], [[0], [1, 2], [1]]])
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
        (np.positive, [[0]], {"post_transform": "SOFTMAX", "base_values": [0.4, 0.7]}),
        (np.positive, [[0]], {"post_transform": "SOFTMAX"}),
        (lambda w: abs(w) / 9, [[1]], {"base_values": [0.4]}),
    ],
)
@pytest.mark.parametrize("by", [interpreted, rewritten])
def test_trees_for_two_classes(weights, targets, attributes, by):
    forest = {"classlabels_int64s": [8, 3]} | trees("class", targets, weights) | attributes
    ml("TreeEnsembleClassifier", WITH_GAPS, outputs=2, by=by, **forest)


def test_two_scored_classes_give_the_label_of_the_higher_score():
    """ONNX Runtime asks only whether the second score is positive."""
    forest = trees("class", [[0, 1]], abs) | {"classlabels_int64s": [0, 1]}
    labels, scores = interpreted("TreeEnsembleClassifier", SAMPLES, outputs=2, domain=ML, **forest)
    assert labels.tolist() == scores.argmax(1).tolist() and 0 in labels


@pytest.mark.parametrize("by", [compiled, rewritten])
def test_a_class_without_votes_never_wins(by):
    forest = trees("class", [[0], [1, 2], [1]], lambda w: -abs(w))
    ml("TreeEnsembleClassifier", WITH_GAPS, outputs=2, by=by, classlabels_int64s=[4, 6, 5, 7], **forest)


@pytest.mark.parametrize("by", [interpreted, compiled, rewritten])
@pytest.mark.parametrize(
    ("thresholds", "dtype"), [(np.float32, np.float32), (np.float32, np.float64), (np.float64, np.float64)]
)
def test_values_on_and_beside_thresholds(thresholds, dtype, by):
    forest, cuts = trees("target", [[0]], np.positive), np.array([0.1, 0, -1e-40], thresholds)
    values = cuts[np.int64(forest.pop("nodes_values"))]
    if thresholds is np.float64:
        forest["target_weights_as_tensor"] = numpy_helper.from_array(np.float64(forest.pop("target_weights")))
        forest["nodes_values_as_tensor"] = numpy_helper.from_array(values)
    else:
        forest["nodes_values"] = values.tolist()
    on = cuts.astype(dtype)
    near = np.concatenate([on, on, np.nextafter(on, 1), np.nextafter(on, -1), dtype([-0.0, np.inf, np.nan])])
    ml("TreeEnsembleRegressor", near[integers(0, len(near), 300, 3)], n_targets=1, by=by, **forest)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_large_integers_are_rounded_before_they_are_compared(dtype):
    forest = trees("class", [[0], [1, 2], [1]], np.positive) | {"nodes_values": [2.0**24] * 30}
    x = integers(2**24 - 1, 2**24 + 3, 99, 3, dtype=dtype)
    ml("TreeEnsembleClassifier", x, outputs=2, classlabels_int64s=[0, 1, 2], **forest)


def test_scaled_features_meet_thresholds_exactly():
    """Rearranging the scaler's arithmetic would move some of them across."""
    x, offset, scale = noise(30, 3), np.float32([0.3, 1e3, -7.1]), np.float32([1 / 3, 0.7, 1.1])
    forest = trees("target", [[0]], np.positive)
    forest["nodes_values"] = ((x - offset) * scale)[np.arange(30), forest["nodes_featureids"]].tolist()
    proto, feeds = single_node("TreeEnsembleRegressor", x, domain=ML, n_targets=1, **forest)
    proto.graph.node[0].input[0] = "scaled"
    scaler = onnx.helper.make_node("Scaler", ["x0"], ["scaled"], domain=ML, offset=offset, scale=scale)
    proto.graph.node.insert(0, scaler)
    np.testing.assert_array_equal(lissom.load(proto, threads=1)(x), *onnx_runtime(proto, **feeds))


def tables(dtype=np.float32, **changes):
    """Two trees in the layout of opset 5."""
    tensors = {
        "nodes_modes": np.uint8([0, 6, 3, 6]),
        "nodes_splits": dtype([0, 0, -1, 0]),
        "membership_values": dtype([1, -2, np.nan, 0, np.nan]),
        "leaf_weights": noise(6).astype(dtype),
    }
    return {
        "ml_opset": 5,
        "n_targets": 2,
        "tree_roots": [0, 2],
        "nodes_featureids": [0, 1, 2, 0],
        "nodes_missing_value_tracks_true": [1, 0, 0, 0],
        "nodes_trueleafs": [0, 1, 0, 1],
        "nodes_truenodeids": [1, 0, 3, 3],
        "nodes_falseleafs": [1, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 5, 4],
        "leaf_targetids": [0, 1, 0, 0, 1, 1],
        **{name: numpy_helper.from_array(tensor) for name, tensor in tensors.items()},
        **changes,
    }


@pytest.mark.parametrize("by", [interpreted, rewritten])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("aggregate", range(4))
def test_tree_ensemble(aggregate, dtype, by):
    ml("TreeEnsemble", WITH_GAPS.astype(dtype), by=by, **tables(dtype, aggregate_function=aggregate))


def test_trees_stay_trees_in_onnx_and_are_refused_by_tflite(tmp_path):
    forest = trees("class", [[0]], np.positive) | {"classlabels_int64s": [0, 1]}
    graph = lissom.read(single_node("TreeEnsembleClassifier", X, outputs=2, domain=ML, **forest)[0])
    lissom.write(graph, tmp_path / "model.onnx")
    assert "TreeEnsembleRegressor" in [node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node]
    with pytest.raises(lissom.UnsupportedError, match="TreeEnsemble, at TreeEnsembleClassifier"):
        lissom.write(graph, tmp_path / "model.tflite")


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ({"nodes_truenodeids": [1, 0, 3, 2], "nodes_trueleafs": [0, 1, 0, 0]}, "node [23] is on a cycle"),
        ({"nodes_truenodeids": [1, 0, 4, 3]}, "node 2 has a child that does not exist"),
        ({"nodes_falsenodeids": [2, 6, 5, 4]}, "node 1 has a child that does not exist"),
        ({"nodes_featureids": [0, 1, 2, 3]}, "node 3 reads a feature beyond the input's 3"),
        ({"leaf_targetids": [0, 1, 0, 0, 2, 1]}, "leaf 4 votes for a target that does not exist"),
        ({"nodes_falseleafs": [1]}, "nodes_falseleafs has 1 elements, but nodes_modes has 4"),
        ({"tree_roots": [0, 4]}, "a tree's root does not exist"),
        ({"tree_roots": [-1]}, "a tree's root does not exist"),
    ],
)
def test_damaged_tables_are_refused(damage, complaint):
    with pytest.raises(lissom.ModelError, match=f"TreeEnsemble 'y0': {complaint}"):
        compiled("TreeEnsemble", X, domain=ML, **tables(**damage))


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ({"nodes_falsenodeids": [4, 3, 0, 0, 0] * 5 + [4, 1, 0, 0, 0]}, "node 1 of tree 5 is on a cycle"),
        ({"nodes_truenodeids": [1, 2, 0, 0, 0] * 5 + [0] * 5}, "node 0 of tree 5 is on a cycle"),
        ({"nodes_truenodeids": [9] * 30}, "node 0 of tree 0 has a child that does not exist"),
        ({"nodes_featureids": [0] * 6 + [7] * 24}, "node 1 of tree 1 reads a feature beyond the input.s 3"),
        ({"nodes_featureids": [-1] * 30}, "node 0 of tree 0 reads a feature whose index is out of range"),
        ({"nodes_nodeids": [0, 1, 2, 3, 3] * 6}, "node 3 of tree 0 is listed twice"),
        ({"nodes_values": [0.0] * 29}, "nodes_values has 29 elements, but nodes_nodeids has 30"),
        ({"target_nodeids": [8] * 18}, "node 8 of tree 0 votes but is not listed"),
        ({"target_ids": [1] * 18}, "node 2 of tree 0 votes for a target that does not exist"),
        ({"target_ids": [0]}, "the leaves' attributes differ in length"),
    ],
)
def test_damaged_trees_are_refused(damage, complaint):
    with pytest.raises(lissom.ModelError, match=complaint):
        interpreted("TreeEnsembleRegressor", X, domain=ML, n_targets=1, **trees("target", [[0]], abs) | damage)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
def test_distances(metric, dtype):
    agrees("CDist", noise(7, 3).astype(dtype), noise(5, 3).astype(dtype), metric=metric, domain="com.microsoft")
