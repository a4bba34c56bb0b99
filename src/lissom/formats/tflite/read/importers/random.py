"""Random numbers. A seed makes them repeatable, but does not give LiteRT's sequence."""

from __future__ import annotations

from typing import Literal

from lissom import ops
from lissom.formats.tflite.read import operands
from lissom.formats.tflite.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.ir.dims import Shape
from lissom.ir.dtypes import F32


@importer("RANDOM_UNIFORM")
def random_uniform(shape: Value, *, node: Context, seed: int = 0, seed2: int = 0) -> Value:
    return _draw(node, "uniform", operands.sizes(shape), seed, seed2)


@importer("RANDOM_STANDARD_NORMAL")
def random_normal(shape: Value, *, node: Context, seed: int = 0, seed2: int = 0) -> Value:
    return _draw(node, "normal", operands.sizes(shape), seed, seed2)


@importer("MULTINOMIAL")
def multinomial(logits: Value, samples: Value, *, node: Context, seed: int = 0, seed2: int = 0) -> Value:
    """Sample classes by the Gumbel-max trick: the argmax of the logits plus Gumbel noise."""
    node.require(logits.rank == 2, f"logits must be a matrix, not {logits.type}")
    uniform = _draw(node, "uniform", (logits.shape[0], operands.size(samples), logits.shape[1]), seed, seed2)
    noisy = logits.unsqueeze(1) - pointwise("log", -pointwise("log", uniform))
    return node.graph.add(ops.ArgReduce("max", 2), noisy).squeeze(2).cast(node.output().dtype)


def _draw(node: Context, distribution: Literal["uniform", "normal"], shape: Shape, *seeds: int) -> Value:
    seed = hash(seeds) % (1 << 32) if any(seeds) else None
    return node.graph.add(
        ops.Random(distribution, F32, seed, node.operator.label), build.full(node.graph, shape, 0, F32)
    )
