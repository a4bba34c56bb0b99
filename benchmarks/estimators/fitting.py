"""Fitting an estimator on seeded data, and converting it to ONNX."""

import copy
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from sklearn.base import is_outlier_detector
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectorMixin
from sklearn.neighbors import NearestNeighbors

OPSETS = {"": 21, "ai.onnx.ml": 3}
TEXT = "The red fox, and an OLD dog, ran over the old bridge at 10 pm. Then slept"
WORDS = np.array(TEXT.split())
LABELS = np.array(["low", "médium", "high", "top"])


class ConversionError(Exception):
    """The converter refuses the model."""


@dataclass(frozen=True)
class Size:
    training_rows: int
    features: int
    rows: int
    # Of an ensemble. None keeps the estimator's own number.
    members: int | None


TINY = Size(training_rows=90, features=5, rows=41, members=4)
USUAL = Size(training_rows=600, features=20, rows=2000, members=None)


@dataclass(frozen=True)
class Case:
    estimator: Any
    # A key of `_targets`' table.
    target: str = "value"
    # A case of `_table`.
    table: str = "numbers"
    dtype: type = np.float32
    # The converter's.
    options: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Fitted:
    model: onnx.ModelProto
    feeds: dict[str, Any]
    # What the estimator itself gives for the model's first outputs.
    predictions: list[np.ndarray]

    @property
    def first_row(self) -> dict[str, Any]:
        return {name: x if isinstance(x, dict) else x[:1] for name, x in self.feeds.items()}


def fit(case: Case, size: Size = TINY) -> Fitted:
    rng, estimator = np.random.default_rng(0), copy.deepcopy(case.estimator)
    numbers = rng.standard_normal((size.training_rows + size.rows, size.features))
    x, y = _table(case, size, numbers, rng), _targets(case.target, numbers, rng)
    known, new = slice(size.training_rows), slice(size.training_rows, None)
    _configure(estimator, size)
    with warnings.catch_warnings(action="ignore"):
        arguments = [x[known]] if case.table == "labels" else [x[known], y[known]]
        estimator.fit(*arguments, **({"group": [size.training_rows]} if case.target == "rank" else {}))
        feeds = _feeds(case, x[new])
        try:
            model = _converted(estimator, case, feeds)
        except Exception as error:  # Converters share no base class for their errors.
            raise ConversionError(f"{type(error).__name__}: {error}") from error
        predictions = _predictions(estimator, case, x[new])
    return Fitted(model, {model.graph.input[i].name: feed for i, feed in enumerate(feeds.values())}, predictions)


def at_thresholds(fitted: Fitted) -> dict[str, np.ndarray] | None:
    """Rows whose features lie on the trees' thresholds, or one float away. None unless trees read the input."""
    name, x = next(iter(fitted.feeds.items()))
    forests = [n for n in fitted.model.graph.node if n.op_type.startswith("TreeEnsemble") and n.input[0] == name]
    if not forests or x.dtype.kind != "f":
        return None
    rng, x = np.random.default_rng(0), x.copy()
    attributes = {each.name: each for each in forests[0].attribute}
    doubles = attributes.get("nodes_values_as_tensor")
    thresholds = onnx.numpy_helper.to_array(doubles.t) if doubles else np.array(attributes["nodes_values"].floats)
    is_branch = np.array(attributes["nodes_modes"].strings) != b"LEAF"
    features = np.where(is_branch, attributes["nodes_featureids"].ints, -1)
    for feature in np.unique(features[is_branch]):
        x[:, feature] = rng.choice(thresholds[features == feature], len(x))
    return {name: np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])}


def _table(case: Case, size: Size, numbers: np.ndarray, rng: np.random.Generator) -> Any:
    counts = np.minimum(np.abs(numbers * 2).astype(int), 3)
    match case.table:
        case "numbers":
            return (numbers if np.issubdtype(case.dtype, np.floating) else np.round(numbers * 3)).astype(case.dtype)
        case "gaps":
            return np.where(rng.random(numbers.shape) < 0.1, np.nan, numbers).astype(case.dtype)
        case "positive":
            return np.exp(numbers / 2).astype(case.dtype)
        case "counts":
            return counts.astype(case.dtype)
        case "categories":
            shuffled = np.array([3, 0, 5, 1, 4, 2])[np.digitize(numbers[:, 0], [-1, -0.5, 0, 0.5, 1])]
            return np.column_stack([shuffled, numbers[:, 1:]]).astype(case.dtype)
        case "words":
            return LABELS[counts].astype(object)
        case "labels":
            return (LABELS if case.dtype is object else np.array([7, 3, 9, 4]))[counts[:, 0]].astype(case.dtype)
        case "texts":
            return np.array([" ".join(rng.choice(WORDS, rng.integers(2, 12))) for _ in numbers], object)
        case "dictionaries":
            return [dict(zip(LABELS.tolist(), map(float, np.float32(row)), strict=False)) for row in numbers]
        case "frame":
            import pandas

            gaps = np.where(rng.random(len(numbers)) < 0.1, np.nan, numbers[:, 1])
            columns = {"a": numbers[:, 0].astype(case.dtype), "b": gaps.astype(case.dtype), "count": counts[:, 2]}
            return pandas.DataFrame(columns | {"word": pandas.Series(LABELS[counts[:, 3]], dtype=object)})
        case "kernel":
            return (numbers @ numbers[: size.training_rows].T).astype(case.dtype)
    raise ValueError(case.table)


def _targets(kind: str, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    signals = numbers[:, :3] + numbers[:, 2:5] * (1 + numbers[:, 1:4]) / 2 + rng.normal(0, 0.3, (len(numbers), 3))
    values, classes = np.exp(signals / 3), signals.argmax(axis=1)
    return {
        "value": values[:, 0],
        "values": values,
        "binary": (signals[:, 0] > 0).astype(np.int64),
        "two words": LABELS[(signals[:, 0] > 0).astype(int)],
        "classes": classes,
        "sparse classes": classes * 3 + 2,
        "words": LABELS[classes],
        "flags": (signals > 0).astype(np.int64),
        "rank": classes,
    }[kind]


def _configure(estimator: Any, size: Size) -> None:
    """Seed the estimator and its parts, and give its ensembles their size."""
    wanted = {"random_state": 0} | ({"n_estimators": size.members} if size.members else {})
    if size.members and type(estimator).__name__.startswith("HistGradientBoosting"):
        wanted["max_iter"] = size.members
    names = {name: name.rpartition("__")[2] for name in estimator.get_params()}
    if settings := {name: wanted[last] for name, last in names.items() if last in wanted}:
        estimator.set_params(**settings)


def _feeds(case: Case, x: Any) -> dict[str, Any]:
    if case.table == "frame":
        return {name: x[[name]].to_numpy() for name in x}
    return {"X": x[0] if case.table == "dictionaries" else x}


def _converted(estimator: Any, case: Case, feeds: dict[str, Any]) -> onnx.ModelProto:
    library = type(estimator).__module__.partition(".")[0]
    if library in ("sklearn", "skl2onnx"):
        import skl2onnx
        from skl2onnx.common import data_types

        types = [(name, _declared(data_types, feed)) for name, feed in feeds.items()]
        # ONNX Runtime's default locale, en_US, is not installed everywhere.
        options = {id(part): {"locale": "C.UTF-8"} for part in _vectorisers(estimator)}
        options[id(estimator)] = options.get(id(estimator), {}) | case.options
        return skl2onnx.convert_sklearn(estimator, "model", types, options=options, target_opset=OPSETS)
    import onnxmltools
    from onnxmltools.convert.common import data_types

    types = [(name, _declared(data_types, feed)) for name, feed in feeds.items()]
    return getattr(onnxmltools, f"convert_{library}")(estimator, "model", types, **case.options)


def _vectorisers(estimator: Any) -> list[CountVectorizer]:
    return [part for part in (estimator, *estimator.get_params().values()) if isinstance(part, CountVectorizer)]


def _declared(types: Any, feed: Any) -> Any:
    if isinstance(feed, dict):
        return types.DictionaryType(types.StringTensorType([1]), types.FloatTensorType([1]))
    kind = {"float32": "Float", "float64": "Double", "int64": "Int64", "object": "String"}[feed.dtype.name]
    return getattr(types, f"{kind}TensorType")([None, *feed.shape[1:]])


def _predictions(estimator: Any, case: Case, x: Any) -> list[np.ndarray]:
    rows = x[:1] if case.table == "dictionaries" else x
    if isinstance(estimator, NearestNeighbors):
        return list(estimator.kneighbors(rows))[::-1]
    if isinstance(estimator, SelectorMixin):
        methods = ["transform"]
    elif is_outlier_detector(estimator):
        methods = ["predict", "decision_function"]
    elif hasattr(estimator, "cluster_centers_"):
        methods = ["predict", "transform"]
    elif hasattr(estimator, "predict"):
        methods = ["predict", "decision_function" if case.options.get("raw_scores") else "predict_proba"]
    else:
        methods = ["transform"]
    results = [getattr(estimator, method)(rows) for method in methods if hasattr(estimator, method)]
    if case.options.get("raw_scores") and results[1].ndim == 1:
        results[1] = np.column_stack([-results[1], results[1]])
    if case.options.get("zipmap") == "columns":
        results[1:] = results[1].T
    return [np.asarray(result.toarray() if hasattr(result, "toarray") else result) for result in results]
