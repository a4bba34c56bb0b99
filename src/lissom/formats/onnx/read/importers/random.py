"""Random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from lissom import ops
from lissom.formats.onnx.read.importers.arithmetic import widened
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build
from lissom.ir.dtypes import F32, I32, U8, DType


def draw(
    node: Context, distribution: Literal["uniform", "normal"], like: Value, dtype: DType, seed: float | None
) -> Value:
    """Numbers from this node's own stream, in the shape of `like`."""
    return node.graph.add(ops.Random(distribution, dtype, seed, node.scope.place), like)


@importer("RandomNormalLike")
def normal_like(
    like: Value,
    *,
    node: Context,
    dtype: DType | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _stretched(draw(node, "normal", like, dtype or like.dtype, seed), scale, mean)


@importer("RandomUniformLike")
def uniform_like(
    like: Value,
    *,
    node: Context,
    dtype: DType | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    return _stretched(draw(node, "uniform", like, dtype or like.dtype, seed), high - low, low)


@importer("RandomNormal")
def normal(
    *,
    node: Context,
    shape: Sequence[int],
    dtype: DType = F32,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Value:
    return normal_like(build.full(node.graph, shape, 0, U8), node=node, dtype=dtype, mean=mean, scale=scale, seed=seed)


@importer("RandomUniform")
def uniform(
    *,
    node: Context,
    shape: Sequence[int],
    dtype: DType = F32,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Value:
    return uniform_like(build.full(node.graph, shape, 0, U8), node=node, dtype=dtype, low=low, high=high, seed=seed)


@importer("Bernoulli")
def bernoulli(chance: Value, *, node: Context, dtype: DType | None = None, seed: float | None = None) -> Value:
    wide = widened(chance)
    return (draw(node, "uniform", wide, wide.dtype, seed) < wide).cast(dtype or chance.dtype)


@importer("Multinomial")
def multinomial(
    logits: Value, *, node: Context, dtype: DType = I32, sample_size: int = 1, seed: float | None = None
) -> Value:
    node.require(logits.rank == 2, f"the logits must be a matrix, not {logits.type}")
    graph, (batch, classes) = node.graph, logits.shape
    totals = graph.add(ops.Cumulative("sum", 1), graph.add(ops.Softmax(1), logits.cast(F32))).unsqueeze(1)
    draws = draw(node, "uniform", build.full(graph, (batch, sample_size, 1), 0, F32), F32, seed)
    # Rounding leaves the last cumulative probability only near 1, so the draws are scaled by it.
    passed = totals <= draws * totals.narrow(2, classes - 1, 1)
    return build.reduce("sum", passed.cast(dtype), [2], keep_axes=False)


def _stretched(x: Value, scale: float, shift: float) -> Value:
    return x if (scale, shift) == (1, 0) else x * scale + shift
