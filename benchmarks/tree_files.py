"""The seeded forests of benchmarks.trees, each in its library's own format and in ONNX."""

import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import zoo

FEATURES = 20
# Each forest's library, estimator, settings and training rows. All are regressors.
FORESTS = {
    "LightGBM, 200 trees of 31 leaves": ("lightgbm", "LGBMRegressor", {"n_estimators": 200, "verbose": -1}, 5000),
    "XGBoost, 100 trees of depth 6": ("xgboost", "XGBRegressor", {"n_estimators": 100, "learning_rate": 0.1}, 5000),
}
# A compiler that writes code for each node would take many minutes over these.
LARGE_FORESTS = {
    "Random forest, 50 of depth 10": ("sklearn", "RandomForestRegressor", {"n_estimators": 50, "max_depth": 10}, 2000),
    "Extra trees, 1,000 of depth 8": ("sklearn", "ExtraTreesRegressor", {"n_estimators": 1000, "max_depth": 8}, 2000),
    "Extra trees, a million nodes": ("sklearn", "ExtraTreesRegressor", {"n_estimators": 100}, 5001),
}
# The names of the libraries' own files.
NATIVE = {"lightgbm": "model.txt", "xgboost": "model.json", "sklearn": "model.pickle"}


def samples(count: int, seed: int) -> np.ndarray:
    """Rows on a grid, so that a threshold's rounding to float32 decides nothing."""
    return np.float32(np.round(np.random.default_rng(seed).standard_normal((count, FEATURES)) * 1024) / 1024)


def folder(name: str) -> Path:
    """Where a forest's files are. They are made on first use."""
    target = zoo.home() / "trees" / "_".join(name.lower().replace(",", "").split())
    if not target.exists():
        print(f"Fitting {name}", file=sys.stderr)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            (partial := Path(scratch, "forest")).mkdir()
            _make(partial, *(FORESTS | LARGE_FORESTS)[name])
            partial.replace(target)
    return target


def _make(target: Path, library: str, family: str, settings: dict, rows: int) -> None:
    import lightgbm
    import onnxmltools
    import skl2onnx
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn import ensemble

    x, rng = samples(rows, seed=0), np.random.default_rng(0)
    y = np.sin(x @ rng.standard_normal(FEATURES) / 3) + x[:, 0] * x[:, 1] + np.abs(x[:, 2]) + rng.normal(0, 0.3, rows)
    module = {"lightgbm": lightgbm, "xgboost": xgboost, "sklearn": ensemble}[library]
    estimator, native = (
        getattr(module, family)(**settings, random_state=0, n_jobs=1).fit(x, y),
        target / NATIVE[library],
    )
    if library == "sklearn":
        native.write_bytes(pickle.dumps(estimator))
        model = skl2onnx.to_onnx(estimator, x[:1], target_opset={"": 21, "ai.onnx.ml": 3})
    else:
        (estimator.booster_ if library == "lightgbm" else estimator).save_model(native)
        convert = getattr(onnxmltools, f"convert_{library}")
        model = convert(estimator, initial_types=[("X", FloatTensorType([None, FEATURES]))])
    (target / "model.onnx").write_bytes(model.SerializeToString())
