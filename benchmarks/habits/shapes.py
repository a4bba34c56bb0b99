"""What changing shapes cost."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import lissom
from benchmarks import zoo
from benchmarks.habits import Effort, Figure, graphs
from lissom.model import programs

LONGEST = 512
LENGTHS = np.unique(np.geomspace(1, LONGEST - 1, 24).round().astype(int))
# Past this length, the noise in one call can exceed the bar.
SHORT = 32
LARGEST_BATCH = (16, 64)


def unseen(effort: Effort) -> Iterator[Figure]:
    """MiniLM's first call at a length less its second, once 512 tokens have run. Each round loads afresh and shuffles
    the lengths; a call counts by its best round, in processor time on one thread."""
    rng, compiled = np.random.default_rng(0), 0
    seconds = np.empty((effort.rounds, len(LENGTHS), 2))
    for timings in seconds:
        model = lissom.load(zoo.path("minilm"), threads=1)
        model.run(_tokens(LONGEST))
        known = set(programs(model))
        for index in rng.permutation(len(LENGTHS)):
            feeds = _tokens(LENGTHS[index])
            timings[index] = [_processor_seconds(model, feeds) for _ in range(2)]
        compiled += len(set(programs(model)) - known)
    first, second = seconds.min(axis=0).T
    extra, short = (first - second) * 1e3, LENGTHS <= SHORT
    yield Figure(f"first call less second, worst of the lengths 1 to {SHORT}", extra[short].max(), 1, "ms")
    yield Figure(f"first call less second, median of those up to {LENGTHS[-1]}", np.median(extra[~short]), 1, "ms")
    yield Figure("programs compiled for unseen lengths", compiled, 0)


def memory(effort: Effort) -> Iterator[Figure]:
    """Growth of resident memory over calls of random batch and length, once the largest has run. Linux only."""
    model, rng = lissom.load(graphs.conformer(100)), np.random.default_rng(0)
    largest = rng.random((*LARGEST_BATCH, graphs.WIDTH), np.float32)

    def resident_after(calls: int) -> int:
        for _ in range(calls):
            rows, length = rng.integers(1, LARGEST_BATCH, endpoint=True)
            model(largest[:rows, :length])
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    model(largest)
    settled = resident_after(100)
    yield Figure(f"growth over {effort.calls:,} calls", (resident_after(effort.calls) - settled) / 1e6, 1, "MB")


def _tokens(length: int) -> dict[str, np.ndarray]:
    return {name: np.resize(x, (1, length)) for name, x in zoo.feeds("minilm").items()}


def _processor_seconds(model: lissom.model.Model, feeds: dict[str, np.ndarray]) -> float:
    start = time.thread_time()
    model.run(feeds)
    return time.thread_time() - start
