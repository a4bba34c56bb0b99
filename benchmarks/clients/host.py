"""A process in which one client runs on one engine."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.machinery import ExtensionFileLoader, PathFinder
from pathlib import Path
from typing import Any

from benchmarks.clients.jobs import CLIENTS
from benchmarks.isolation import fresh_process

ENGINES = ("lissom", "onnxruntime")

# These belong to the child.
_sessions: list[Any] = []
_job: Callable[[Any], Any]


@dataclass(frozen=True)
class Evidence:
    # The packages whose sessions the client made.
    packages: set[str]
    has_onnxruntime_library: bool
    # For each of Lissom's sessions, how many programs it has compiled.
    programs: list[int]


class _WithoutOnnxRuntime(PathFinder):
    """Finds modules and distributions as if ONNX Runtime were not installed. No client may need it."""

    @classmethod
    def find_spec(cls, name: str, *where: Any) -> Any:
        return None if name == "onnxruntime" else super().find_spec(name, *where)

    @classmethod
    def find_distributions(cls, context: Any) -> Any:
        return [] if context.name == "onnxruntime" else super().find_distributions(context)


class Host:
    def __init__(self, process: Executor, start_seconds: float) -> None:
        self._process = process
        # From before the imports to the end of the first job.
        self.start_seconds = start_seconds

    def work(self, inputs: list[Any]) -> tuple[list[Any], float]:
        """The jobs' results, and the seconds that they took."""
        # Until the other engine's workers have stopped spinning.
        time.sleep(0.2)
        return self._process.submit(_work, inputs).result()

    def evidence(self) -> Evidence:
        return self._process.submit(_evidence).result()


@contextmanager
def hosted(client: str, engine: str, threads: int, cache: Path, first: Any) -> Iterator[Host]:
    with fresh_process() as process:
        yield Host(process, process.submit(_start, client, engine, threads, cache, first).result())


def prepared(client: str, folder: Path) -> list[Any]:
    with fresh_process() as process:
        return process.submit(_prepare, client, folder).result()


def _prepare(client: str, folder: Path) -> list[Any]:
    CLIENTS[client].fetch()
    return CLIENTS[client].prepare(folder)


def _start(client: str, engine: str, threads: int, cache: Path, first: Any) -> float:
    global _job
    os.environ["LISSOM_CACHE_DIR"] = str(cache)
    start = time.perf_counter()
    if engine == "lissom":
        sys.meta_path[sys.meta_path.index(PathFinder)] = _WithoutOnnxRuntime
        import lissom.compat.onnxruntime

        lissom.compat.onnxruntime.install(**CLIENTS[client].options)
    import onnxruntime

    class Session(onnxruntime.InferenceSession):
        """Some clients have no setting for threads, and the engines' defaults may differ."""

        def __init__(self, model: Any, sess_options: Any = None, **others: Any) -> None:
            options = sess_options or onnxruntime.SessionOptions()
            options.intra_op_num_threads = options.intra_op_num_threads or threads
            super().__init__(model, options, **others)
            _sessions.append(self)

    onnxruntime.InferenceSession = Session
    _job = CLIENTS[client].load()
    _job(first)
    return time.perf_counter() - start


def _work(inputs: list[Any]) -> tuple[list[Any], float]:
    start = time.perf_counter()
    results = list(map(_job, inputs))
    return results, time.perf_counter() - start


def _evidence() -> Evidence:
    from lissom.model import Model, programs

    packages = {session.run.__module__.partition(".")[0] for session in _sessions}
    native = sys.modules["onnxruntime.capi.onnxruntime_pybind11_state"]
    counts = [len(programs(session._sess)) for session in _sessions if isinstance(session._sess, Model)]
    return Evidence(packages, isinstance(native.__loader__, ExtensionFileLoader), counts)
