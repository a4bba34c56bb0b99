"""ONNX Runtime's operators for language models that generate a token at a time."""

from __future__ import annotations

import math

from lissom import ops
from lissom.formats.onnx.attributes import USize
from lissom.formats.onnx.read.importers.microsoft_fused import MICROSOFT
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise, structure
from lissom.ir.dtypes import I64
from lissom.lowerings.attention import merge_heads, rotate, share_heads, similarities, split_heads, write_cache


@importer("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_positions: Value,
    total_length: Value,
    cos: Value | None,
    sin: Value | None,
    *,
    node: Context,
    num_heads: USize,
    kv_num_heads: USize,
    do_rotary: bool = False,
    local_window_size: int = -1,
    rotary_interleaved: bool = False,
    scale: float = 0.0,
    softcap: float = 0.0,
) -> tuple[Value, ...]:
    """Causal attention over a cache, in which each row of the batch has its own length."""
    if key or value or not (past_key and past_value and do_rotary and cos and sin):
        node.refuse("any form but packed inputs with a cache and a rotary embedding")
    heads = split_heads(query, num_heads + 2 * kv_num_heads)
    batch, _, count, _ = heads.shape
    (total,) = structure.measure(total_length)
    last = pointwise("relu", last_positions.cast(I64).reshape((batch, 1, 1)))
    positions = pointwise("relu", last + (1 - count)) + build.arange(node.graph, count)

    both, value = build.split(heads, 1, [num_heads + kv_num_heads, kv_num_heads])
    both = rotate(
        both, build.gather(cos, positions, 0), build.gather(sin, positions, 0), interleaved=rotary_interleaved
    )
    query, key = build.split(both, 1, [num_heads, kv_num_heads])
    keys, values = write_cache(past_key, key, positions, total), write_cache(past_value, value, positions, total)

    scores = similarities(query, keys.narrow(2, 0, total), scale or None)
    if softcap > 0:
        scores = pointwise("tanh", scores / softcap) * softcap
    ahead = build.iota(scores, 3) - pointwise("min", positions, last).unsqueeze(3)
    visible = (ahead <= 0) & (ahead > -local_window_size) if local_window_size > 0 else ahead <= 0
    weights = node.graph.add(ops.Softmax(3), build.where(visible, scores, -math.inf))
    return merge_heads(weights @ share_heads(values.narrow(2, 0, total), num_heads)), keys, values
