"""A decoder with a key-value cache against ONNX Runtime: make zoo."""

import pytest

import lissom
from benchmarks import zoo
from benchmarks.greedy import DECODERS, PROMPT, TOKENS, generate
from lissom.checking.agreement import TOLERANCE, worst_deviation
from lissom.checking.peers import PEERS
from lissom.model import programs


@pytest.fixture(scope="module", params=DECODERS.values())
def name(request):
    return request.param


@pytest.fixture(scope="module")
def peer(name):
    return PEERS["onnxruntime"].load(zoo.path(name), zoo.feeds(name), threads=1)


@pytest.mark.parametrize("prompts", [[PROMPT], [PROMPT, PROMPT[:4]]], ids=["one prompt", "padded batch"])
def test_gives_the_peers_tokens_and_compiles_nothing_after_the_second(name, peer, prompts):
    model, compiled = lissom.load(zoo.path(name), fallback=False), []
    ours, theirs = generate(model.run, prompts), generate(peer, prompts)
    for (tokens, _, actual), (expected_tokens, _, expected) in zip(ours, theirs, strict=True):
        assert tokens == expected_tokens
        assert worst_deviation(actual, expected) <= TOLERANCE
        compiled.append(set(programs(model)))
    assert compiled[2:] == [compiled[1]] * (TOKENS - 2)


def test_a_stream_gives_the_peers_tokens(name, peer):
    prompts = [PROMPT, PROMPT[:4]]
    stream = lissom.load_decoder(zoo.path(name), fallback=False).stream(batch=2)
    stream.feed(prompts)
    assert [x.tolist() for x in stream.generate(TOKENS)] == [tokens for tokens, _, _ in generate(peer, prompts)]
