"""Einstein summation, determinants and distances."""

from __future__ import annotations

from typing import Literal

from lissom import ops
from lissom.formats.onnx.read.importers.arithmetic import widened
from lissom.formats.onnx.read.importers.microsoft_fused import MICROSOFT
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.graph.structure import ints_of
from lissom.ir import dims, dtypes
from lissom.lowerings.einsum import einsum

# A determinant costs a dozen nodes for each column.
MOST_UNROLLED_ORDER = 64


@importer("Einsum")
def einstein_sum(*operands: Value, equation: str) -> Value:
    return einsum(equation, operands)


@importer("Det")
def determinant(x: Value, *, node: Context) -> Value:
    """Gaussian elimination with partial pivoting, a column at a time."""
    node.require(x.rank >= 2 and dtypes.is_float(x.dtype), f"{x.type} has no determinant")
    graph, count = node.graph, dims.product(x.shape[:-2])
    (order,) = ints_of(graph.sizes([graph.checks.equal(x.shape[-2], x.shape[-1], "a {} by {} matrix is not square")]))
    if order > MOST_UNROLLED_ORDER:
        return NotImplemented  # type: ignore[no-any-return]
    rest = widened(x.reshape((count, order, order)))
    result = build.full(graph, (count, 1, 1), 1, rest.dtype)
    for size in range(order, 0, -1):
        best = graph.add(ops.ArgReduce("max", 1), pointwise("abs", rest.narrow(2, 0, 1))).squeeze(2)
        rows = build.arange(graph, size)
        swapped = build.where(rows < 1, best, build.where(pointwise("equal", rows, best), 0, rows))
        top, below = build.split(graph.add(ops.Gather(0), rest, build.iota(swapped, 0), swapped), 1, [1, size - 1])
        pivot = top.narrow(2, 0, 1)
        result = result * build.where(best.unsqueeze(2) > 0, -pivot, pivot)
        factors = below.narrow(2, 0, 1) / build.where(pointwise("equal", pivot, 0), 1, pivot)
        rest = (below - factors * top).narrow(2, 1, size - 1)
    return result.reshape(x.shape[:-2]).cast(x.dtype)


@importer("CDist", domain=MICROSOFT)
def distances(
    a: Value, b: Value, *, node: Context, metric: Literal["euclidean", "sqeuclidean"] = "sqeuclidean"
) -> Value:
    """The distance of each row of `a` from each row of `b`."""
    node.require(b.rank == 2, f"expected a row for each point, not {b.type}")
    squares = node.graph.add(ops.SquaredDistances(), a, b.transpose((1, 0)))
    return pointwise("sqrt", squares) if metric == "euclidean" else squares
