"""Streams of each family of decoders, against ONNX Runtime reading every row from its start."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import lissom
from decoding import decoders
from decoding.decoders import CONTEXT, FAMILIES, TRANSCRIBERS, VOCABULARY, expected, sounds
from lissom.codegen.target import host
from lissom.decoding import cache, network
from lissom.decoding.stream import next_step
from lissom.kernels.products import packing
from lissom.runtime.memory import address

PROMPT = [5, 9, 1, 30, 7, 7, 12]
UNEVEN = [PROMPT, [3, 4], [8, 20, 6, 11]]


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    known = {}

    def load(family):
        if family not in known:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(network, "CHUNK", 3)
                known[family] = lissom.load_decoder(decoders.save(family, tmp_path_factory.mktemp("model")), threads=1)
        return known[family]

    return load


@pytest.fixture(params=FAMILIES)
def family(request):
    return request.param


@pytest.fixture
def start(loaded, family):
    return lambda batch=1: loaded(family).stream(batch, {"sound": sounds(batch)} if family in TRANSCRIBERS else None)


def assert_close(actual, wanted):
    assert (actual.dtype, actual.shape) == (np.float32, wanted.shape)
    np.testing.assert_allclose(actual, wanted, atol=1e-4)


def test_greedy_tokens_are_the_peers(start, family):
    stream, row = start(), list(PROMPT)
    assert_close(stream.feed(np.int32([PROMPT])), expected(family, [PROMPT]))
    addresses = [address(buffer) for buffer in stream._cache.buffers.values()]
    for tokens in stream.generate(max_tokens=8):
        row.append(int(expected(family, [row]).argmax()))
        assert (tokens.dtype, tokens.tolist(), stream.length) == (np.int64, row[-1:], len(row))
    assert stream.tokens == [row] and len(row) == len(PROMPT) + 8
    assert [address(buffer) for buffer in stream._cache.buffers.values()] == addresses


def test_a_token_reads_the_cache_where_it_lies(start):
    (stream := start()).feed([PROMPT])
    model, feeds = next_step(stream)
    kernels = {step.kernel for step in model.profile(feeds)}
    assert "join chunks" in kernels and "live ranges" not in kernels


@pytest.mark.skipif(not host().arch.half_dot, reason="this processor keeps float32")
def test_half_precision(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "WORTH_IT", np.inf)
    monkeypatch.setattr(packing, "FEWEST_HALF_WEIGHTS", 0)
    stream = lissom.load_decoder(decoders.save("builder", tmp_path), threads=1, precision="half").stream()
    for start, stop in (0, 6), (6, 7):
        actual, wanted = stream.feed(np.int32([PROMPT[start:stop]])), expected("builder", [PROMPT[:stop]])
        assert 1e-5 < np.abs(actual - wanted).max() / np.abs(wanted).max() < 1e-3


@pytest.mark.parametrize("reserved", [cache.RESERVED_BYTES, 1], ids=["roomy", "doubling"])
def test_any_order_of_calls_on_uneven_rows(start, family, reserved, monkeypatch):
    monkeypatch.setattr(cache, "RESERVED_BYTES", reserved)
    random, stream, sound = np.random.default_rng(reserved), start(3), sounds(3)
    stream.feed(UNEVEN)
    history = {stream.length: UNEVEN}
    for action in random.choice(["feed", "feed", "step", "generate", "rewind", "fork"], 40):
        rows = history[stream.length]
        if action == "rewind" or max(map(len, rows)) > CONTEXT - 4:
            stream.rewind(length := random.choice(list(history)))
            history = {n: x for n, x in history.items() if n <= length}
        elif action == "fork":
            stream, sound = stream.fork(picked := random.integers(3, size=3)), sound[picked]
            history = {n: [x[i] for i in picked] for n, x in history.items()}
        elif action == "generate":
            going = [True] * 3
            for tokens in stream.generate(4, stop=range(0, VOCABULARY, 3)):
                assert (tokens == expected(family, rows, sound).argmax(axis=1))[going].all()
                rows = [row + [token] * goes for row, token, goes in zip(rows, tokens.tolist(), going, strict=True)]
                history[stream.length], going = rows, [token % 3 != 0 for token in tokens.tolist()]
                assert tokens.tolist() == [row[-1] for row in rows]
        else:
            counts = (
                [1, 1, 1]
                if action == "step"
                else random.permutation([random.integers(1, 5), *random.integers(3, size=2)])
            )
            new = [random.integers(VOCABULARY, size=n).tolist() for n in counts]
            rows = [old + more for old, more in zip(rows, new, strict=True)]
            assert_close(stream.feed(new), expected(family, rows, sound))
            history[stream.length] = rows
        assert stream.tokens == history[stream.length]


@pytest.mark.parametrize("family", ["builder", "optimum"])
def test_uneven_rows_step_in_one_call(start, monkeypatch):
    (stream := start(3)).feed(UNEVEN)
    calls, extend = [], network.Network.extend
    monkeypatch.setattr(network.Network, "extend", lambda *arguments: calls.append(0) or extend(*arguments))
    assert len(list(stream.generate(4))) == len(calls) == 4


def test_each_row_may_fill_the_context(start, family):
    stream, rows = start(3), [[4] * (CONTEXT - 2), [5], [6, 7]]
    stream.feed(rows)
    for new in [[[1], [2], [3]]] * 2 + [[[], [8], [9]]] * 3 + [[[], [3] * (CONTEXT - 6), []]]:
        rows = [old + more for old, more in zip(rows, new, strict=True)]
        assert_close(stream.feed(new), expected(family, rows))


def test_rewinds_and_forks_give_the_same_bits(start, family):
    stream = start()
    stream.feed(PROMPT)[:] = np.nan
    fork, later = stream.fork(), stream.feed([[3, 4]])
    assert next(fork.generate()) == expected(family, [PROMPT]).argmax()
    assert (stream.length, fork.length) == (len(PROMPT) + 2, len(PROMPT) + 1)
    fork.rewind(len(PROMPT))
    assert np.array_equal(fork.feed([[3, 4]]), later)
    for length in 4, 1:
        stream.rewind(length)
        assert next(stream.generate()) == expected(family, [PROMPT[:length]]).argmax()
    stream.rewind(0)
    assert_close(stream.feed([[8]]), expected(family, [[8]]))


@pytest.mark.parametrize("calls", [0, 1, 3])
def test_a_call_that_is_interrupted_changes_nothing(start, calls, monkeypatch):
    (stream := start(3)).feed(UNEVEN)
    untouched, run, turns = stream.fork(), network.Network.extend, iter(range(calls))

    def interrupted(*arguments):
        results = run(*arguments)
        if next(turns, None) is None:
            raise KeyboardInterrupt
        return results

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(network.Network, "extend", interrupted)
        stream.feed([[1] * 7, [2] * 4, [3] * 5])
    with pytest.raises(TimeoutError):
        stream.feed([[1], [2], [3]], timeout=0)
    assert (stream.length, stream.tokens) == (len(PROMPT), UNEVEN)
    assert np.array_equal(list(stream.generate(2)), list(untouched.generate(2)))
    assert np.array_equal(stream.feed([[1], [2], [3]]), untouched.feed([[1], [2], [3]]))


def test_the_context_is_a_limit(start):
    (stream := start()).feed(PROMPT)
    for too_much in (lambda: stream.feed([1] * CONTEXT), lambda: stream.generate(CONTEXT)):
        with pytest.raises(lissom.InputError, match=f"context is {CONTEXT}"):
            too_much()
        assert stream.length == len(PROMPT)
    assert len(list(stream.generate())) == CONTEXT - len(PROMPT)
    with pytest.raises(lissom.InputError, match="context"):
        next(stream.generate(1, stop=[2]))


def test_a_model_without_a_folder_finds_its_context_by_failing():
    decoder = lissom.load_decoder(decoders.optimum().SerializeToString(), threads=1)
    (stream := decoder.stream()).feed(PROMPT)
    with pytest.raises(lissom.InputError, match="context may be shorter"):
        stream.feed([1] * CONTEXT)
    assert (decoder.context, decoder.stop_tokens) == (None, ())
    assert_close(stream.feed([3]), expected("optimum", [[*PROMPT, 3]]))


@pytest.mark.parametrize("family", ["builder", "merged"])
def test_streams_in_threads_give_the_bits_of_each_alone(start):
    def speak(seed):
        (stream := start()).feed(PROMPT[: 2 + seed % 5])
        tokens = np.concatenate(list(stream.generate(12, temperature=1.5, top_p=0.95, top_k=30, seed=seed)))
        return tokens.tobytes() + stream.feed([1]).tobytes()

    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(speak, range(12)))
    assert together == [speak(seed) for seed in range(12)] and len(set(together)) == 12


@pytest.mark.parametrize("family", TRANSCRIBERS)
def test_fixed_inputs_are_copied_and_one_row_serves_a_batch(loaded, family):
    decoder, sound = loaded(family), sounds(1)
    assert [x.name for x in decoder.inputs] == ["sound"]
    stream = decoder.stream(2, {"sound": sound})
    sound[:] = 0
    assert_close(stream.feed([[1, 2], [3, 4]]), expected(family, [[1, 2], [3, 4]], sounds(1)[[0, 0]]))
    assert stream.fork()._fixed["past_key_values.0.encoder.key"] is stream._fixed["past_key_values.0.encoder.key"]
    for inputs, complaint in (None, "'sound' is missing"), ({"sound": sounds(3)}, "has 3 rows"):
        with pytest.raises(lissom.InputError, match=complaint):
            decoder.stream(2, inputs)


BAD_CALLS = [
    *(lambda s, x=x: s.feed(x) for x in ([[VOCABULARY]], [[-1]], [[1.0]], [[True]], [[]], [], [[1], [2]], [[[1]]])),
    *(lambda s, x=x: s.feed(x) for x in ("text", None, 3, [[1, [2]]], [[1 << 70]], np.zeros((1, 1, 1), int))),
    *(lambda s, x=x: s.rewind(x) for x in (-1, len(PROMPT) + 1, 1.0, None)),
    *(lambda s, x=x: s.fork(x) for x in ([], [1], [-1], "0")),
    *(lambda s, x=x: s.generate(temperature=x) for x in (-1, np.nan, np.inf, "hot")),
    *(lambda s, x=x: s.generate(top_p=x) for x in (0, 1.5, np.nan)),
    *(lambda s, x=x: s.generate(**{x: -1}) for x in ("max_tokens", "top_k", "seed", "stop")),
    lambda s: s.generate(stop=["</s>"]),
    lambda s: s.feed([1], timeout=-1),
]


def test_bad_arguments_are_refused_at_once(loaded):
    decoder = loaded("builder")
    assert (decoder.context, decoder.stop_tokens, decoder.vocabulary) == (CONTEXT, (2,), VOCABULARY)
    (stream := decoder.stream()).feed(PROMPT)
    for call in BAD_CALLS:
        with pytest.raises(lissom.InputError):
            call(stream)
    assert stream.tokens == [PROMPT]
    for call in (
        lambda: decoder.stream(0),
        lambda: decoder.stream(inputs={"sound": 1}),
        lambda: decoder.stream().generate(),
        lambda: decoder.stream(2).feed([[1], []]),
    ):
        with pytest.raises(lissom.InputError):
            call()


def test_a_rotary_embedding_that_hangs_on_the_length_gets_whole_prompts(monkeypatch):
    proto = decoders.builder()
    arms = (
        f"{arm}_branch = {arm} () => (float[] r) {{ r = {op}(sin) }}"
        for arm, op in [("then", "Neg"), ("else", "Identity")]
    )
    switch = "is_long = Greater(total, window)", f"sines = If<{', '.join(arms)}>(is_long)"
    *before, attention, add, product = proto.graph.node
    attention.input[-1] = "sines"
    nodes = [*before, *map(onnx.parser.parse_node, switch), attention, add, product]
    proto.graph.CopyFrom(
        onnx.helper.make_graph(nodes, "long", proto.graph.input, proto.graph.output, proto.graph.initializer)
    )
    monkeypatch.setitem(FAMILIES, "long", {"model.onnx": lambda: proto})
    monkeypatch.setattr(network, "CHUNK", 3)
    (stream := lissom.load_decoder(proto, threads=1).stream(2)).feed(UNEVEN[:2])
    assert_close(stream.feed([[1], [2]]), expected("long", stream.tokens))


def renamed(proto, names):
    for value in (*proto.graph.input, *proto.graph.output):
        value.name = names.get(value.name, value.name)
    for node in proto.graph.node:
        node.input[:], node.output[:] = ([names.get(x, x) for x in listed] for listed in (node.input, node.output))
    return proto


def test_a_configuration_may_rename_the_inputs(tmp_path):
    names = {
        f"{x}.0.{part}": f"{y}_{part}0"
        for x, y in [("past_key_values", "old"), ("present", "new")]
        for part in ("key", "value")
    }
    onnx.save(renamed(decoders.builder(), names | {"input_ids": "ids"}), tmp_path / "net.onnx")
    inputs = {"input_ids": "ids", "past_key_names": "old_key%d", "past_value_names": "old_value%d"}
    outputs = {"present_key_names": "new_key%d", "present_value_names": "new_value%d"}
    (tmp_path / "genai_config.json").write_text(
        json.dumps({"model": {"decoder": {"inputs": inputs, "outputs": outputs}}})
    )
    assert_close(lissom.load_decoder(tmp_path, threads=1).stream().feed(PROMPT), expected("builder", [PROMPT]))


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        ({"input_ids": "image"}, "no input 'input_ids', but 'image'"),
        ({"logits": "states"}, "no output 'logits'"),
        ({"present.0.key": "other"}, "no output extends its input 'past_key_values.0.key'"),
        ({"past_key_values.0.key": "a", "past_key_values.0.value": "b"}, "export it with its past"),
    ],
)
def test_says_why_a_model_is_no_decoder(names, complaint):
    with pytest.raises(lissom.UnsupportedError, match=f"not a decoder.*{complaint}"):
        lissom.load_decoder(renamed(decoders.optimum(), names))


def test_says_what_is_wrong_with_a_folder(tmp_path):
    with pytest.raises(lissom.ModelError, match=r"none of model\.onnx"):
        lissom.load_decoder(tmp_path)
    for text, complaint in ("{", "not JSON"), ('{"model": {"decoder": {"filename": "../x.onnx"}}}', "outside"):
        (tmp_path / "genai_config.json").write_text(text)
        with pytest.raises(lissom.ModelError, match=complaint):
            lissom.load_decoder(tmp_path)
