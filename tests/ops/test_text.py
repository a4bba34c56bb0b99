"""Text vectorisers and feature hashers, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper

import lissom
from formats.onnx.models import assert_same, model, onnx_runtime
from lissom.model import programs
from ops.single_node import agrees, compiled, interpreted, single_node

MICROSOFT = {"domain": "com.microsoft"}
TEXTS = np.array(["The fox's  old-ish den, No. 9", "", "abab ab\nZürich a # #\n", "a"], object)


def tokenizes(x, mark=0, mincharnum=1, **cuts):
    agrees("Tokenizer", x, mark=mark, mincharnum=mincharnum, pad_value="#", **cuts, **MICROSOFT)


@pytest.mark.parametrize("mincharnum", [1, 3])
@pytest.mark.parametrize(
    "pattern",
    [r"\w+", "[a-z9]+", r"\b\w\w+\b", "[a-z]*b", "a|ab|aba", r"\w+?", r"\b(\w+)(-\w+)?", "(?i)t|the", r"\S+$", "a*"],
)
def test_tokens_are_the_longest_matches(pattern, mincharnum):
    tokenizes(TEXTS, tokenexp=pattern, mincharnum=mincharnum)


@pytest.mark.parametrize("mincharnum", [1, 2])
@pytest.mark.parametrize("separators", [[" "], [" ", "[.,']"], ["a|ab", r"\s+"], ["^a", "-"]])
def test_separators_cut_in_turn(separators, mincharnum):
    tokenizes(TEXTS, separators=separators, mincharnum=mincharnum)


@pytest.mark.parametrize("cuts", [{"tokenexp": "."}, {"separators": [""]}, {"tokenexp": "o"}, {"tokenexp": "q"}])
def test_characters_and_marks(cuts):
    tokenizes(TEXTS.reshape(2, 2), mark=1, **cuts)


def vectoriser(pattern, pool):
    """As skl2onnx writes one."""
    proto = model(
        f"""
        flat = Reshape(x, all)
        lower = StringNormalizer <case_change_action = "LOWER", locale = "C.UTF-8"> (flat)
        tokens = com.microsoft.Tokenizer <mark = 0, mincharnum = 1, pad_value = "#", tokenexp = "{pattern}"> (lower)
        rows = Flatten(tokens)
        y = TfIdfVectorizer <
            min_gram_length = 1, max_gram_length = 2, max_skip_count = 0, mode = "TF",
            ngram_counts = [0, 3], ngram_indexes = [3, 0, 2, 1], pool_strings = [{pool}]
        > (rows)
        """,
        "string[n, 1] x",
        all=[-1],
    )
    proto.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return proto


@pytest.mark.parametrize(
    ("pattern", "pool"), [("[a-z]+", '"the", "ab", "a", "the", "fox"'), (".", '"#", "ü", "a", "a", "#"')]
)
def test_a_vectoriser_is_one_step_and_is_written_back(pattern, pool, tmp_path):
    proto, x = vectoriser(pattern, pool), TEXTS[:, None]
    loaded = lissom.load(proto, threads=1, fallback=False)
    for rows in x, x, x[2:3]:
        assert_same(list(loaded.run({"x": rows}).values()), onnx_runtime(proto, x=rows))
    assert [step.kernel for program in programs(loaded) for step in program.steps if not step.native] == [
        "host CountGrams"
    ]
    lissom.write(lissom.read(proto), path := tmp_path / "written.onnx")
    assert_same(onnx_runtime(onnx.load(path), x=x), onnx_runtime(proto, x=x))


def test_lower_case_takes_each_letter_alone():
    (y,) = compiled("StringNormalizer", np.array(["İZMİR", "ΟΔΟΣ"], object), case_change_action="LOWER")
    assert y.tolist() == ["izmir", "οδοσ"]


@pytest.mark.parametrize("x", [TEXTS.reshape(2, 2), np.int32([0, -7, 7]), np.int64([2**40]), np.float32([0.5])])
@pytest.mark.parametrize(("positive", "seed"), [(0, 0), (1, 42)])
def test_murmur_hash(x, positive, seed):
    agrees("MurmurHash3", x, positive=positive, seed=seed, by=compiled, **MICROSOFT)


def test_every_tail_and_a_lone_surrogate_are_hashed_as_by_the_definition():
    for x in np.array(["ab", "abc", "abcd", "abcdéf"], object), np.array(["a", "\ud800"], object):
        assert_same(compiled("MurmurHash3", x, **MICROSOFT), interpreted("MurmurHash3", x, **MICROSOFT))


@pytest.mark.parametrize(
    ("cuts", "complaint"), [({}, "required"), ({"tokenexp": "("}, "pattern"), ({"tokenexp": "."}, "shorter")]
)
def test_a_damaged_tokenizer_is_refused(cuts, complaint):
    proto, _ = single_node("Tokenizer", TEXTS, mark=0, mincharnum=2, pad_value="#", **cuts, **MICROSOFT)
    with pytest.raises(lissom.LissomError, match=complaint):
        lissom.load(proto)
