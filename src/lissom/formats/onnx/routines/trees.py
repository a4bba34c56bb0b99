"""Ensembles of decision trees."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

import numpy as np

from lissom.formats.onnx.routines import scores
from lissom.formats.onnx.routines.forest import LEAF, MEMBER, Aggregate, Forest
from lissom.formats.onnx.routines.routine import ML, Routine, require, routine
from lissom.formats.onnx.routines.scores import Transform
from lissom.ir.dtypes import F32, F64, I64, Array
from lissom.ir.types import Outline, TensorType

# In the order of their numbers.
Mode: TypeAlias = Literal[
    "BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF"
]


@dataclass(kw_only=True)
class NumberedTrees(Routine):
    """The layout before opset 5, where a node is known by its tree's number and its own."""

    base_values: Sequence[float] = ()
    base_values_as_tensor: Array | None = None
    nodes_falsenodeids: Sequence[int]
    nodes_featureids: Sequence[int]
    nodes_hitrates: Sequence[float] = ()
    nodes_hitrates_as_tensor: Array | None = None
    nodes_missing_value_tracks_true: Sequence[int] = ()
    nodes_modes: Sequence[Mode]
    nodes_nodeids: Sequence[int]
    nodes_treeids: Sequence[int]
    nodes_truenodeids: Sequence[int]
    nodes_values: Sequence[float] = ()
    nodes_values_as_tensor: Array | None = None
    post_transform: Transform = "NONE"

    def prepare(self, voters: Iterable[tuple[int, int]], targets: Sequence[int], weights: Array, columns: int) -> None:
        trees = self.nodes_treeids
        places = {key: place for place, key in enumerate(zip(trees, self.nodes_nodeids, strict=True))}
        require(len(places) == len(trees), "two nodes have the same number")
        require("BRANCH_MEMBER" not in self.nodes_modes, "only TreeEnsemble has sets of members")

        def located(keys: Iterable[tuple[int, int]]) -> Array:
            return np.array([places.get(key, -1) for key in keys], I64)

        leaves, numbers = located(voters), {mode: number for number, mode in enumerate(get_args(Mode))}
        require(len(leaves) == len(targets) == len(weights), "the leaves' attributes differ in length")
        order = leaves.argsort(kind="stable")
        self.base = _floats(self.base_values, self.base_values_as_tensor)
        self.forest = Forest(
            roots=np.sort(np.unique(trees, return_index=True)[1]),
            modes=np.array([numbers[mode] for mode in self.nodes_modes]),
            features=np.array(self.nodes_featureids, I64),
            thresholds=_floats(self.nodes_values, self.nodes_values_as_tensor),
            if_true=located(zip(trees, self.nodes_truenodeids, strict=True)),
            if_false=located(zip(trees, self.nodes_falsenodeids, strict=True)),
            missing_is_true=np.array(self.nodes_missing_value_tracks_true or [0] * len(trees), bool),
            voters=leaves[order],
            targets=np.array(targets, I64)[order],
            weights=weights[order],
            columns=columns,
        )


@routine("TreeEnsembleRegressor", ML)
@dataclass(kw_only=True)
class TreeEnsembleRegressor(NumberedTrees):
    aggregate_function: Aggregate = "SUM"
    n_targets: int
    target_ids: Sequence[int]
    target_nodeids: Sequence[int]
    target_treeids: Sequence[int]
    target_weights: Sequence[float] = ()
    target_weights_as_tensor: Array | None = None

    def __post_init__(self) -> None:
        voters = zip(self.target_treeids, self.target_nodeids, strict=True)
        self.prepare(
            voters, self.target_ids, _floats(self.target_weights, self.target_weights_as_tensor), self.n_targets
        )
        require(len(self.base) in (0, self.n_targets), f"{len(self.base)} base values for {self.n_targets} targets")

    def results(self, x: TensorType) -> list[Outline]:
        return [scores.score_type(x, self.n_targets)]

    def __call__(self, x: Array) -> list[Array]:
        totals, _ = self.forest.scores(_samples(x), self.aggregate_function)
        return [scores.transformed(totals + self.base if self.base.size else totals, self.post_transform)]


@routine("TreeEnsembleClassifier", ML)
@dataclass(kw_only=True)
class TreeEnsembleClassifier(NumberedTrees):
    class_ids: Sequence[int]
    class_nodeids: Sequence[int]
    class_treeids: Sequence[int]
    class_weights: Sequence[float] = ()
    class_weights_as_tensor: Array | None = None
    classlabels_int64s: Sequence[int] = ()
    classlabels_strings: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.labels = scores.class_labels(self.classlabels_int64s, self.classlabels_strings)
        voters, classes = zip(self.class_treeids, self.class_nodeids, strict=True), len(self.labels)
        self.prepare(voters, self.class_ids, _floats(self.class_weights, self.class_weights_as_tensor), classes)
        require(len(self.base) <= classes, f"{len(self.base)} base values for {classes} classes")
        # Converters give two classes one score: the second's probability, or its margin if any weight is negative.
        self.is_binary = classes == 2 and len(set(self.class_ids)) == 1
        self.is_probability = bool((self.forest.weights >= 0).all())

    def results(self, x: TensorType) -> list[Outline]:
        return scores.classifier_types(x, self.labels, len(self.labels))

    def __call__(self, x: Array) -> list[Array]:
        totals, is_voted = self.forest.scores(_samples(x), "SUM")
        totals[:, : len(self.base)] += self.base
        is_voted[:, : len(self.base)] = True
        if not self.is_binary:
            winners = np.where(is_voted, totals, -np.inf).argmax(1)
            return [self.labels[winners], scores.transformed(totals, self.post_transform)]
        score = totals[:, self.class_ids[:1]]
        labels = self.labels[(score[:, 0] > (0.5 if self.is_probability else 0)).astype(int)]
        if self.class_ids[0] == 1:
            return [labels, scores.transformed(totals, self.post_transform)]
        return [labels, scores.both_classes(score, self.post_transform, is_probability=self.is_probability)]


@routine("TreeEnsemble", ML)
@dataclass(kw_only=True)
class TreeEnsemble(Routine):
    """The layout from opset 5 on, with separate tables of branches and leaves. The forest puts the leaves last."""

    aggregate_function: Literal[0, 1, 2, 3] = 1
    leaf_targetids: Sequence[int]
    leaf_weights: Array
    membership_values: Array | None = None
    n_targets: int
    nodes_falseleafs: Sequence[bool]
    nodes_falsenodeids: Sequence[int]
    nodes_featureids: Sequence[int]
    nodes_hitrates: Array | None = None
    nodes_missing_value_tracks_true: Sequence[int] = ()
    nodes_modes: Array
    nodes_splits: Array
    nodes_trueleafs: Sequence[bool]
    nodes_truenodeids: Sequence[int]
    post_transform: Literal[0, 1, 2, 3, 4] = 0
    tree_roots: Sequence[int]

    def __post_init__(self) -> None:
        modes, leaves = self.nodes_modes.ravel(), len(self.leaf_targetids)
        require(np.isin(modes, range(LEAF)).all(), "a node has an unknown mode")
        listed = _floats((), self.membership_values)
        sets = [part[~np.isnan(part)] for part in np.split(listed, np.flatnonzero(np.isnan(listed)))]
        require(len(sets) >= (modes == MEMBER).sum(), "a node has no set of members")

        def with_leaves(table: Sequence[int] | Array, fill: int = 0) -> Array:
            return np.pad(np.ravel(table), (0, leaves), constant_values=fill)

        self.forest = Forest(
            roots=np.array(self.tree_roots, I64),
            modes=with_leaves(modes, LEAF),
            features=with_leaves(self.nodes_featureids),
            thresholds=with_leaves(self.nodes_splits),
            if_true=with_leaves(np.multiply(self.nodes_trueleafs, len(modes)) + self.nodes_truenodeids),
            if_false=with_leaves(np.multiply(self.nodes_falseleafs, len(modes)) + self.nodes_falsenodeids),
            missing_is_true=with_leaves(self.nodes_missing_value_tracks_true or [0] * len(modes)).astype(bool),
            voters=np.arange(leaves) + len(modes),
            targets=np.array(self.leaf_targetids, I64),
            weights=self.leaf_weights.ravel(),
            columns=self.n_targets,
            members=dict(zip(np.flatnonzero(modes == MEMBER).tolist(), sets, strict=False)),
        )

    def results(self, x: TensorType) -> list[Outline]:
        return [scores.score_type(x, self.n_targets, x.dtype)]

    def __call__(self, x: Array) -> list[Array]:
        totals, _ = self.forest.scores(_samples(x), get_args(Aggregate)[self.aggregate_function])
        return [scores.transformed(totals, get_args(Transform)[self.post_transform])]


def _floats(listed: Sequence[float], tensor: Array | None) -> Array:
    return np.array(listed, F32) if tensor is None else tensor.ravel()


def _samples(x: Array) -> Array:
    return np.atleast_2d(x).astype(F64 if x.dtype == F64 else F32, copy=False)
