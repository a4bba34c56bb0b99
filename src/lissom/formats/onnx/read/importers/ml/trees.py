"""Ensembles of decision trees. A forest may have millions of nodes, so nothing here loops over them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, TypeAlias, get_args

import numpy as np

from lissom.formats.onnx.attributes import EMPTY, Floats, Ints, places_in
from lissom.formats.onnx.read.importers.ml import ML, scores
from lissom.formats.onnx.read.importers.ml.scores import Transform
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build
from lissom.ir import dims
from lissom.ir.dtypes import BOOL, F32, F64, I64, Array, DType
from lissom.ir.guards import OpError
from lissom.ops.trees import Aggregate, Forest, Mode, TreeEnsemble

Modes: TypeAlias = Annotated[Array, places_in([x.name if x is Mode.LEAF else f"BRANCH_{x.name}" for x in Mode])]
# In the order of their numbers.
AggregateName: TypeAlias = Literal["AVERAGE", "SUM", "MIN", "MAX"]
_AGGREGATES: dict[AggregateName, Aggregate] = {"AVERAGE": "sum", "SUM": "sum", "MIN": "min", "MAX": "max"}
_ID_LIMIT = 1 << 31


@dataclass(frozen=True, kw_only=True)
class NumberedTrees:
    """The attributes before opset 5, where a node is known by its tree's number and its own."""

    base_values: Floats | None = None
    base_values_as_tensor: Array | None = None
    nodes_falsenodeids: Ints
    nodes_featureids: Ints
    nodes_hitrates: Floats | None = None
    nodes_hitrates_as_tensor: Array | None = None
    nodes_missing_value_tracks_true: Ints | None = None
    nodes_modes: Modes
    nodes_nodeids: Ints
    nodes_treeids: Ints
    nodes_truenodeids: Ints
    nodes_values: Floats | None = None
    nodes_values_as_tensor: Array | None = None

    @property
    def base(self) -> Array:
        return _floats(self.base_values, self.base_values_as_tensor)

    def forest(self, x: Value, voters: tuple[Array, Array], targets: Array, weights: Array, columns: int) -> Forest:
        """The forest for this input. `voters` are the numbers of the tree and the node that cast each vote."""
        require, trees, modes = x.graph.checks.require, self.nodes_treeids, self.nodes_modes
        links = (self.nodes_truenodeids, self.nodes_falsenodeids)
        thresholds = _floats(self.nodes_values, self.nodes_values_as_tensor)
        missing_is_true = _flags(self.nodes_missing_value_tracks_true, len(modes))
        _require_one_length(
            nodes_nodeids=self.nodes_nodeids,
            nodes_treeids=trees,
            nodes_modes=modes,
            nodes_featureids=self.nodes_featureids,
            nodes_values=thresholds,
            nodes_truenodeids=self.nodes_truenodeids,
            nodes_falsenodeids=self.nodes_falsenodeids,
            nodes_missing_value_tracks_true=missing_is_true,
        )
        require(len(set(map(len, (*voters, targets, weights)))) == 1, "the leaves' attributes differ in length")
        require(len(modes) > 0, "there must be a tree")
        is_branch, keys = modes != Mode.LEAF, _keys(trees, self.nodes_nodeids)
        order = keys.argsort(kind="stable")
        in_order = keys[order]

        def places(wanted: Array) -> Array:
            found = order[np.minimum(in_order.searchsorted(wanted), len(keys) - 1)]
            return np.where(keys[found] == wanted, found, -1)

        _refuse(keys < 0, self._name_of, "has a number that is out of range")
        _refuse(places(keys) != np.arange(len(keys)), self._name_of, "is listed twice")
        _refuse(modes == Mode.MEMBER, self._name_of, "asks for a set, which only TreeEnsemble has")
        _require_features(x, np.where(is_branch, self.nodes_featureids, -1), self._name_of)
        if_true, if_false = (np.where(is_branch, places(_keys(trees, children)), 0) for children in links)
        leaves = places(_keys(*voters))
        _refuse(leaves < 0, lambda vote: f"node {voters[1][vote]} of tree {voters[0][vote]}", "votes but is not listed")
        # Old converters also give weights to branches.
        votes = leaves.argsort(kind="stable")
        votes = votes[~is_branch[leaves[votes]]]
        dtype = _working_type(x, thresholds, weights, self.base)
        return Forest(
            roots=np.sort(np.unique(trees, return_index=True)[1]),
            modes=modes,
            features=self.nodes_featureids,
            thresholds=thresholds.astype(dtype),
            if_true=if_true,
            if_false=if_false,
            missing_is_true=missing_is_true,
            voters=leaves[votes],
            targets=targets[votes],
            weights=weights[votes].astype(dtype),
            columns=columns,
            name_of=self._name_of,
        )

    def _name_of(self, place: int) -> str:
        return f"node {self.nodes_nodeids[place]} of tree {self.nodes_treeids[place]}"


@importer("TreeEnsembleRegressor", domain=ML)
def tree_ensemble_regressor(
    x: Value,
    *,
    node: Context,
    trees: NumberedTrees,
    aggregate_function: AggregateName = "SUM",
    n_targets: int,
    post_transform: Transform = "NONE",
    target_ids: Ints,
    target_nodeids: Ints,
    target_treeids: Ints,
    target_weights: Floats | None = None,
    target_weights_as_tensor: Array | None = None,
) -> Value:
    weights, base = _floats(target_weights, target_weights_as_tensor), trees.base
    node.require(len(base) in (0, n_targets), f"{len(base)} base values for {n_targets} targets")
    forest = trees.forest(x, (target_treeids, target_nodeids), target_ids, weights, n_targets)
    if n_targets == 1:
        # ONNX Runtime then reads only a leaf's first vote, and skl2onnx's decision paths rely on that.
        first = np.diff(forest.voters, prepend=-1) != 0
        if not first.all():
            forest = replace(
                forest, voters=forest.voters[first], targets=forest.targets[first], weights=forest.weights[first]
            )
    return scores.transformed(_shifted(_totals(x, forest, aggregate_function), base).cast(F32), post_transform)


@importer("TreeEnsembleClassifier", domain=ML)
def tree_ensemble_classifier(
    x: Value,
    *,
    node: Context,
    trees: NumberedTrees,
    class_ids: Ints,
    class_nodeids: Ints,
    class_treeids: Ints,
    class_weights: Floats | None = None,
    class_weights_as_tensor: Array | None = None,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: Transform = "NONE",
) -> Sequence[Value]:
    labels = scores.class_labels(node, classlabels_int64s, classlabels_strings)
    weights, base, classes = _floats(class_weights, class_weights_as_tensor), trees.base, len(labels)
    node.require(len(base) <= classes, f"{len(base)} base values for {classes} classes")
    forest = trees.forest(x, (class_treeids, class_nodeids), class_ids, weights, classes)
    if classes == 2 and len(class_ids) and class_ids.min() == class_ids.max():
        # Converters give two classes one score: the second's probability, or its margin if any weight is negative.
        is_probability = bool((weights >= 0).all())
        voted, forest = int(class_ids[0]), replace(forest, columns=1, targets=np.zeros_like(forest.targets))
        total = _shifted(_totals(x, forest), base[voted : voted + 1])
        label = scores.either_label(labels, total > (0.5 if is_probability else 0))
        if voted == 0 and len(base) < 2:
            return label, scores.both_classes(total.cast(F32), post_transform, is_probability=is_probability)
        # Otherwise ONNX Runtime leaves the other class at 0, whatever its base value.
        return label, scores.transformed(build.pad(total.cast(F32), ((0, 0), (voted, 1 - voted))), post_transform)

    # As in ONNX Runtime, a class cannot win without a vote or a base value.
    if _may_win_unvoted(forest, trees.nodes_treeids, base):
        both = _totals(x, _counting(forest))
        totals, counts = _shifted(both.narrow(1, 0, classes), base), both.narrow(1, classes, classes)
        ranked = build.where(counts + (np.arange(classes) < len(base)) > 0, totals, -math.inf)
    else:
        ranked = totals = _shifted(_totals(x, forest), base)
    return scores.best_label(labels, ranked), scores.transformed(totals.cast(F32), post_transform)


@importer("TreeEnsemble", domain=ML, since=5)
def tree_ensemble(
    x: Value,
    *,
    node: Context,
    aggregate_function: Literal[0, 1, 2, 3] = 1,
    leaf_targetids: Ints,
    leaf_weights: Array,
    membership_values: Array = EMPTY,
    n_targets: int,
    nodes_falseleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_featureids: Ints,
    nodes_hitrates: Array = EMPTY,
    nodes_missing_value_tracks_true: Ints | None = None,
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_trueleafs: Ints,
    nodes_truenodeids: Ints,
    post_transform: Literal[0, 1, 2, 3, 4] = 0,
    tree_roots: Ints,
) -> Value:
    """The layout from opset 5 on, with separate tables of branches and leaves. The forest puts the leaves last."""
    modes, dtype = nodes_modes.ravel().astype(I64), _working_type(x, nodes_splits, leaf_weights, membership_values)
    branches, leaves, listed = len(modes), len(leaf_targetids), membership_values.ravel().astype(dtype)
    missing_is_true = _flags(nodes_missing_value_tracks_true, branches)

    def name_of(place: int) -> str:
        return f"node {place}" if place < branches else f"leaf {place - branches}"

    _require_one_length(leaf_targetids=leaf_targetids, leaf_weights=leaf_weights)
    _require_one_length(
        nodes_modes=modes,
        nodes_featureids=nodes_featureids,
        nodes_splits=nodes_splits,
        nodes_truenodeids=nodes_truenodeids,
        nodes_trueleafs=nodes_trueleafs,
        nodes_falsenodeids=nodes_falsenodeids,
        nodes_falseleafs=nodes_falseleafs,
        nodes_missing_value_tracks_true=missing_is_true,
    )
    _require_features(x, nodes_featureids, name_of)
    _refuse(modes >= Mode.LEAF, name_of, "has an unknown mode")
    node.require(bool((tree_roots < branches).all()), "a tree's root does not exist")
    # A NaN ends each set.
    askers, sets = np.flatnonzero(modes == Mode.MEMBER), np.isnan(listed).cumsum()
    node.require(np.isnan(listed).sum() + 1 >= len(askers), "a node has no set of members")
    is_member = ~np.isnan(listed) & (sets < len(askers))

    def with_leaves(table: Array, fill: int = 0) -> Array:
        return np.pad(table.ravel(), (0, leaves), constant_values=fill)

    def children(ids: Array, is_leaf: Array) -> Array:
        exists = (ids >= 0) & (ids < np.where(is_leaf, leaves, branches))
        return with_leaves(np.where(exists, np.where(is_leaf, branches + ids, ids), -1))

    forest = Forest(
        roots=tree_roots,
        modes=with_leaves(modes, Mode.LEAF),
        features=with_leaves(nodes_featureids),
        thresholds=with_leaves(nodes_splits.astype(dtype)),
        if_true=children(nodes_truenodeids, nodes_trueleafs),
        if_false=children(nodes_falsenodeids, nodes_falseleafs),
        missing_is_true=with_leaves(missing_is_true),
        voters=branches + np.arange(leaves),
        targets=leaf_targetids,
        weights=leaf_weights.ravel().astype(dtype),
        columns=n_targets,
        member_of=askers[sets[is_member]],
        members=listed[is_member],
        name_of=name_of,
    )
    totals = _totals(x, forest, get_args(AggregateName)[aggregate_function])
    return scores.transformed(totals, get_args(Transform)[post_transform]).cast(x.dtype)


def _totals(x: Value, forest: Forest, aggregate: AggregateName = "SUM") -> Value:
    totals = x.graph.add(TreeEnsemble(forest, _AGGREGATES[aggregate]), scores.samples(x, forest.weights.dtype))
    return totals / len(forest.roots) if aggregate == "AVERAGE" else totals


def _shifted(totals: Value, base: Array) -> Value:
    """The totals plus base values, which the last columns may lack."""
    return totals + np.pad(base, (0, dims.static(totals.shape[1]) - len(base))) if base.any() else totals


def _may_win_unvoted(forest: Forest, trees: Array, base: Array) -> bool:
    """Whether the 0 of a class that gets no vote might be a sample's highest score. `trees` has each node's tree."""
    columns, is_leaf = forest.columns, ~forest.is_branch
    is_positive = np.bincount(forest.voters[forest.weights > 0], minlength=len(trees)) > 0
    if len(base) == columns or (is_positive[is_leaf].all() and (forest.weights >= 0).all() and (base >= 0).all()):
        return False
    # A class always gets a vote if every leaf of some tree gives it one.
    trees = np.unique(trees, return_inverse=True)[1]
    votes = np.sort(forest.voters * columns + forest.targets)
    voters, targets = np.divmod(votes[np.diff(votes, prepend=-1) > 0], columns)
    pairs, counts = np.unique(trees[voters] * columns + targets, return_counts=True)
    always = pairs[counts == np.bincount(trees[is_leaf])[pairs // columns]] % columns
    return not np.isin(np.arange(len(base), columns), always).all()


def _counting(forest: Forest) -> Forest:
    """The forest with as many columns again, which count the votes."""
    return replace(
        forest,
        voters=forest.voters.repeat(2),
        targets=(forest.targets[:, None] + [0, forest.columns]).ravel(),
        weights=np.stack([forest.weights, np.ones_like(forest.weights)], 1).ravel(),
        columns=2 * forest.columns,
    )


def _refuse(is_damaged: Array, name_of: Callable[[int], str], complaint: str) -> None:
    if is_damaged.any():
        raise OpError(f"{name_of(int(is_damaged.argmax()))} {complaint}")


def _require_one_length(**attributes: Array) -> None:
    (first, wanted), *others = attributes.items()
    for name, table in others:
        if table.size != wanted.size:
            raise OpError(f"{name} has {table.size} elements, but {first} has {wanted.size}")


def _require_features(x: Value, features: Array, name_of: Callable[[int], str]) -> None:
    """Refuse features beyond the input's. Where their number is open, a guard does that."""
    if isinstance(width := x.shape[x.axis(-1)], int):
        _refuse(features >= width, name_of, f"reads a feature beyond the input's {width}")


def _keys(trees: Array, nodes: Array) -> Array:
    """One number for each pair of numbers, or -1 if either is out of range."""
    return np.where((np.minimum(trees, nodes) >= 0) & (np.maximum(trees, nodes) < _ID_LIMIT), trees << 32 | nodes, -1)


def _working_type(x: Value, *tables: Array) -> DType:
    """The type in which to compare and add. Integers become float32, as in ONNX Runtime."""
    return F64 if F64 in (x.dtype, *(table.dtype for table in tables)) else F32


def _floats(listed: Array | None, tensor: Array | None) -> Array:
    return tensor.ravel() if tensor is not None and tensor.size else EMPTY if listed is None else listed


def _flags(listed: Array | None, count: int) -> Array:
    return listed != 0 if listed is not None and len(listed) else np.zeros(count, BOOL)
