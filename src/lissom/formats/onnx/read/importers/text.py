"""The operators of text vectorisers and feature hashers."""

from __future__ import annotations

from collections.abc import Sequence
from types import NotImplementedType
from typing import Literal

import numpy as np

from lissom.formats.onnx.attributes import USize
from lissom.formats.onnx.read.importers.microsoft_fused import MICROSOFT
from lissom.formats.onnx.read.registry import Context, importer
from lissom.graph import Value
from lissom.ir.dtypes import F32, I32, I64, STRING, U32
from lissom.ops import text


@importer("StringNormalizer")
def string_normalizer(
    x: Value,
    *,
    node: Context,
    case_change_action: Literal["NONE", "LOWER", "UPPER"] = "NONE",
    is_case_sensitive: bool = False,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Value | NotImplementedType:
    """A change of case, whatever the locale. Dropping stop words is left to the fallback."""
    if stopwords:
        return NotImplemented  # type: ignore[no-any-return]
    node.require(x.rank in (1, 2), f"expected one row of strings, not {x.type}")
    if x.rank == 2:
        node.graph.checks.equal(x.shape[0], 1, "expected one row of strings, not {}")
    return x if case_change_action == "NONE" else node.graph.add(text.Recase(case_change_action), x)


@importer("Tokenizer", domain=MICROSOFT)
def tokenizer(
    x: Value,
    *,
    node: Context,
    mark: bool,
    mincharnum: USize,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> Value:
    node.require(bool(separators or tokenexp), "either separators or tokenexp is required")
    node.require(mincharnum > 0, "mincharnum must be positive")
    pattern = "" if separators else tokenexp
    if pattern == "." or tuple(separators) == ("",):
        node.require(mincharnum == 1, "a token of one character is shorter than mincharnum")
        pattern, separators = "", ()
    rules = text.Tokenizer(pattern, tuple(separators), mincharnum, mark, pad_value)
    return node.graph.add(text.Tokenize(rules, node.graph.symbol()), x)


@importer("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Value,
    *,
    node: Context,
    max_gram_length: USize,
    max_skip_count: USize,
    min_gram_length: USize,
    mode: Literal["TF", "IDF", "TFIDF"],
    ngram_counts: Sequence[USize],
    ngram_indexes: Sequence[USize],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Value:
    node.require(x.rank <= 2, f"expected rows of tokens, not {x.type}")
    pool = np.array(pool_strings, STRING) if pool_strings else np.array(pool_int64s, I64)
    factors = np.array(weights, F32) if weights and mode != "TF" else np.ones(len(ngram_indexes), F32)
    grams = text.Grams(pool, tuple(ngram_counts), np.array(ngram_indexes, I64), factors)
    lengths = tuple(range(max(min_gram_length, 1), min(max_gram_length, len(ngram_counts)) + 1))
    counts = node.graph.add(text.CountGrams(grams, lengths, max_skip_count, mode == "IDF"), x.with_rank(2))
    return counts if x.rank == 2 else counts.squeeze(0)


@importer("MurmurHash3", domain=MICROSOFT)
def murmur_hash(x: Value, *, positive: bool = True, seed: int = 0) -> Value:
    return x.graph.add(text.MurmurHash(seed % 2**32, U32 if positive else I32), x)
