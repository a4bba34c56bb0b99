"""Classification losses."""

from __future__ import annotations

from typing import Literal, TypeAlias

from lissom import ops
from lissom.formats.onnx.read.importers.arithmetic import log1p, widened
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.ir.dtypes import I64

LossReduction: TypeAlias = Literal["none", "sum", "mean"]


@importer("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    log_chances: Value,
    target: Value,
    class_weights: Value | None,
    *,
    node: Context,
    ignore_index: int | None = None,
    reduction: LossReduction = "mean",
) -> Value:
    graph, labels = node.graph, target.cast(I64)
    node.require(log_chances.rank == labels.rank + 1 > 1, f"targets {target.type} do not fit {log_chances.type}")
    for given, needed in zip(labels.shape, (log_chances.shape[0], *log_chances.shape[2:]), strict=True):
        graph.checks.equal(given, needed, "the targets have an axis of length {}, the scores of {}")
    ignored = None if ignore_index is None else pointwise("equal", labels, ignore_index)
    labels = build.where(ignored, 0, labels) if ignored else labels
    picked = graph.add(ops.Gather(0), log_chances, *build.element_indices(labels.unsqueeze(1), 1)).squeeze(1)
    weights = (
        build.gather(class_weights, labels, 0) if class_weights else build.full(graph, labels.shape, 1, picked.dtype)
    )
    losses = -picked * weights
    if ignored:
        losses, weights = build.where(ignored, 0, losses), build.where(ignored, 0, weights)
    if reduction == "none":
        return losses
    total, weight = (build.reduce("sum", x, range(x.rank), keep_axes=False) for x in (losses, weights))
    return total if reduction == "sum" else total / weight


@importer("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    scores: Value,
    target: Value,
    class_weights: Value | None,
    *,
    node: Context,
    ignore_index: int | None = None,
    reduction: LossReduction = "mean",
) -> tuple[Value, Value]:
    logs = _log_softmax(widened(scores)).cast(scores.dtype)
    loss = negative_log_likelihood(
        logs, target, class_weights, node=node, ignore_index=ignore_index, reduction=reduction
    )
    return loss, logs


def _log_softmax(scores: Value) -> Value:
    """Log-softmax that stays precise where one class is all but certain, so that a tiny loss is not rounded to 0."""
    shifted = scores - build.reduce("max", scores, [1])
    is_best = pointwise("equal", build.iota(scores, 1), scores.graph.add(ops.ArgReduce("max", 1), scores))
    rivals = build.reduce("sum", build.where(is_best, shifted, pointwise("exp", shifted)), [1])
    return shifted - log1p(rivals)
