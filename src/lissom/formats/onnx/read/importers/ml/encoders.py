"""Operators that turn labels, categories and maps into numbers, and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from lissom import ops
from lissom.formats.onnx.attributes import USize
from lissom.formats.onnx.read.importers.ml import ML
from lissom.formats.onnx.read.registry import AnyValue, Context, importer
from lissom.graph import Value, build, pointwise
from lissom.ir import dtypes
from lissom.ir.dtypes import F32, F64, I64, STRING, Array
from lissom.ir.guards import OpError
from lissom.ir.types import MapType, Outline, SequenceType, TensorType
from lissom.ops import maps
from lissom.ops.keys import Keys


@importer("CategoryMapper", domain=ML)
def category_mapper(
    x: Value,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Value:
    texts, codes = np.array(cats_strings, STRING), np.array(cats_int64s, I64)
    return _mapped(x, texts, codes, default_int64) if x.dtype == STRING else _mapped(x, codes, texts, default_string)


@importer("LabelEncoder", domain=ML)
def numbering_label_encoder(
    x: Value, *, classes_strings: Sequence[str] = (), default_int64: int = -1, default_string: str = "_Unused"
) -> Value:
    return category_mapper(
        x,
        cats_int64s=range(len(classes_strings)),
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
    )


@importer("LabelEncoder", domain=ML, since=2)
def label_encoder(
    x: Value,
    *,
    node: Context,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
    keys_floats: Sequence[float] | None = None,
    keys_int64s: Sequence[int] | None = None,
    keys_strings: Sequence[str] | None = None,
    keys_tensor: Array | None = None,
    values_floats: Sequence[float] | None = None,
    values_int64s: Sequence[int] | None = None,
    values_strings: Sequence[str] | None = None,
    values_tensor: Array | None = None,
) -> Value:
    keys = _given("keys", keys_floats, keys_int64s, keys_strings, keys_tensor)
    values = _given("values", values_floats, values_int64s, values_strings, values_tensor)
    default: object = {"O": default_string, "f": default_float}.get(values.dtype.kind, default_int64)
    if default_tensor is not None:
        fits = default_tensor.size == 1 and default_tensor.dtype.hasobject == values.dtype.hasobject
        node.require(fits, f"the default must be one {values.dtype}")
        default = default_tensor.item()
    # Opset 4 says that the last of equal keys counts. Before that nothing is said, and ONNX Runtime takes the first.
    step = 1 if node.opset >= 4 else -1
    return _mapped(x, keys[::step], values[::step], default)


@importer("OneHotEncoder", domain=ML)
def one_hot_encoder(
    x: Value, *, cats_int64s: Sequence[int] | None = None, cats_strings: Sequence[str] | None = None, zeros: bool = True
) -> Value:
    categories = _given("categories", None, cats_int64s, cats_strings)
    if dtypes.is_float(x.dtype):
        # What NaN and vast floats become in a cast depends on the processor.
        x = build.where(pointwise("abs", x) < 2.0**63, x.cast(I64), x.graph.constant(-(2**63), I64))
    places = _find(x, categories, "" if zeros else "{} is in no category")
    return pointwise("equal", places.unsqueeze(x.rank), build.arange(x.graph, len(categories))).cast(F32)


@importer("DictVectorizer", domain=ML)
def dict_vectorizer(
    x: AnyValue, *, int64_vocabulary: Sequence[int] | None = None, string_vocabulary: Sequence[str] | None = None
) -> Value:
    words, kind = _given("vocabulary", None, int64_vocabulary, string_vocabulary), _map_type(x)
    x.graph.checks.require(kind.key.hasobject == words.dtype.hasobject, f"the vocabulary does not fit {kind.key} keys")
    return x.graph.add(maps.ValuesAt(TensorType(kind.content.dtype, (1, len(words))), Keys(words)), x)


@importer("CastMap", domain=ML)
def cast_map(
    x: AnyValue,
    *,
    cast_to: Literal["TO_FLOAT", "TO_STRING", "TO_INT64"] = "TO_FLOAT",
    map_form: Literal["DENSE", "SPARSE"] = "DENSE",
    max_map: USize = 1,
) -> Value:
    x.graph.checks.require(_map_type(x).key == I64, "the map's keys must be integers")
    dtype, is_sparse = {"TO_FLOAT": F32, "TO_STRING": STRING, "TO_INT64": I64}[cast_to], map_form == "SPARSE"
    result = TensorType(dtype, (1, max_map if is_sparse else x.graph.symbol()))
    return x.graph.add(maps.ValuesInOrder(result, is_sparse), x)


@importer("ZipMap", domain=ML)
def zip_map(
    scores: Value,
    *,
    node: Context,
    classlabels_int64s: Sequence[int] | None = None,
    classlabels_strings: Sequence[str] | None = None,
) -> Value:
    labels, rows = _given("labels", None, classlabels_int64s, classlabels_strings), scores.with_rank(2)
    node.require(rows.rank == 2, f"expected a row of scores for each sample, not {scores.type}")
    node.graph.checks.equal(rows.shape[1], len(labels), "{} scores do not fit {} labels")
    result = SequenceType(content=MapType(key=labels.dtype, content=Outline(scores.dtype, ())))
    return node.graph.add(maps.LabelRows(result, Keys(labels)), rows)


def _given(what: str, *lists: Sequence[Any] | Array | None) -> Array:
    """The one attribute that is set, of floats, integers, strings and a tensor. Converters also write empty ones."""
    given = [np.asarray(x, dtype) for x, dtype in zip(lists, (F32, I64, STRING, None), strict=False) if x is not None]
    if len(given := [x for x in given if x.size] or given[:1]) != 1:
        raise OpError(f"exactly one attribute must hold the {what}, not {len(given)}")
    return given[0].ravel()


def _find(x: Value, keys: Array, complaint: str = "") -> Value:
    x.graph.checks.require(x.dtype.hasobject == keys.dtype.hasobject, f"keys of {keys.dtype} do not fit {x.type}")
    if dtypes.is_integer(x.dtype) and dtypes.is_integer(keys.dtype):
        dtype = I64
    else:
        dtype = x.dtype if x.dtype == keys.dtype and x.dtype in (STRING, F32) else F64
    return x.graph.add(ops.Find(Keys(keys.astype(dtype)), complaint), x.cast(dtype))


def _mapped(x: Value, keys: Array, values: Array, default: object) -> Value:
    x.graph.checks.require(len(keys) == len(values), f"{len(keys)} keys do not fit {len(values)} values")
    table = np.append(values, np.array([default], STRING if isinstance(default, str) else None).astype(values.dtype))
    return build.gather(x.graph.constant(table), _find(x, keys), 0)


def _map_type(x: Value) -> MapType:
    if not isinstance(x.type, MapType) or not isinstance(x.type.content, Outline):
        raise OpError(f"expected a map of numbers or strings, not {x.type}")
    return x.type
