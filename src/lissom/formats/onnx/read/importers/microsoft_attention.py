"""ONNX Runtime's attention operators."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lissom import ops
from lissom.formats.onnx.read.importers.microsoft_fused import MICROSOFT
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build
from lissom.ir import dims
from lissom.ir.dims import Dim
from lissom.ir.dtypes import F16, F32
from lissom.lowerings.attention import lead, merge_heads, similarities, split_heads


@importer("Attention", domain=MICROSOFT)
def attention(
    x: Value,
    weights: Value,
    bias: Value | None,
    mask: Value | None,
    past: Value | None,
    attention_bias: Value | None,
    past_length: Value | None,
    *,
    node: Context,
    num_heads: int,
    do_rotary: bool = False,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: bool = False,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> tuple[Value, ...]:
    if do_rotary or past_present_share_buffer or past_length:
        node.refuse("a rotary embedding or a shared cache")
    node.require(weights.rank == 2 and len(qkv_hidden_sizes) in (0, 3), "the weights must hold those of Q, K and V")
    sizes: Sequence[Dim] = qkv_hidden_sizes or [weights.shape[1] // 3] * 3
    query, key, value = (x @ part for part in build.split(weights, 1, sizes))
    past_key, past_value = build.unstack(past, 0, 2) if past else (None, None)
    y, key, value, _ = multi_head_attention(
        *(query, key, value, bias, mask, attention_bias, past_key, past_value, None, None),
        node=node,
        num_heads=num_heads,
        mask_filter_value=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
    )
    return (y, build.stack([key, value], 0)) if node.wants(1) else (y,)


@importer("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    bias: Value | None,
    mask: Value | None,
    attention_bias: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    past_length: Value | None,
    cache_indirection: Value | None,
    *,
    node: Context,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: bool = False,
) -> tuple[Value, ...]:
    if key is None or value is None or past_length or cache_indirection:
        node.refuse("a packed input or a shared cache")
    node.require((past_key is None) == (past_value is None), "past_key and past_value go together")
    if bias and key.rank == 3:
        biases = build.split(bias, 0, [x.shape[-1] for x in (query, key, value)])
        query, key, value = (x + part for x, part in zip((query, key, value), biases, strict=True))
    elif bias:
        # Keys and values that are already split into heads come from a cache, and include their bias.
        query = query + bias.narrow(0, 0, query.shape[-1])
    query, key, value = (x if x.rank == 4 else split_heads(x, num_heads) for x in (query, key, value))
    new_keys = key.shape[2]
    if past_key and past_value:
        key, value = build.concat([past_key, key], 2), build.concat([past_value, value], 2)
    scores = similarities(query, key, scale or None)
    if attention_bias:
        scores = scores + attention_bias
    if mask:
        scores = scores + build.where(
            _visible(node, mask, scores), node.graph.constant(0, scores.dtype), mask_filter_value
        )
    if unidirectional:
        lowest = float(np.finfo(F16 if scores.dtype == F16 else F32).min)
        is_seen = lead(scores, past_key.shape[2] if past_key else 0) <= 0
        if new_keys != query.shape[2]:
            # ONNX Runtime, which defines this operator, hides nothing from the last query.
            is_seen = is_seen | (build.iota(scores, 2) >= query.shape[2] - 1)
        scores = build.where(is_seen, scores, lowest)
    return merge_heads(node.graph.add(ops.Softmax(3), scores) @ value), key, value, scores


def _visible(node: Context, mask: Value, scores: Value) -> Value:
    """The keys that are attended to. A mask has a flag per key, or per query and key, or sequence ends and starts."""
    if mask.rank in (2, 3):
        return (mask.unsqueeze(1, 2) if mask.rank == 2 else mask.unsqueeze(1)) > 0
    if mask.rank != 1:
        node.refuse(f"a mask of rank {mask.rank}")
    batch, keys = scores.shape[0], build.iota(scores, 3).cast(mask.dtype)
    (count,), is_before_end = mask.shape, keys < mask.narrow(0, 0, batch).reshape((batch, 1, 1, 1))
    # A mask of 3 * batch + 2 numbers has the ends, and then offsets that only matter to packed sequences.
    has_starts = dims.minimum(dims.maximum(dims.minimum(count - batch, 2 * batch + 1 - count), 0), 1)
    if has_starts == 0 or node.graph.checks.can_assume(batch, count):
        return is_before_end
    return is_before_end & (keys >= mask.narrow(0, count - batch, batch).reshape((batch, 1, 1, 1)) * has_starts)
