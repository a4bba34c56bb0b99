"""ONNX Runtime's operators for language models that generate a token at a time."""

from __future__ import annotations

import math

from lissom import ops
from lissom.formats.onnx.attributes import USize
from lissom.formats.onnx.read.importers.attention import rotary_embedding
from lissom.formats.onnx.read.importers.microsoft_fused import MICROSOFT
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value, build, pointwise, structure
from lissom.ir.dims import Dim
from lissom.ir.dtypes import I64
from lissom.ir.guards import OpError
from lissom.ir.types import replace_at
from lissom.lowerings.attention import (
    cache_indices,
    merge_heads,
    rotate,
    share_heads,
    similarities,
    split_heads,
    write_cache,
)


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
    position_ids: Value | None,
    bias: Value | None,
    sinks: Value | None,
    key_scale: Value | None,
    value_scale: Value | None,
    query_norm: Value | None,
    key_norm: Value | None,
    query_counts: Value | None,
    *,
    node: Context,
    num_heads: USize,
    kv_num_heads: USize,
    causal: bool = True,
    do_rotary: bool = False,
    k_norm_epsilon: float = 0.0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float = 0.0,
    qk_norm_epsilon: float = 0.0,
    qk_output: int = 0,
    rotary_interleaved: bool = False,
    scale: float = 0.0,
    sliding_window_cache: bool = False,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> tuple[Value, ...]:
    """Attention over a cache in which each row of the batch has its own length."""
    if key_scale or value_scale or {k_quant_type, v_quant_type} != {"NONE"}:
        node.refuse("a quantised cache")
    if query_norm or key_norm:
        node.refuse("normalising queries and keys inside the operator")
    if qk_output:
        node.refuse("the output of scores")
    slides = sliding_window_cache and not node.scope.library.caches_grow
    if slides and bias:
        node.refuse("an attention_bias with a sliding cache")
    graph, window = node.graph, local_window_size
    node.require(num_heads >= kv_num_heads > 0, f"{num_heads} heads cannot share {kv_num_heads}")
    node.require(num_heads % kv_num_heads == 0, "num_heads must be a multiple of kv_num_heads")
    node.require(window < 0 or (window > 0 and causal), "a window cannot be empty, and needs causal attention")
    node.require(window > 0 or not sliding_window_cache, "sliding_window_cache needs a window")
    node.require((key is None) == (value is None), "key and value go together")
    node.require((past_key is None) == (past_value is None), "past_key and past_value go together")

    *rotated, value = _heads(query, key, value, num_heads, kv_num_heads)
    batch, _, count, size = rotated[0].shape
    (total,) = structure.measure(total_length.reshape([1]))
    graph.checks.at_least(total, count, "a total length of {} is less than the {} new tokens")

    # These are [batch, 1, tokens]. A first prompt starts at 0 even where it is padded beyond `last`.
    last = pointwise("relu", last_positions.cast(I64).reshape((batch, 1, 1)))
    start = pointwise("relu", last + (1 - (query_counts.cast(I64).reshape(last.shape) if query_counts else count)))
    positions = start + build.arange(graph, count)
    # Padding attends as its row's last token does. If it saw nothing, its NaN would reach the next layer's cache.
    places = pointwise("min", positions, last)

    if do_rotary:
        if not (cos and sin and cos.rank == sin.rank == 2):
            raise OpError("do_rotary needs a matrix of cosines and one of sines")
        ids = _given_ids(position_ids, positions, total) if position_ids else places if query_counts else positions
        angles = build.gather(cos, ids, 0), build.gather(sin, ids, 0)
        rotated = [rotate(x, *angles, cos.shape[1], interleaved=rotary_interleaved) for x in rotated]
    query, key = rotated if key else build.split(rotated[0], 1, [num_heads, kv_num_heads])

    empty = build.full(graph, (batch, kv_num_heads, 0, size), 0, key.dtype)
    caches = (past_key or empty, key), (past_value or empty, value)
    for past, _ in caches:
        node.require(past.rank == 4, f"a past must be [batch, heads, length, size], not {past.type}")
    if slides:
        capacity = graph.checks.equal(caches[0][0].shape[2], caches[1][0].shape[2], "{} keys do not fit {} values")
        graph.checks.at_least(capacity, window, "a sliding cache of {} positions is shorter than its window of {}")
        gone, gone_after = (_evicted(length, capacity, window) for length in (start, last + 1))
        # New tokens may push out keys that they attend to, so a longer buffer holds both for the moment.
        keys, values = (write_cache(*cache, positions - gone, capacity + count) for cache in caches)
        presents = [_rows_from(x, gone_after - gone, capacity) for x in (keys, values)]
        places = places - gone
    else:
        for past, _ in caches if not query_counts else ():
            graph.checks.at_least(past.shape[2] + count, total, "the past and new tokens make {} positions, not {}")
        presents = [write_cache(*cache, positions, total) for cache in caches]
        keys, values = (x.narrow(2, 0, total) for x in presents)

    scores = similarities(query, keys, scale or None)
    if softcap > 0:
        scores = pointwise("tanh", scores / softcap) * softcap
    if bias:
        node.require(bias.rank == 4, f"the bias must be [batch, heads, queries, keys], not {bias.type}")
        scores = scores + bias.narrow(3, 0, total)
    ahead = build.iota(scores, 3) - (places if causal else last).unsqueeze(3)
    visible = (ahead <= 0) & (ahead > -window) if window > 0 else ahead <= 0
    if smooth_softmax == 1 and not sinks:
        sinks = build.full(graph, [num_heads], 0, scores.dtype)
    weights = _softmax(build.where(visible, scores, -math.inf), sinks)
    return merge_heads(weights @ share_heads(values, num_heads)), *presents


def _heads(query: Value, key: Value | None, value: Value | None, heads: int, shared: int) -> list[Value]:
    """The queries, keys and values in heads. Packed queries and keys stay together, so that one step rotates both."""
    if not (key and value):
        return build.split(split_heads(query, heads + 2 * shared), 1, [heads + shared, shared])
    query, *others = split_heads(query, heads), split_heads(key, shared), split_heads(value, shared)
    shape = replace_at(query.shape, 1, shared)
    for x in others:
        for given, wanted in zip(x.shape, shape, strict=True):
            x.graph.checks.equal(given, wanted, "the keys or values have an axis of {} where the queries have {}")
    return [query, *(x.reshape(shape) for x in others)]


def _given_ids(ids: Value, positions: Value, total: Dim) -> Value:
    """The positions for the rotary embedding. In a first prompt, ONNX Runtime counts on from the very first id."""
    count = positions.shape[2]
    ids.graph.checks.require(ids.rank == 2, f"position_ids must be [batch, length], not {ids.type}")
    ids = ids.narrow(1, 0, count).cast(I64).reshape(positions.shape)
    first = ids.narrow(0, 0, 1).narrow(2, 0, 1)
    return build.where(ids.graph.sizes([total - count]) > 0, ids, first + build.iota(ids, 2))


def _evicted(length: Value, capacity: Dim, window: int) -> Value:
    """How many positions of a sequence have left a sliding cache. A full cache drops all that the window has passed."""
    stride = capacity - window + 1
    return pointwise("floor_div", pointwise("relu", length - window), stride) * stride


def _rows_from(cache: Value, start: Value, count: Dim) -> Value:
    """`count` positions of a cache, from each sequence's own start. Past the end, the last one repeats."""
    positions = pointwise("min", start + build.arange(cache.graph, count), cache.shape[2] - 1)
    return cache.graph.add(ops.Gather(0), cache, *cache_indices(cache, positions))


def _softmax(scores: Value, sinks: Value | None) -> Value:
    """The softmax over keys. A head's sink is one more score, whose weight goes to no key."""
    keys = scores.shape[3]
    if sinks:
        scores = build.concat([scores, sinks.reshape((scores.shape[1], 1, 1)).expand((*scores.shape[:3], 1))], 3)
    return scores.graph.add(ops.Softmax(3), scores).narrow(3, 0, keys)


@importer("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding_at(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    node: Context,
    interleaved: bool = False,
    is_packed_batching: bool = False,
    num_heads: USize = 0,
    rotary_embedding_dim: USize = 0,
    scale: float = 1.0,
) -> Value:
    """The rotary embedding. A single position is that of the first token. ONNX Runtime ignores `scale`."""
    if is_packed_batching:
        node.refuse("a packed batch")
    node.require(x.rank in (3, 4) and cos.rank == 2, f"cannot rotate {x.type} by a table {cos.type}")
    if x.rank == 3 and not num_heads:
        node.require(not rotary_embedding_dim, "rotary_embedding_dim needs num_heads")
    if positions.rank < 2:
        positions = positions.reshape((1, 1)) + build.arange(node.graph, x.shape[-2], positions.dtype)
    heads = x if x.rank == 4 else split_heads(x, num_heads or x.shape[2] // (2 * cos.shape[1]))
    y = rotary_embedding(
        heads, cos, sin, positions, node=node, interleaved=interleaved, rotary_embedding_dim=rotary_embedding_dim
    )
    return y if x.rank == 4 else merge_heads(y)
