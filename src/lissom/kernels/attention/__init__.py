"""Attention. Many queries share each key by lying in the lanes of a vector; for a few, the features lie there."""

from __future__ import annotations

from lissom.ir import dims
from lissom.kernels.attention import few_queries, many_queries
from lissom.kernels.attention.ragged import ragged_attention
from lissom.kernels.attention.ranges import visible_range
from lissom.kernels.core.context import KernelContext
from lissom.kernels.core.sink import Sink
from lissom.kernels.core.view import View
from lissom.kernels.pointwise import dense_rows
from lissom.ops.fused import Attention


def attention(
    ctx: KernelContext, op: Attention, sink: Sink, queries: View, keys: View, values: View, *operands: View
) -> None:
    """Where the number of queries is open, both kernels are launched, and one of them has no tasks."""
    count, most = sink.shape[-2], ctx.target.lanes // 2
    queries, keys = dense_rows(ctx, queries), keys.move_axis(-1, -2)
    # Without a cache, there are as many queries as keys, and few of both are not worth a second kernel.
    may_be_few = few_queries.fits(op, keys, values) and (isinstance(count, int) or count != keys.shape[-2])
    is_many = dims.minimum(dims.maximum(count - most, 0), 1) if may_be_few else 1
    if is_many != 1:
        few_queries.attend(ctx, op, 1 - is_many, sink, queries, keys, values, operands)
    if is_many != 0:
        many_queries.attend(ctx, op, is_many, sink, queries, keys, values, operands)


__all__ = ["attention", "ragged_attention", "visible_range"]
