"""The cases: each family in skl2onnx's registry in several forms, and the libraries that onnxmltools adds."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from skl2onnx._supported_operators import sklearn_operator_name_map
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

from benchmarks.estimators.fitting import Case

FAMILIES = {family.__name__: family for family in sklearn_operator_name_map if family}


def new(family: str, *parts: object, **settings: object) -> object:
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return FAMILIES[family](*parts, **settings)


def _members(*families: str) -> list[tuple[str, object]]:
    return [(family.lower(), new(family)) for family in families]


_CLASSIFIERS = _members("LogisticRegression", "GaussianNB", "RandomForestClassifier")
_REGRESSORS = _members("Ridge", "SVR", "RandomForestRegressor")
_COLUMNS = [
    ("numbers", new("Pipeline", _members("SimpleImputer", "StandardScaler")), ["a", "b"]),
    ("counts", new("OneHotEncoder", handle_unknown="ignore"), ["count"]),
    ("words", new("OneHotEncoder", handle_unknown="ignore"), ["word"]),
]
# For the families that have no defaults, or whose defaults do not suit the data.
SETTINGS = {
    "CastRegressor": {"estimator": new("Ridge")},
    "ColumnTransformer": {"transformers": _COLUMNS},
    "FeatureHasher": {"n_features": 16, "input_type": "string", "dtype": np.float32},
    "FeatureUnion": {"transformer_list": _members("PCA", "MinMaxScaler")},
    "GaussianMixture": {"n_components": 3},
    "BayesianGaussianMixture": {"n_components": 3},
    "GaussianProcessRegressor": {"alpha": 0.1},
    "GaussianRandomProjection": {"n_components": 3},
    "GenericUnivariateSelect": {"mode": "k_best", "param": 3},
    "GridSearchCV": {"estimator": new("LogisticRegression"), "param_grid": {"C": [0.1, 1]}},
    "KBinsDiscretizer": {"encode": "onehot-dense"},
    "NearestNeighbors": {"radius": None},
    "RandomTreesEmbedding": {"sparse_output": False},
    "KernelPCA": {"n_components": 3, "kernel": "rbf"},
    "LocalOutlierFactor": {"novelty": True},
    "MultiOutputClassifier": {"estimator": new("LogisticRegression")},
    "MultiOutputRegressor": {"estimator": new("Ridge")},
    "OneVsOneClassifier": {"estimator": new("LogisticRegression")},
    "OneVsRestClassifier": {"estimator": new("LogisticRegression")},
    "Pipeline": {"steps": _members("StandardScaler", "PCA", "LogisticRegression")},
    "QuantileTransformer": {"n_quantiles": 20},
    "RadiusNeighborsClassifier": {"radius": 100},
    "RadiusNeighborsRegressor": {"radius": 100},
    "RFE": {"estimator": new("Ridge")},
    "RFECV": {"estimator": new("Ridge")},
    "SelectFromModel": {"estimator": new("Ridge")},
    "SelectKBest": {"k": 3},
    "SelectPercentile": {"percentile": 50},
    "StackingClassifier": {"estimators": _CLASSIFIERS, "cv": 2},
    "StackingRegressor": {"estimators": _REGRESSORS, "cv": 2},
    "TunedThresholdClassifierCV": {"estimator": new("LogisticRegression")},
    "VotingClassifier": {"estimators": _CLASSIFIERS, "voting": "soft", "flatten_transform": False},
    "VotingRegressor": {"estimators": _REGRESSORS},
}
# For the families that do not take any number.
TABLES = {
    "CategoricalNB": "counts",
    "ColumnTransformer": "frame",
    "ComplementNB": "counts",
    "CountVectorizer": "texts",
    "DictVectorizer": "dictionaries",
    "FeatureHasher": "words",
    "KernelCenterer": "kernel",
    "KNNImputer": "gaps",
    "LabelBinarizer": "labels",
    "LabelEncoder": "labels",
    "MultinomialNB": "counts",
    "OneHotEncoder": "counts",
    "OrdinalEncoder": "counts",
    "ReplaceTransformer": "counts",
    "SimpleImputer": "gaps",
    "TargetEncoder": "counts",
    "TfidfTransformer": "counts",
    "TfidfVectorizer": "texts",
}
CONVERTED_IF_BINARY = "GaussianProcessClassifier", "TunedThresholdClassifierCV"
NO_ZIPMAP = {"zipmap": False}
CDIST = {"optim": "cdist"}


def all_cases() -> dict[str, Case]:
    """Every case by name. The part of a name before "-" is its family, and a family's first case is its usual form."""
    usual = (pair for family in FAMILIES if not family.startswith("_") for pair in forms(family))
    return dict([*usual, *_settings(), *_boosters()])


def forms(family: str) -> Iterator[tuple[str, Case]]:
    """A family with its default settings, on each kind of target and input that it takes."""
    estimator = new(family, **SETTINGS.get(family, {}))
    tags, table = get_tags(estimator), TABLES.get(family, "numbers")
    first = Case(estimator, "classes", table, object if table in ("texts", "words") else np.float32)
    others = {}
    if is_classifier(estimator):
        is_binary = not tags.classifier_tags.multi_class or family in CONVERTED_IF_BINARY
        first = replace(first, target="binary" if is_binary else "sparse classes", options=NO_ZIPMAP)
        others["binary"] = replace(first, target="binary", options={})
        others["words"] = replace(first, target="two words" if is_binary else "words", options={})
        if tags.target_tags.multi_output or tags.classifier_tags.multi_label:
            others["flags"] = replace(first, target="flags")
        if not tags.target_tags.single_output:
            first, others = others["flags"], {}
        # These have no ZipMap, and so no such option.
        if family in ("LinearSVC", "SVC", "NuSVC"):
            first = replace(first, options={})
    elif is_regressor(estimator) or family in ("CastRegressor", "RFE", "RFECV", "SelectFromModel", "TargetEncoder"):
        first = replace(first, target="value" if tags.target_tags.single_output else "values")
        if tags.target_tags.multi_output and tags.target_tags.single_output:
            others["values"] = replace(first, target="values")
    if table == "labels":
        first, others = replace(first, dtype=np.int64), {"words": replace(first, dtype=object)}
    elif table not in ("texts", "words", "dictionaries"):
        others["float64"] = replace(first, dtype=np.float64)
    if table in ("numbers", "counts"):
        others["int64"] = replace(first, dtype=np.int64)
    if table == "numbers" and tags.input_tags.allow_nan and (is_classifier(estimator) or is_regressor(estimator)):
        others["gaps"] = replace(first, table="gaps")
    yield family, first
    yield from ((f"{family}-{form}", case) for form, case in others.items())


def _settings() -> Iterator[tuple[str, Case]]:
    """Settings and options for which a converter writes other operators."""
    from sklearn.gaussian_process import kernels

    def case(form: str, family: str, target="value", table=None, dtype=None, options=None, **settings):
        table = table or TABLES.get(family, "numbers")
        dtype = dtype or (object if table in ("texts", "words") else np.float32)
        estimator = new(family, **SETTINGS.get(family, {}) | settings)
        return f"{family}-{form}", Case(estimator, target, table, dtype, options or {})

    for kernel in "linear", "poly", "sigmoid":
        yield case(kernel, "SVC", "classes", kernel=kernel)
        yield case(kernel, "SVR", kernel=kernel)
        yield case(kernel, "KernelPCA", kernel=kernel)
    for target in "binary", "words":
        yield case(f"probabilities-{target}", "SVC", target, probability=True)
        yield case(f"isotonic-{target}", "CalibratedClassifierCV", target, method="isotonic")
        yield case(f"forest-{target}", "CalibratedClassifierCV", target, estimator=new("RandomForestClassifier"), cv=2)
        for loss in "log_loss", "modified_huber":
            yield case(f"{loss}-{target}", "SGDClassifier", target, loss=loss)
        for family in "LogisticRegression", "GradientBoostingClassifier", "HistGradientBoostingClassifier":
            yield case(f"raw-{target}", family, target, options={"raw_scores": True})
    yield case("columns", "LogisticRegression", "words", options={"zipmap": "columns"})
    yield case("class-labels", "LogisticRegression", "words", options=NO_ZIPMAP | {"output_class_labels": True})
    paths = {"decision_path": True, "decision_leaf": True}
    yield case("paths", "DecisionTreeClassifier", "classes", options=paths | NO_ZIPMAP)
    yield case("paths", "RandomForestRegressor", options=paths)
    for family, target in ("KNeighborsClassifier", "classes"), ("KNeighborsRegressor", "value"):
        yield case("cdist", family, target, options=CDIST)
        yield case(
            "cdist-float64",
            family,
            target,
            dtype=np.float64,
            options=CDIST | (NO_ZIPMAP if target == "classes" else {}),
        )
        yield case("weighted", family, target, weights="distance")
        yield case("manhattan", family, target, metric="manhattan")
        yield case("minkowski", family, target, p=3)
        yield case("cosine", family, target, metric="cosine")
    yield case("weighted", "RadiusNeighborsRegressor", weights="distance")
    yield case("near", "RadiusNeighborsRegressor", radius=3.5)
    yield case("near", "RadiusNeighborsClassifier", "classes", radius=3.5)
    for family in "LocalOutlierFactor", "KNNImputer", "GaussianProcessRegressor":
        yield case("cdist", family, options=CDIST)
    for name, kernel in {
        "matern": kernels.Matern(nu=1.5) + kernels.WhiteKernel(),
        "quadratic": kernels.RationalQuadratic(),
        "dot": kernels.DotProduct(),
        "periodic": kernels.ExpSineSquared(periodicity=40),
    }.items():
        yield case(name, "GaussianProcessRegressor", dtype=np.float64, kernel=kernel, optimizer=None)
    yield case("deviation", "BayesianRidge", options={"return_std": True})
    for covariance in "tied", "diag", "spherical":
        yield case(covariance, "GaussianMixture", covariance_type=covariance, options={"score_samples": True})
    yield case("samples", "IsolationForest", options={"score_samples": True})
    for activation in "tanh", "logistic":
        yield case(activation, "MLPClassifier", "classes", activation=activation, hidden_layer_sizes=(9, 7))
    yield case("hard", "VotingClassifier", "words", voting="hard")
    yield case("passthrough", "StackingClassifier", "classes", passthrough=True)
    yield case("features", "BaggingClassifier", "classes", max_features=0.6)
    yield case("svm", "OneVsRestClassifier", "classes", estimator=new("LinearSVC"))
    yield case("no-gemm", "KMeans", options={"gemm": False})
    yield case("whiten", "PCA", whiten=True, n_components=3)
    yield case("cubic", "PolynomialFeatures", degree=3, interaction_only=True)
    yield case("ordinal", "KBinsDiscretizer", encode="ordinal")
    yield case("box-cox", "PowerTransformer", table="positive", method="box-cox")
    for norm in "l1", "max":
        yield case(norm, "Normalizer", norm=norm)
    for division in "div", "div_cast":
        yield case(division, "StandardScaler", options={"div": division})
    yield case("clip", "MinMaxScaler", clip=True)
    for family in "OneHotEncoder", "OrdinalEncoder", "TargetEncoder":
        yield case("words", family, table="words")
    yield case("drop", "OneHotEncoder", table="words", drop="first")
    yield case("words", "SimpleImputer", table="words", missing_values="top", strategy="most_frequent")
    yield case("bigrams", "TfidfVectorizer", ngram_range=(1, 2))
    yield case("stop-words", "CountVectorizer", stop_words=["the", "and"], binary=True)
    yield case("letters", "CountVectorizer", analyzer="char", ngram_range=(1, 2))
    yield case("separators", "CountVectorizer", options={"separators": [" ", "[.,']"]})
    yield case("pattern", "CountVectorizer", token_pattern=r"\w+(?:-\w+)?|[.,]")
    yield case("texts", "Pipeline", "words", "texts", steps=_members("TfidfVectorizer", "MultinomialNB"))
    for last in "RandomForestClassifier", "LogisticRegression", "GradientBoostingRegressor":
        steps = [("columns", new("ColumnTransformer", _COLUMNS)), *_members(last)]
        yield case(f"frame-{last}", "Pipeline", "words" if is_classifier(new(last)) else "value", "frame", steps=steps)
    yield case(
        "imputed", "Pipeline", "binary", "gaps", steps=_members("SimpleImputer", "RobustScaler", "ExtraTreesClassifier")
    )


def _boosters() -> Iterator[tuple[str, Case]]:
    """LightGBM and XGBoost."""
    import lightgbm
    import xgboost

    def each(family: type, settings: dict, targets: list[str], variants: dict[str, dict]) -> Iterator[tuple[str, Case]]:
        name, first = family.__name__, Case(family(**settings), targets[0])
        yield name, first
        yield from ((f"{name}-{target}", replace(first, target=target)) for target in targets[1:])
        yield f"{name}-gaps", replace(first, table="gaps")
        yield from ((f"{name}-{dtype.__name__}", replace(first, dtype=dtype)) for dtype in (np.float64, np.int64))
        for form, more in variants.items():
            table = "categories" if form == "categories" else "gaps"
            yield f"{name}-{form}", replace(first, estimator=family(**settings | more), table=table)

    light = {"verbose": -1, "n_jobs": 1, "min_child_samples": 5}
    variants = {
        "dart": {"boosting_type": "dart"},
        "rf": {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1},
        "goss": {"data_sample_strategy": "goss"},
        "categories": {"categorical_column": [0], "min_data_per_group": 3, "cat_smooth": 1, "max_cat_to_onehot": 2},
    }
    objectives = {name: {"objective": name} for name in ("poisson", "gamma", "tweedie", "quantile", "huber")}
    yield from each(lightgbm.LGBMClassifier, light, ["binary", "sparse classes", "words"], variants)
    yield from each(lightgbm.LGBMRegressor, light, ["value"], variants | objectives)
    yield from each(lightgbm.LGBMRanker, light, ["rank"], {})
    yield "LGBMClassifier-matrix", Case(lightgbm.LGBMClassifier(**light), "classes", options=NO_ZIPMAP)
    yield "LGBMRegressor-split", Case(lightgbm.LGBMRegressor(**light), options={"split": 2})

    variants = {
        "dart": {"booster": "dart"},
        "categories": {"enable_categorical": True, "feature_types": ["c", *"qqqq"]},
    }
    objectives = {name: {"objective": name} for name in ("count:poisson", "reg:gamma", "reg:tweedie")}
    yield from each(xgboost.XGBClassifier, {"n_jobs": 1}, ["binary", "classes"], variants)
    yield from each(xgboost.XGBRegressor, {"n_jobs": 1}, ["value", "values"], variants | objectives)
    yield from each(xgboost.XGBRFClassifier, {"n_jobs": 1}, ["binary", "classes"], {})
    yield from each(xgboost.XGBRFRegressor, {"n_jobs": 1}, ["value"], {})
    yield "XGBRanker", Case(xgboost.XGBRanker(n_jobs=1), "rank")
    yield "XGBClassifier-softmax", Case(xgboost.XGBClassifier(n_jobs=1, objective="multi:softmax"), "classes")
