"""One engine running one model in a process of its own, so that its threads and its memory are its own."""

import importlib.util
import os
import pickle
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np


class EngineError(Exception):
    """The engine refused the model, or its process died."""


class Contestant:
    """The race's end of the pipe. Each method calls its namesake in `Worker`."""

    def __init__(self) -> None:
        # An empty cache, so that every load is a first load.
        self._cache = tempfile.TemporaryDirectory()
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # NumPy's BLAS starts threads that spin, and no engine uses it.
            env=os.environ
            | {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1", "LISSOM_CACHE_DIR": self._cache.name},
        )

    def load(self, engine: str, path: Path, feeds: dict, threads: int, **options: object) -> tuple[float, dict]:
        return self._ask("load", engine, path, feeds, threads, options)

    def answer(self, samples: list[dict]) -> list[dict]:
        return self._ask("answer", samples)

    def take_turn(self, seconds: float) -> float:
        return self._ask("take_turn", seconds)

    def peak_bytes(self) -> int:
        return self._ask("peak_bytes")

    def close(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError):
            self._process.communicate()
        self._cache.cleanup()

    def _ask(self, method: str, *arguments):
        try:
            pickle.dump((method, arguments), self._process.stdin)
            self._process.stdin.flush()
            failure, answer = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            failure = f"the process ended with status {self._process.wait()}"
        if failure:
            raise EngineError(failure)
        return answer


class Worker:
    def __init__(self) -> None:
        self._timing = _without_lissom("cli/timing.py")

    def load(self, engine: str, path: Path, feeds: dict, threads: int, options: dict) -> tuple[float, dict]:
        """The seconds from importing the engine to its first outputs, and those outputs. `options` are Lissom's."""
        if hasattr(os, "sched_setaffinity"):
            # On a shared machine each core has its own neighbours, so all engines get the same ones.
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
        start = time.perf_counter()
        if engine == "lissom":
            import lissom

            run = lissom.load(path, threads=threads, **options).run
            run(feeds)
        else:
            peers = _without_lissom("checking/peers.py")
            run = (peers.PEERS | peers.VARIANTS)[engine].load(path, feeds, threads)
        seconds = time.perf_counter() - start
        self._run, self._call = run, lambda: run(feeds)
        # Every engine is now on its second run, which matters to a model with state.
        return seconds, self.answer([feeds])[0]

    def answer(self, samples: list[dict]) -> list[dict]:
        outputs = [as_arrays(self._run(feeds)) for feeds in samples]
        self._timing.wait_until_idle()
        return outputs

    def take_turn(self, seconds: float) -> float:
        return statistics.median(self._timing.take_turn(self._call, seconds))

    def peak_bytes(self) -> int:
        if sys.platform == "linux":
            # Linux's ru_maxrss starts from the parent's.
            return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def as_arrays(outputs: dict) -> dict[str, np.ndarray]:
    """Copies of the outputs. A ZipMap's dictionaries become a matrix of scores, and one of their labels."""
    arrays = {}
    for name, output in outputs.items():
        if isinstance(output, list) and output and isinstance(output[0], dict):
            labels = [sorted(row) for row in output]
            arrays[name] = np.array([[row[key] for key in keys] for row, keys in zip(output, labels, strict=True)])
            arrays[f"{name} labels"] = np.array(labels)
        else:
            arrays[name] = np.array(output)
    return arrays


def _without_lissom(module: str) -> SimpleNamespace:
    """One of Lissom's modules, without importing the package: LLVM must not count towards a peer's memory."""
    package = Path(importlib.util.find_spec("lissom").origin).parent
    return SimpleNamespace(**runpy.run_path(str(package / module)))


def _serve() -> None:
    # Engines may print, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    worker = Worker()
    while sys.stdin.buffer.peek():
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = None, getattr(worker, method)(*arguments)
        except Exception as error:
            reply = f"{type(error).__name__}: {error}", None
        pickle.dump(reply, answers)
        answers.flush()


if __name__ == "__main__":
    _serve()
