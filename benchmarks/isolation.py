"""Calling functions in another process, whose threads, memory and imports are its own."""

import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager


@contextmanager
def fresh_process() -> Iterator[ProcessPoolExecutor]:
    """Run calls in one new interpreter, which starts with an empty cache."""
    # NumPy's BLAS starts threads that spin, and no engine uses it. It reads this before any initializer could run.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _use_cache, (cache,)) as process,
    ):
        yield process


def _use_cache(folder: str) -> None:
    os.environ["LISSOM_CACHE_DIR"] = folder
