"""An engine in a process of its own, under whichever Python has its package."""

import importlib
import os
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


class Remote:
    """An engine in a new process. Calling it calls one of the engine's methods."""

    def __init__(self, python: str, engine: type, threads: int, **options) -> None:
        # NumPy's BLAS starts threads that spin, and no engine uses it.
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
        command, pipe = [python, "-m", __name__], subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=ROOT, env=environment)
        self._name = engine.__name__
        try:
            self(engine.__module__, self._name, threads, options)
        except BaseException:
            self.close()
            raise

    def __call__(self, *request):
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        try:
            answer = pickle.load(self._process.stdout)
        except EOFError:
            raise SystemExit(f"{self._name} ended with status {self._process.wait()} in {request[0]}") from None
        if isinstance(answer, ModuleNotFoundError):
            raise answer
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def serve() -> None:
    """Make the engine that the first request names, and answer the others with its methods."""
    # Libraries print, so the answers get the pipe to themselves.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    # A peer's environment need not have Lissom.
    wait_until_idle = runpy.run_path(str(ROOT / "src/lissom/cli/timing.py"))["wait_until_idle"]
    module, name, threads, options = pickle.load(sys.stdin.buffer)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
    try:
        engine, answer = getattr(importlib.import_module(module), name)(threads, **options), None
    except ModuleNotFoundError as missing:
        answer = missing
    while True:
        wait_until_idle()
        pickle.dump(answer, answers)
        answers.flush()
        method, *arguments = pickle.load(sys.stdin.buffer)
        answer = getattr(engine, method)(*arguments)


if __name__ == "__main__":
    serve()
