"""The operators of text vectorisers and feature hashers."""

from __future__ import annotations

from typing import Any

from onnx import helper

from lissom.formats.onnx.write.emitter import OnnxEmitter, Tensor, exporter
from lissom.graph import Value
from lissom.ir.dtypes import U32
from lissom.ops import text

MICROSOFT = "com.microsoft"


@exporter(text.Recase)
def recase(out: OnnxEmitter, op: text.Recase, x: Value) -> Tensor:
    # ONNX Runtime's default, en_US, is not installed everywhere.
    return out.emit("StringNormalizer", x, case_change_action=op.case, is_case_sensitive=1, locale="C.UTF-8")


@exporter(text.Tokenize)
def tokenize(out: OnnxEmitter, op: text.Tokenize, x: Value) -> Tensor:
    rules = op.tokenizer
    cuts = {"tokenexp": rules.pattern} if rules.pattern else {"separators": rules.separators or [""]}
    sizes = {"mark": int(rules.has_marks), "mincharnum": rules.shortest}
    return _emit(out, "Tokenizer", x, pad_value=rules.padding, **sizes, **cuts)


@exporter(text.CountGrams)
def count_grams(out: OnnxEmitter, op: text.CountGrams, x: Value) -> Tensor:
    grams, beyond = op.grams, len(op.grams.starts) + 1
    return out.emit(
        "TfIdfVectorizer",
        x,
        min_gram_length=min(op.lengths, default=beyond),
        max_gram_length=max(op.lengths, default=beyond),
        max_skip_count=op.skips,
        mode="IDF" if op.is_binary else "TFIDF",
        ngram_counts=grams.starts,
        ngram_indexes=grams.columns.tolist(),
        weights=grams.weights.tolist(),
        **{"pool_strings" if x.dtype.hasobject else "pool_int64s": grams.pool.tolist()},
    )


@exporter(text.MurmurHash)
def murmur_hash(out: OnnxEmitter, op: text.MurmurHash, x: Value) -> Tensor:
    return _emit(out, "MurmurHash3", x, positive=int(op.dtype == U32), seed=op.seed)


def _emit(out: OnnxEmitter, operator: str, x: Value, **attributes: Any) -> str:
    result = out.document.fresh(operator)
    out.nodes.append(helper.make_node(operator, [out.name(x)], [result], result, domain=MICROSOFT, **attributes))
    out.document.domains[MICROSOFT] = 1
    return result
