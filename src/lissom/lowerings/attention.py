"""The pieces of scaled dot-product attention. With heads apart, a tensor is [batch, heads, length, size]."""

from __future__ import annotations

import numpy as np

from lissom import ops
from lissom.graph import build
from lissom.graph.value import Value, pointwise
from lissom.ir import dims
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


def rotate(x: Value, cos: Value, sin: Value, count: Dim, *, interleaved: bool) -> Value:
    """The rotary embedding of each head's first `count` pairs of features. The angles have an element for each."""
    *outer, size = x.shape
    for angles in cos, sin:
        x.graph.checks.equal(angles.shape[-1], count, "{} angles do not fit {} pairs of features")
    x.graph.checks.at_least(size, 2 * count, "a head of {} features cannot have {} of them rotated")
    side, shape = (-1, (count, 2)) if interleaved else (-2, (2, count))
    pairs = x.narrow(-1, 0, 2 * count).reshape((*outer, *shape))
    signs = np.array([-1, 1] if interleaved else [[-1], [1]])
    # The swap is a view, so this is one pointwise pass.
    y = pairs * cos.unsqueeze(side) + pairs.narrow(side, 1, 2, -1) * (sin.unsqueeze(side) * signs)
    y = y.reshape((*outer, 2 * count))
    return y if size == 2 * count else build.concat([y, x.narrow(-1, 2 * count, size - 2 * count)], -1)


def write_cache(past: Value, rows: Value, positions: Value, length: Dim) -> Value:
    """A cache of at least `length` positions, with new rows at `positions`, which are [batch, 1, rows]."""
    batch, heads, _, size = rows.shape
    missing = dims.maximum(length - past.shape[2], 0)
    data = build.concat([past, rows.graph.constant(0, rows.dtype).expand((batch, heads, missing, size))], 2)
    return rows.graph.add(ops.Scatter(), data, rows, *cache_indices(rows, positions))


def cache_indices(cache: Value, positions: Value) -> list[Value]:
    """Index operands for `Gather(0)` or `Scatter` that reach each sequence's own positions in all its heads."""
    return [*(build.iota(cache, axis).squeeze(3) for axis in (0, 1)), positions]
