"""Operators on strings, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto

import lissom
from ops.single_node import Fixed, agrees, compiled, integers, interpreted, single_node


def strings(*words):
    return np.array(words, object)


@pytest.mark.parametrize(
    "x",
    [
        *(np.array([1, -0.1, 1 / 3, 6e4, 1e-7, np.nan, np.inf, -np.inf, -0.0], dtype) for dtype in ("f2", "f4", "f8")),
        np.array([True, False]),
        np.int8([-5, 65]),
        np.uint64([2**64 - 1]),
    ],
)
def test_numbers_as_text(x):
    agrees("Cast", x, to=TensorProto.STRING)


@pytest.mark.parametrize("to", ["BOOL", "INT8", "INT64", "FLOAT16", "FLOAT", "DOUBLE"])
def test_text_as_numbers(to):
    special = ["-INF", "nan", "1e-3"] if to.startswith(("F", "D")) else ["9007199254740993"]
    agrees("Cast", strings("0", " 12", "-3", "100.5", "+7", *special), to=getattr(TensorProto, to))


def test_concat_broadcasts():
    agrees("StringConcat", strings(["a "], ["é"]), strings("", " b"))


@pytest.mark.parametrize("attributes", [{}, {"maxsplit": 1}, {"delimiter": ","}, {"delimiter": ", ", "maxsplit": 1}])
def test_split(attributes):
    agrees("StringSplit", strings(["a, b,,c ", ""], ["  x  y z ", ","]), outputs=2, **attributes)


@pytest.mark.parametrize("case", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize("sensitive", [0, 1])
def test_normalizer(case, sensitive):
    attributes = {"case_change_action": case, "is_case_sensitive": sensitive, "stopwords": ["The"], "locale": "C"}
    for x in strings("the", "The", "The End", "", "x"), Fixed(strings(["The"])):
        agrees("StringNormalizer", x, **attributes)


def test_the_normalizer_keeps_accents():
    (y,) = interpreted("StringNormalizer", strings("Café", "straße"), case_change_action="UPPER")
    assert y.tolist() == ["CAFÉ", "STRAßE"]


@pytest.mark.parametrize(
    "pattern", [r"\w+", r"[\d.]+", r"\S+\z", "[[:alpha:]]+", "[^[:digit:]x]+", "(?i)CAFÉ", "a{,2}", r"\\d"]
)
def test_patterns_are_those_of_re2(pattern):
    agrees("RegexFullMatch", strings("café", "abc", "12", "١٢", "a\u00a0b", "aa", "a{,2}", r"\d", ""), pattern=pattern)


def test_a_pattern_that_python_cannot_run_is_refused_at_load():
    with pytest.raises(lissom.UnsupportedError, match="pattern"):
        lissom.load(single_node("RegexFullMatch", strings("a"), pattern=r"\pL")[0])


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("least", "most", "skips"), [(1, 3, 0), (1, 2, 2), (2, 3, 1)])
@pytest.mark.parametrize("weights", [{}, {"weights": [0.5, 2.0, 3.0, 4.0, 5.0]}])
def test_n_grams(mode, least, most, skips, weights):
    grams = {"pool_int64s": [0, 2, 0, 1, 1, 1, 2, 0, 1], "ngram_counts": [0, 2, 6], "ngram_indexes": [3, 0, 4, 1, 2]}
    lengths = {"min_gram_length": least, "max_gram_length": most, "max_skip_count": skips}
    for x in integers(0, 3, 3, 20), integers(0, 3, 9):
        agrees("TfIdfVectorizer", x, mode=mode, **grams, **lengths, **weights)
    if weights and least == 1:
        agrees("TfIdfVectorizer", integers(0, 3, 3, 20), mode=mode, by=compiled, **grams, **lengths, **weights)
