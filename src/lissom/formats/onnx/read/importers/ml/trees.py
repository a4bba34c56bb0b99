"""Ensembles of decision trees. A forest may have millions of nodes, so nothing here loops over them."""

from __future__ import annotations

import math
from collections.abc import Sequence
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
        tables = (trees, modes, self.nodes_nodeids, self.nodes_featureids, *links)
        require(len(set(map(len, tables))) == 1, "the attributes of the nodes differ in length")
        require(len(set(map(len, (*voters, targets, weights)))) == 1, "the leaves' attributes differ in length")
        require(len(modes) > 0, "there must be a tree")
        is_branch, keys = modes != Mode.LEAF, _keys(trees, self.nodes_nodeids)
        order = keys.argsort(kind="stable")
        in_order = keys[order]

        def places(wanted: Array) -> Array:
            found = order[np.minimum(in_order.searchsorted(wanted), len(keys) - 1)]
            return np.where(keys[found] == wanted, found, -1)

        self._refuse(keys < 0, "has a number that is out of range")
        self._refuse(places(keys) != np.arange(len(keys)), "is listed twice")
        self._refuse(modes == Mode.MEMBER, "asks for a set, which only TreeEnsemble has")
        self._refuse(is_branch & (self.nodes_featureids < 0), "reads a feature whose index is negative")
        if isinstance(width := x.shape[x.axis(-1)], int):
            self._refuse(is_branch & (self.nodes_featureids >= width), f"reads a feature beyond the input's {width}")
        if_true, if_false = (np.where(is_branch, places(_keys(trees, children)), 0) for children in links)
        self._refuse((if_true < 0) | (if_false < 0), "has a child that does not exist")
        leaves = places(_keys(*voters))
        require(bool((leaves >= 0).all()), "a vote belongs to a node that does not exist")
        # Old converters also give weights to branches.
        votes = leaves.argsort(kind="stable")
        votes = votes[~is_branch[leaves[votes]]]
        thresholds = _floats(self.nodes_values, self.nodes_values_as_tensor)
        dtype = _working_type(x, thresholds, weights, self.base)
        return Forest(
            roots=np.sort(np.unique(trees, return_index=True)[1]),
            modes=modes,
            features=self.nodes_featureids,
            thresholds=thresholds.astype(dtype),
            if_true=if_true,
            if_false=if_false,
            missing_is_true=_flags(self.nodes_missing_value_tracks_true, len(modes)),
            voters=leaves[votes],
            targets=targets[votes],
            weights=weights[votes].astype(dtype),
            columns=columns,
        )

    def _refuse(self, is_damaged: Array, complaint: str) -> None:
        if is_damaged.any():
            place = is_damaged.argmax()
            raise OpError(f"node {self.nodes_nodeids[place]} of tree {self.nodes_treeids[place]} {complaint}")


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
        if is_alone := class_ids[0] == 0 and len(base) < 2:
            forest = replace(forest, columns=1)
        totals = _shifted(_totals(x, forest), base)
        label = scores.either_label(labels, totals.narrow(1, int(class_ids[0]), 1) > (0.5 if is_probability else 0))
        if is_alone:
            return label, scores.both_classes(totals.cast(F32), post_transform, is_probability=is_probability)
        return label, scores.transformed(totals.cast(F32), post_transform)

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
    node.require(bool(((modes >= 0) & (modes < Mode.LEAF)).all()), "a node has an unknown mode")
    node.require(bool((tree_roots < branches).all()), "a tree's root does not exist")
    # A NaN ends each set.
    askers, sets = np.flatnonzero(modes == Mode.MEMBER), np.isnan(listed).cumsum()
    node.require(np.isnan(listed).sum() + 1 >= len(askers), "a node has no set of members")
    is_member = ~np.isnan(listed) & (sets < len(askers))

    def with_leaves(table: Array, fill: int = 0) -> Array:
        return np.pad(table.ravel(), (0, leaves), constant_values=fill)

    def children(ids: Array, is_leaf: Array) -> Array:
        node.require(len(ids) == len(is_leaf), "the attributes of the nodes differ in length")
        if (is_lost := (ids < 0) | (ids >= np.where(is_leaf, leaves, branches))).any():
            raise OpError(f"node {is_lost.argmax()} has a child that does not exist")
        return with_leaves(np.where(is_leaf, branches + ids, ids))

    forest = Forest(
        roots=tree_roots,
        modes=with_leaves(modes, Mode.LEAF),
        features=with_leaves(nodes_featureids),
        thresholds=with_leaves(nodes_splits.astype(dtype)),
        if_true=children(nodes_truenodeids, nodes_trueleafs),
        if_false=children(nodes_falsenodeids, nodes_falseleafs),
        missing_is_true=with_leaves(_flags(nodes_missing_value_tracks_true, branches)),
        voters=branches + np.arange(leaves),
        targets=leaf_targetids,
        weights=leaf_weights.ravel().astype(dtype),
        columns=n_targets,
        member_of=askers[sets[is_member]],
        members=listed[is_member],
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
    voters, targets = np.divmod(np.unique(forest.voters * columns + forest.targets), columns)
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
