"""Attention, and the fused operators that ONNX Runtime writes, against ONNX Runtime."""

from functools import partial

import numpy as np
import pytest

from formats.onnx.models import noise
from lissom import UnsupportedError
from ops.single_node import Fixed, agrees, compiled, integers

microsoft = partial(agrees, domain="com.microsoft")
X = noise(2, 5, 8)
MASKS = {
    "none": None,
    "ends": np.int32([5, 3]),
    "ends and starts": np.int32([5, 4, 1, 0]),
    "ends and offsets": np.int32([5, 3, 0, 5, 10, 0, 5, 10]),
    "keys": np.int32([[1, 1, 0, 1, 1], [1, 0, 0, 0, 0]]),
    "queries and keys": integers(0, 2, 2, 5, 5, dtype=np.int32) | np.eye(5, dtype=np.int32),
}


def test_grouped_causal_attention_with_a_cache():
    cache = noise(2, 2, 3, 4)
    operands = noise(2, 5, 16), X, -X, None, cache, cache * 2
    agrees("Attention", *operands, outputs=3, opset=23, q_num_heads=4, kv_num_heads=2, is_causal=1, by=compiled)


def test_a_query_that_sees_no_key_gives_zeros():
    heads, mask = noise(1, 2, 3, 4), np.array([[1, 0, 1], [0, 0, 0], [1, 1, 1]], bool)
    (y,) = compiled("Attention", heads, heads, heads, mask, opset=23)
    assert (y[:, :, 1] == 0).all()
    assert np.isfinite(y).all()


@pytest.mark.parametrize("mask", MASKS)
def test_packed_attention(mask):
    weights = Fixed(noise(8, 28) / 3), Fixed(noise(28))
    microsoft(
        "Attention",
        X,
        *weights,
        MASKS[mask],
        None,
        Fixed(noise(1, 2, 5, 5)),
        num_heads=2,
        qkv_hidden_sizes=[8, 8, 12],
        by=compiled,
    )


def test_packed_causal_attention_with_a_cache():
    operands = X, Fixed(noise(8, 24) / 3), Fixed(noise(24)), None, noise(2, 2, 2, 3, 4)
    microsoft("Attention", *operands, outputs=2, num_heads=2, unidirectional=1, by=compiled)


@pytest.mark.parametrize("mask", ["none", "ends", "keys"])
@pytest.mark.parametrize("causal", [0, 1])
def test_multi_head_attention(mask, causal):
    operands = X, X[::-1], X * 2, Fixed(noise(24)), MASKS[mask]
    microsoft("MultiHeadAttention", *operands, num_heads=2, scale=0.3, unidirectional=causal)


@pytest.mark.parametrize("past", [0, 2])
@pytest.mark.parametrize(("queries", "keys"), [(3, 5), (5, 3), (1, 4)])
def test_causal_attention_with_other_keys_than_queries(queries, keys, past):
    cache = [noise(2, 2, past, 4), -noise(2, 2, past, 4)] if past else []
    mask = integers(0, 2, 2, past + keys, dtype=np.int32)
    operands = noise(2, queries, 8), noise(2, keys, 8), -noise(2, keys, 8), None, mask, None, *cache
    microsoft("MultiHeadAttention", *operands, outputs=3, num_heads=2, unidirectional=1)


def test_multi_head_attention_to_cached_heads():
    microsoft("MultiHeadAttention", X, noise(2, 2, 7, 4), -noise(2, 2, 7, 4), Fixed(noise(24)), num_heads=2)


def test_a_rotary_embedding_inside_attention_is_refused():
    with pytest.raises(UnsupportedError, match="rotary"):
        compiled("Attention", X, noise(8, 24), noise(24), domain="com.microsoft", num_heads=2, do_rotary=1)


@pytest.mark.parametrize(("operator", "bias"), [("Gelu", 0), ("QuickGelu", 0), ("BiasGelu", 1), ("FastGelu", 1)])
def test_gelu_family(operator, bias):
    microsoft(operator, X, *[noise(8)] * bias)


def test_fused_products():
    microsoft("FusedMatMul", noise(4, 2, 3), noise(2, 5, 4), alpha=0.5, transA=1, transB=1, transBatchA=1)
    microsoft("FusedGemm", noise(3, 4), noise(5, 4), noise(5), transB=1, activation="LeakyRelu", activation_alpha=0.2)
    image = noise(1, 3, 5, 5), noise(2, 3, 3, 3), noise(2), noise(1, 2, 3, 3)
    microsoft("FusedConv", *image, activation="HardSigmoid", activation_params=[0.1, 0.4])


def test_norms():
    microsoft("SkipLayerNormalization", X, X[::-1], noise(8), -noise(8), noise(8) * 2, epsilon=1e-3)
    microsoft("SkipSimplifiedLayerNormalization", X, X[::-1], noise(8), epsilon=1e-3)
    agrees("SimplifiedLayerNormalization", X, noise(8), axis=-1, epsilon=1e-3)


def test_embedding():
    tokens, tables = integers(0, 9, 2, 5, dtype=np.int32), (noise(9, 8), noise(6, 8), noise(2, 8))
    microsoft(
        "EmbedLayerNormalization",
        tokens,
        tokens % 2,
        *map(Fixed, [*tables, noise(8), -noise(8)]),
        MASKS["keys"],
        outputs=3,
    )
