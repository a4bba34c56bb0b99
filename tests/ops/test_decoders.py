"""GroupQueryAttention and ONNX Runtime's RotaryEmbedding, against ONNX Runtime."""

from functools import partial

import numpy as np
import pytest

import lissom
from formats.onnx.models import assert_same, model, noise, onnx_runtime, run
from lissom.formats.request import Request
from lissom.loading.loader import LoadOptions
from lissom.loading.source import open_source
from lissom.loading.streaming import LENGTH
from lissom.model import _load, programs
from ops.single_node import Fixed, agrees, compiled, single_node

HEADS, SHARED, SIZE = 4, 2, 32
OPTIONAL = ["ids", "bias", "sinks", "key_scale", "value_scale", "query_norm", "key_norm", "counts"]
SLIDING = {"local_window_size": 4, "sliding_window_cache": 1}


def attention(count, lengths, past, *, packed=True, pairs=SIZE // 2, dtype=np.float32, **options):
    """A model and its feeds: `count` new tokens bring the sequences to `lengths`, with room for `past` in the cache."""
    batch, parts = len(lengths), [HEADS * SIZE, (HEADS + SHARED) * SIZE]
    x, angles = noise(batch, count, (HEADS + 2 * SHARED) * SIZE).astype(dtype), noise(30, pairs)
    caches = [None] * 2 if past is None else list(noise(2, batch, SHARED, past, SIZE).astype(dtype))
    tables = [Fixed(f(angles).astype(dtype)) if pairs else None for f in (np.cos, np.sin)]
    operands = [
        *([x, None, None] if packed else map(np.copy, np.split(x, parts, 2))),
        *(*caches, np.int32(lengths) - 1, np.int32(options.pop("total", max(lengths))), *tables),
        *(options.pop(name, None) for name in OPTIONAL),
    ]
    options = {"num_heads": HEADS, "kv_num_heads": SHARED, "do_rotary": int(pairs > 0)} | options
    proto, feeds = single_node("GroupQueryAttention", *operands, outputs=3, domain="com.microsoft", **options)
    for declared in proto.graph.input:
        for axis in {"x0": [1], "x1": [1], "x2": [1], "x3": [2, 3], "x4": [2, 3]}.get(declared.name, []):
            declared.type.tensor_type.shape.dim[axis].Clear()
    return proto, feeds


def assert_agrees(results, proto, feeds, tolerance=1e-5):
    """Compare what is specified, which is neither a padding token's result nor a cache beyond its sequence."""
    expected, lengths = onnx_runtime(proto, **feeds), feeds["x5"] + 1
    assert [(x.dtype, x.shape) for x in results] == [(x.dtype, x.shape) for x in expected]
    counts, capacity = feeds.get("x16", lengths), expected[1].shape[2]
    stride = capacity - SLIDING["local_window_size"] + 1
    for row, (count, length) in enumerate(zip(counts, lengths, strict=True)):
        while length > capacity:
            length -= stride
        for ours, theirs, used in zip(results, expected, (count, length, length), strict=True):
            np.testing.assert_allclose(ours[row, ..., :used, :], theirs[row, ..., :used, :], tolerance, tolerance)
    assert np.isfinite(results[0]).all()


CASES = {
    "no past": attention(5, [5, 5], None),
    "no rotation": attention(3, [7], 4, pairs=0, scale=0.3),
    "separate": attention(1, [7, 3], 6, packed=False),
    "interleaved": attention(3, [7], 4, rotary_interleaved=1),
    "partial": attention(3, [7], 4, pairs=8),
    "partial, interleaved and separate": attention(3, [7], 4, pairs=8, rotary_interleaved=1, packed=False),
    "window": attention(3, [7], 4, local_window_size=3),
    "window and padding": attention(6, [6, 1], 0, local_window_size=2),
    "soft cap and bias": attention(3, [5], 2, softcap=1.5, bias=noise(1, HEADS, 3, 5)),
    "bias for all heads": attention(3, [3, 2], 0, bias=noise(2, 1, 3, 3)),
    "ids": attention(3, [5], 2, ids=np.int64([[4, 2, 7]])),
    "ids of a first prompt": attention(3, [3, 3], 0, ids=np.int64([[4, 2, 7], [1, 9, 3]])),
    "sinks": attention(3, [5], 2, sinks=Fixed(noise(HEADS))),
    "smooth softmax": attention(3, [5], 2, smooth_softmax=1),
    "not causal": attention(3, [3, 2], 0, causal=0),
    "padded chunks": attention(3, [5, 4, 2], 9, counts=np.int32([3, 1, 0])),
    "padded chunks that slide": attention(3, [9, 7, 12], 5, counts=np.int32([3, 1, 0]), **SLIDING),
}


@pytest.mark.parametrize("case", CASES)
def test_forms(case):
    proto, feeds = CASES[case]
    assert_agrees(run(proto, **feeds), proto, feeds)


def test_half_precision():
    proto, feeds = attention(3, [7], 4, dtype=np.float16)
    assert_agrees(list(lissom.load(proto, threads=1).run(feeds).values()), proto, feeds, 4 * np.finfo(np.float16).eps)


@pytest.mark.parametrize(
    ("options", "calls"),
    [
        ({}, [(1, [1], 0), (5, [5, 2, 4], 0), (1, [6, 3], 5), (4, [9], 5), (1, [4, 7], 12), (3, [3], 12)]),
        (
            SLIDING | {"packed": False},
            [(1, [1], 4), (3, [3, 3], 4), (9, [9], 4), (1, [6, 7, 8, 9, 10], 6), (4, [11], 6)],
        ),
    ],
    ids=["whole", "sliding"],
)
def test_one_native_program_serves_prompts_tokens_and_shared_buffers(options, calls):
    proto, _ = attention(*calls[0], **options)
    loaded = lissom.load(proto, threads=1)
    for call in calls:
        _, feeds = attention(*call, **options)
        assert_agrees(list(loaded.run(feeds).values()), proto, feeds)
    assert len(programs(loaded)) == 1
    assert all(step.native for step in loaded.profile(feeds))
    assert loaded.outputs[1].shape[3] == SIZE

    for last in (-(2**31), -1, 13, 2**31 - 1):
        try:
            assert all(np.isfinite(x).all() for x in loaded.run(feeds | {"x5": np.int32([last])}).values())
        except lissom.InputError as error:
            assert last > 0 and "out of range" in str(error)


def test_a_padded_prompt_with_a_sliding_cache():
    """ONNX Runtime refuses this, but takes it when it is told the counts."""
    proto, feeds = attention(9, [9, 2, 6], 5, **SLIDING)
    assert_agrees(run(proto, **feeds), *attention(9, [9, 2, 6], 5, counts=np.int32([9, 2, 6]), **SLIDING))


def test_a_sliding_cache_that_is_asked_to_grow_keeps_every_position():
    proto, _ = attention(1, [9], 4, **SLIDING)
    plain, feeds = attention(1, [9], 12, local_window_size=4)
    request = Request(updates={"y1": "x3", "y2": "x4"}, grows=True)
    options = LoadOptions(lissom.CpuLayout.NO_CONVERSION_ON_CPU, True, True, False)
    buffers = {name: feeds[name].copy() for name in ("x3", "x4")}
    loaded = _load(partial(open_source, proto, request), request, options, 1)
    (y,) = loaded.run(feeds | buffers | {LENGTH: np.empty((8, 0), bool)}).values()
    assert_agrees([y, *buffers.values()], plain, feeds)


@pytest.mark.parametrize(
    ("case", "error", "message"),
    [
        (attention(1, [5], 4, key_scale=noise(1)), lissom.UnsupportedError, "quantised cache"),
        (attention(1, [5], 4, query_norm=noise(SIZE)), lissom.UnsupportedError, "normalising"),
        (attention(1, [5], 4, qk_output=1), lissom.UnsupportedError, "scores"),
        (attention(1, [5], 4, kv_num_heads=3), lissom.ModelError, "multiple"),
        (attention(1, [5], 4, pairs=0, do_rotary=1), lissom.ModelError, "cosines"),
        (attention(1, [5], 4, pairs=SIZE), lissom.ModelError, "rotated"),
        (attention(1, [9], 4), lissom.InputError, "make 5 positions, not 9"),
        (attention(3, [2], 4), lissom.InputError, "less than the 3 new tokens"),
        (attention(1, [3], 2, **SLIDING), lissom.InputError, "shorter than its window"),
    ],
)
def test_refusals(case, error, message):
    with pytest.raises(error, match=message):
        run(case[0], **case[1])


@pytest.mark.parametrize("positions", [np.int64([4]), np.int64([[4, 2, 7], [1, 8, 0]])], ids=["offset", "each"])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 3, 32), {}),
        ((2, 5, 3, 8), {"interleaved": 1}),
        ((2, 3, 32), {"num_heads": 2, "rotary_embedding_dim": 8}),
    ],
)
def test_rotary_embedding(shape, options, positions):
    tables = Fixed(np.cos(noise(9, 4))), Fixed(np.sin(noise(9, 4)))
    agrees("RotaryEmbedding", noise(*shape), positions, *tables, domain="com.microsoft", **options)


def test_a_rotation_beyond_its_table_is_an_error():
    with pytest.raises(lissom.InputError, match="out of range"):
        compiled("RotaryEmbedding", noise(2, 3, 8), np.int64([7]), *[Fixed(noise(9, 4))] * 2, domain="com.microsoft")


def test_a_choice_of_tables_copies_neither():
    arms = [f"{arm}_branch = {arm} () => ({arm}_y) {{ {arm}_y = Identity({arm}_table) }}" for arm in ("then", "else")]
    body = f"table = If<{', '.join(arms)}>(is_long)  y = Gather(table, ids)"
    proto = model(body, "bool is_long, int64[n] ids", then_table=noise(9, 4), else_table=noise(3, 4))
    loaded = lissom.load(proto, threads=1)
    for is_long, ids in (True, [8, -9, 0]), (False, [2, -3]):
        feeds = {"is_long": np.array(is_long), "ids": np.int64(ids)}
        assert_same(list(loaded.run(feeds).values()), onnx_runtime(proto, **feeds))
    assert "copy" not in [step.kernel for step in programs(loaded)[0].steps]
    with pytest.raises(lissom.InputError, match="out of range"):
        loaded.run({"is_long": np.array(False), "ids": np.int64([3])})
