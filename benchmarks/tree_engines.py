"""The engines of benchmarks.trees. Each takes a forest's folder, and the file in it that its library wrote."""

import pickle
import runpy
import statistics
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.remote import ROOT

# A peer's environment need not have Lissom.
take_turn = runpy.run_path(str(ROOT / "src/lissom/cli/timing.py"))["take_turn"]


class Engine:
    """A subclass gives `load(native)` and `predict(x)`."""

    # The engine gets its rows in the type that it computes in.
    dtype = np.float32

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def answer(self, x: np.ndarray) -> np.ndarray:
        return np.ravel(self.predict(x.astype(self.dtype)))

    def time_calls(self, x: np.ndarray, seconds: float) -> float:
        return statistics.median(take_turn(partial(self.predict, x.astype(self.dtype)), seconds))

    def threads_for(self, x: np.ndarray) -> int:
        """For the libraries that would start threads for a single row."""
        return min(self.threads, len(x))


class Lissom(Engine):
    def __init__(self, threads: int) -> None:
        import lissom

        self._load = partial(lissom.load, threads=threads, fallback=False, cache=False)

    def load(self, native: Path) -> None:
        self._run = self._load(native.with_name("model.onnx")).run

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self._run({"X": x})["variable"]


class OnnxRuntime(Engine):
    def __init__(self, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._load = partial(onnxruntime.InferenceSession, sess_options=options, providers=["CPUExecutionProvider"])

    def load(self, native: Path) -> None:
        self._run = self._load(native.with_name("model.onnx")).run

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self._run(["variable"], {"X": x})[0]


class Library(Engine):
    """The fastest form of `predict` in the library that fitted the forest."""

    def load(self, native: Path) -> None:
        if native.suffix == ".txt":
            import lightgbm

            booster = lightgbm.Booster(model_file=native)
            self.predict = lambda x: booster.predict(x, num_threads=self.threads_for(x))
        elif native.suffix == ".json":
            import xgboost

            self.predict = xgboost.Booster({"nthread": self.threads}, model_file=native).inplace_predict
        else:
            forest = pickle.loads(native.read_bytes())

            def predict(x: np.ndarray) -> np.ndarray:
                forest.n_jobs = self.threads_for(x)
                return forest.predict(x)

            self.predict = predict


class Lleaves(Engine):
    dtype = np.float64

    def __init__(self, threads: int) -> None:
        import lleaves

        self.threads, self._lleaves = threads, lleaves

    def load(self, native: Path) -> None:
        self._model = self._lleaves.Model(native)
        self._model.compile(native.with_name("lleaves.o"), fcodemodel="small")

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self._model.predict(x, self.threads_for(x))


class TL2cgen(Engine):
    def __init__(self, threads: int) -> None:
        import tl2cgen
        import treelite

        self.threads, self._tl2cgen, self._treelite = threads, tl2cgen, treelite

    def load(self, native: Path) -> None:
        if not (library := native.with_name("tl2cgen.so")).exists():
            frontend = self._treelite.frontend
            read = frontend.load_lightgbm_model if native.suffix == ".txt" else frontend.load_xgboost_model
            # Its quantised thresholds send some rows of XGBoost's forest to the wrong leaf.
            settings = {"quantize": int(native.suffix == ".txt"), "parallel_comp": 8}
            self._tl2cgen.export_lib(read(native), "gcc", library, settings, options=["-march=native"])
        self._predictors = {n: self._tl2cgen.Predictor(library, nthread=n) for n in {1, self.threads}}
        self.dtype = self._predictors[1].threshold_type

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self._predictors[self.threads_for(x)].predict(self._tl2cgen.DMatrix(x))
