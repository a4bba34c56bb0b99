"""The pieces of scaled dot-product attention. With heads apart, a tensor is [batch, heads, length, size]."""

from __future__ import annotations

from lissom.graph import build
from lissom.graph.value import Value, pointwise
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F32


def split_heads(x: Value, heads: Dim) -> Value:
    x.graph.checks.require(x.rank == 3, f"expected [batch, length, features], not {x.type}")
    x.graph.checks.at_least(heads, 1, "{} heads are fewer than {}")
    return x.reshape((*x.shape[:2], heads, x.shape[2] // heads)).move_axis(2, 1)


def merge_heads(x: Value) -> Value:
    batch, heads, length, size = x.shape
    return x.move_axis(1, 2).reshape((batch, length, heads * size))


def share_heads(x: Value, heads: Dim) -> Value:
    """Keys or values for each of `heads` query heads, of which neighbours share one."""
    batch, own, *rest = x.shape
    if own == heads:
        return x
    return x.unsqueeze(2).expand((batch, own, heads // own, *rest)).reshape((batch, heads, *rest))


def similarities(query: Value, key: Value, scale: float | None) -> Value:
    """The scores [batch, heads, queries, keys]. The default scale is 1 / sqrt(size)."""
    graph, key = query.graph, share_heads(key, query.shape[1]).move_axis(3, 2)
    factor = 1 / pointwise("sqrt", graph.sizes([query.shape[3]], F32)) if scale is None else graph.constant(scale, F32)
    if query.dtype.itemsize < 4 and (scale or 0) >= 0:
        # Unscaled, the products could overflow.
        root = pointwise("sqrt", factor).cast(query.dtype)
        return (query * root) @ (key * root)
    return (query @ key) * factor.cast(query.dtype)


def lead(scores: Value, offset: Value | Dim) -> Value:
    """How far each key lies ahead of each query, when `offset` keys come before the first query."""
    return build.iota(scores, 3) - (build.iota(scores, 2) + offset)
