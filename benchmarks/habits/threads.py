"""How the worker threads behave."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import cache, partial

import lissom
from benchmarks import zoo
from benchmarks.habits import Effort, Figure
from benchmarks.isolation import fresh_process
from lissom.cli.timing import take_turn

# Many short steps, so its threads meet often.
BUSY_MODEL = "face_landmark"
GRACE_SECONDS = 0.05
BITWISE_MODELS = ("resnet18", "minilm", "selfie_segmentation")


def idle(effort: Effort) -> Iterator[Figure]:
    """Processor time that the workers use from 50 ms after a call, in the worst round. The bar allows for reading two
    clocks."""

    def workers_seconds() -> float:
        return time.process_time() - time.thread_time()

    call, used = _two_thread_call(), []
    for _ in range(effort.rounds):
        call()
        time.sleep(GRACE_SECONDS)
        before = workers_seconds()
        time.sleep(effort.seconds)
        used.append(max(workers_seconds() - before, 0))
    yield Figure(f"{BUSY_MODEL} on two threads, over {effort.seconds} s of rest", max(used) * 1e3, 0.05, "ms")


def sharing(effort: Effort) -> Iterator[Figure]:
    """Two processes with two threads each on two cores: the slower one's time per call over its fair share, which is
    twice the time alone. Best rounds; a round counts by its mean, since a median would hide the stalls."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with fresh_process() as one, fresh_process() as other:

        def slowest(*processes) -> float:
            turns = [process.submit(_mean_seconds, 2 * effort.seconds) for process in processes]
            return max(turn.result() for turn in turns)

        slowest(one, other)  # Both load first.
        alone, together = zip(*((slowest(one), slowest(one, other)) for _ in range(effort.rounds)), strict=True)
    yield Figure(f"{BUSY_MODEL}, over its fair share", min(together) / (2 * min(alone)), 1.3, "x")


def bits(effort: Effort) -> Iterator[Figure]:
    """Outputs at 2 and 5 threads that differ in any bit from those at 1."""
    for name in BITWISE_MODELS:
        first, *others = (lissom.load(zoo.path(name), threads=n).run(zoo.feeds(name)) for n in (1, 2, 5))
        differing = sum(other[key].tobytes() != first[key].tobytes() for other in others for key in first)
        yield Figure(f"{name}, outputs that differ at 2 or 5 threads", differing, 0)


@cache
def _two_thread_call() -> Callable[[], object]:
    return partial(lissom.load(zoo.path(BUSY_MODEL), threads=2).run, zoo.feeds(BUSY_MODEL))


def _mean_seconds(seconds: float) -> float:
    return statistics.fmean(take_turn(_two_thread_call(), seconds))
