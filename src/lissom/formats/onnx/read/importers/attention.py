"""Attention and rotary position embedding."""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import Literal

from lissom import ops
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise
from lissom.ir import dims
from lissom.ir.dtypes import BOOL, DType
from lissom.lowerings.attention import lead, merge_heads, rotate, share_heads, similarities, split_heads


@importer("Attention", since=23)
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    key_counts: Value | None,
    *,
    node: Context,
    is_causal: bool = False,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: DType | None = None,
) -> tuple[Value, ...]:
    node.require(query.rank == key.rank == value.rank in (3, 4), "Q, K and V must all have rank 3, or all rank 4")
    node.require((past_key is None) == (past_value is None), "past_key and past_value go together")
    node.require(not (past_key and key_counts), "nonpad_kv_seqlen cannot be combined with a past")
    if merged := query.rank == 3:
        query = split_heads(query, q_num_heads)
        key, value = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    if past_key and past_value:
        key, value = build.concat([past_key, key], 2), build.concat([past_value, value], 2)
    raw = similarities(query, key, scale)
    capped = pointwise("tanh", raw / softcap) * softcap if softcap > 0 else raw

    counts = key_counts.reshape((-1, 1, 1, 1)) if key_counts else None
    ahead = lead(raw, past_key.shape[2] if past_key else counts - raw.shape[2] if counts else 0)
    conditions = [build.iota(raw, 3) < counts] if counts else []
    if is_causal or right_window_size >= 0:
        conditions.append(ahead <= (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        conditions.append(ahead >= -left_window_size)
    biases = [_as_bias(reduce(operator.and_, conditions), raw)] if conditions else []
    if mask:
        biases.append(_as_bias(mask, raw))
    bias = reduce(operator.add, biases) if biases else None

    biased = capped + bias if bias else capped
    weights = node.graph.add(ops.Softmax(3), biased.cast(softmax_precision or raw.dtype)).cast(raw.dtype)
    y = weights.cast(value.dtype) @ share_heads(value, query.shape[1])
    if bias and (mask or counts or left_window_size >= 0):
        # A query that sees no key gives zeros. Clearing them last leaves the products and the softmax together.
        blind = build.reduce("max", bias, [3]) <= -math.inf
        y, weights = build.where(blind, 0, y), build.where(blind, 0, weights)
    y = y.cast(query.dtype)
    return merge_heads(y) if merged else y, key, value, (raw, capped, biased, weights)[qk_matmul_output_mode]


def _as_bias(mask: Value, scores: Value) -> Value:
    """What a mask adds to the scores. Keys beyond its end are hidden."""
    zero = scores.graph.constant(0, scores.dtype)
    bias = (build.where(mask, zero, -math.inf) if mask.dtype == BOOL else mask.cast(scores.dtype)).with_rank(4)
    missing = scores.shape[3] - bias.shape[3]
    if scores.graph.checks.can_assume(0, missing):
        return bias
    return build.pad(bias, ((0, 0), (0, 0), (0, 0), (0, dims.maximum(missing, 0))), value=-math.inf)


@importer("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None,
    *,
    node: Context,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = x if x.rank == 4 else split_heads(x, num_heads)
    if positions:
        cos, sin = build.gather(cos, positions, 0), build.gather(sin, positions, 0)
    node.require(cos.rank == sin.rank == 3, f"the angles must be [batch, length, pairs], not {cos.type}")
    turned = rotary_embedding_dim or heads.shape[3]
    node.graph.checks.equal(turned % 2, 0, "an odd number of features cannot be rotated")
    y = rotate(heads, cos.unsqueeze(1), sin.unsqueeze(1), turned // 2, interleaved=interleaved)
    return y if x.rank == 4 else merge_heads(y)
