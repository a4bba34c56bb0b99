"""Ensembles of decision trees: as TreeEnsembleRegressor, which every engine has, unless only TreeEnsemble will do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from lissom.formats.onnx.opsets import InexpressibleError, element_code
from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor, exporter
from lissom.graph import Graph, Value
from lissom.graph.control import ControlFlow
from lissom.ir.dtypes import F32, F64, I64, U8, Array
from lissom.ops.trees import COMBINE, Forest, Mode, TreeEnsemble

ML = "ai.onnx.ml"
# The first opsets of that domain with float64 attributes, and with TreeEnsemble in place of the older operators.
WITH_FLOAT64, WITH_TABLES = 3, 5
_MODE_NAMES = np.array([x.name if x is Mode.LEAF else f"BRANCH_{x.name}" for x in Mode], object)


def domains_for_trees(graph: Graph) -> dict[str, int]:
    """The opset that a graph's trees force on a file. It is settled first, since no opset has both layouts."""
    found = list(_forests(graph))
    wants_tables = any(forest.members.size or _shows_float64(y) or _shares_nodes(forest) for forest, y in found)
    return {ML: WITH_TABLES} if wants_tables and all(_votes_once(forest) for forest, _ in found) else {}


@exporter(TreeEnsemble)
def tree_ensemble(out: OnnxEmitter, op: TreeEnsemble, x: Value) -> Tensor:
    domains = out.document.domains
    if domains.get(ML, 1) >= WITH_TABLES:
        return _node(out, "TreeEnsemble", x, _tables(op))
    domains[ML] = max(domains.get(ML, 1), 1 if x.dtype == F32 else WITH_FLOAT64)
    totals = _node(out, "TreeEnsembleRegressor", x, _numbered(op))
    return totals if x.dtype == F32 else out.emit("Cast", totals, to=element_code(F64))


def _node(out: OnnxEmitter, operator: str, x: Value, attributes: dict[str, Any]) -> str:
    result = out.document.fresh(operator)
    given = {name: x.tolist() if isinstance(x, np.ndarray) else x for name, x in attributes.items()}
    out.nodes.append(helper.make_node(operator, [out.name(x)], [result], result, domain=ML, **given))
    return result


def _numbered(op: TreeEnsemble) -> dict[str, Any]:
    """The attributes of a TreeEnsembleRegressor, which lists each tree's nodes together, from its root on."""
    forest, count = op.forest, len(op.forest.modes)
    if (forest.modes == Mode.MEMBER).any():
        raise InexpressibleError("no opset has both sets of members and leaves with several votes")
    trees, nodes = np.divmod(keys := _reached(forest), count)
    # A root trades its number with its tree's first node.
    starts = trees.searchsorted(np.arange(len(forest.roots)))
    order, roots = np.arange(len(keys)), keys.searchsorted(np.arange(len(starts)) * count + forest.roots)
    order[starts], order[roots] = roots, starts
    numbers, nodes = order - starts[trees], nodes[order]
    ids, is_branch = np.arange(len(keys)) - starts[trees], forest.is_branch[nodes]

    def numbers_of(children: Array) -> Array:
        return np.where(is_branch, numbers[keys.searchsorted(trees * count + np.where(is_branch, children, nodes))], 0)

    voters, targets, weights = _merged_votes(op)
    first = voters.searchsorted(nodes)
    counts = voters.searchsorted(nodes, "right") - first
    leaves = np.arange(len(nodes)).repeat(counts)
    votes = np.arange(len(leaves)) + (first + counts - counts.cumsum())[leaves]
    if not len(votes):
        raise InexpressibleError("there is no operator for trees without votes")
    floats = {"nodes_values": np.where(is_branch, forest.thresholds[nodes], 0), "target_weights": weights[votes]}
    return {
        "aggregate_function": op.aggregate.upper(),
        "n_targets": forest.columns,
        "nodes_treeids": trees,
        "nodes_nodeids": ids,
        "nodes_modes": _MODE_NAMES[forest.modes[nodes]],
        "nodes_featureids": np.where(is_branch, forest.features[nodes], 0),
        "nodes_truenodeids": numbers_of(forest.if_true[nodes]),
        "nodes_falsenodeids": numbers_of(forest.if_false[nodes]),
        "nodes_missing_value_tracks_true": forest.missing_is_true[nodes].astype(I64),
        "target_treeids": trees[leaves],
        "target_nodeids": ids[leaves],
        "target_ids": targets[votes],
        **(
            floats
            if weights.dtype == F32
            else {f"{k}_as_tensor": numpy_helper.from_array(x) for k, x in floats.items()}
        ),
    }


def _tables(op: TreeEnsemble) -> dict[str, Any]:
    """The attributes of a TreeEnsemble, whose roots are branches. A lone leaf gets one that leads there both ways."""
    forest, is_branch = op.forest, op.forest.is_branch
    if not _votes_once(forest):
        raise InexpressibleError(f"opset {WITH_TABLES} of {ML} has no leaves with several votes")
    is_lone = ~is_branch[forest.roots]
    branches, lone = np.flatnonzero(is_branch), forest.roots[is_lone]
    places = np.where(is_branch, is_branch.cumsum(), (~is_branch).cumsum()) - 1
    if_true, if_false = (np.concatenate([links[branches], lone]) for links in (forest.if_true, forest.if_false))

    def of_branches(table: Array) -> Array:
        return np.pad(table[branches], (0, len(lone)))

    askers = np.flatnonzero(forest.modes == Mode.MEMBER)
    listed = np.concatenate([forest.members, np.full(len(askers), np.nan)]).astype(forest.weights.dtype)
    sets = listed[np.concatenate([forest.member_of, askers]).argsort(kind="stable")]
    return {
        "aggregate_function": {"sum": 1, "min": 2, "max": 3}[op.aggregate],
        "n_targets": forest.columns,
        "tree_roots": np.where(is_lone, len(branches) + is_lone.cumsum() - 1, places[forest.roots]),
        "nodes_modes": numpy_helper.from_array(of_branches(forest.modes).astype(U8)),
        "nodes_featureids": of_branches(forest.features),
        "nodes_splits": numpy_helper.from_array(of_branches(forest.thresholds)),
        "nodes_truenodeids": places[if_true],
        "nodes_trueleafs": (~is_branch[if_true]).astype(I64),
        "nodes_falsenodeids": places[if_false],
        "nodes_falseleafs": (~is_branch[if_false]).astype(I64),
        "nodes_missing_value_tracks_true": of_branches(forest.missing_is_true).astype(I64),
        "membership_values": numpy_helper.from_array(sets) if len(sets) else None,
        "leaf_targetids": forest.targets,
        "leaf_weights": numpy_helper.from_array(forest.weights),
    }


def _reached(forest: Forest) -> Array:
    """`tree * nodes + node` for every node that each tree reaches, in ascending order."""
    count, levels = len(forest.modes), []
    level = np.arange(len(forest.roots)) * count + forest.roots
    while level.size:
        levels.append(level)
        level = level[forest.is_branch[level % count]]
        nodes = level % count
        level = np.unique(level - nodes + np.stack([forest.if_true[nodes], forest.if_false[nodes]]))
    return np.unique(np.concatenate(levels))


def _merged_votes(op: TreeEnsemble) -> tuple[Array, Array, Array]:
    """Voters, targets and weights, with one vote for each pair. ONNX Runtime may count only the first."""
    forest, (combine, blank) = op.forest, COMBINE[op.aggregate]
    pairs, places = np.unique(forest.voters * forest.columns + forest.targets, return_inverse=True)
    combine.at(weights := np.full(len(pairs), blank, forest.weights.dtype), places, forest.weights)
    return pairs // forest.columns, pairs % forest.columns, weights


def _forests(graph: Graph) -> Iterator[tuple[Forest, Value]]:
    """The forests of a graph and its bodies, each with its result."""
    for node in graph.nodes:
        if isinstance(node.op, TreeEnsemble):
            yield node.op.forest, node.output
        for body in node.op.bodies if isinstance(node.op, ControlFlow) else ():
            yield from _forests(body)


def _votes_once(forest: Forest) -> bool:
    return np.array_equal(forest.voters, np.flatnonzero(~forest.is_branch))


def _shares_nodes(forest: Forest) -> bool:
    """Whether a node is the false child of several. In the older layout, ONNX Runtime only lets true ones be shared."""
    children = forest.if_false[forest.is_branch]
    return len(np.unique(children)) < len(children) or bool((children == forest.if_true[forest.is_branch]).any())


def _shows_float64(totals: Value) -> bool:
    """Whether an output may show more of these totals than float32, which is all that the older operator gives."""
    found = [totals] if totals.dtype == F64 else []
    for value in found:
        if None in value.uses:
            return True
        found += [y for user in value.uses if user for y in user.outputs if y.dtype == F64 and y not in found]
    return False
