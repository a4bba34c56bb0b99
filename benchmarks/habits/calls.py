"""What a call costs besides its arithmetic."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

import lissom
from benchmarks import zoo
from benchmarks.habits import Effort, Figure, graphs
from lissom.cli.timing import take_turn

BATCH = 8
PICTURE_SIDE = 192


def overhead(effort: Effort) -> Iterator[Figure]:
    """A whole call of one Relu on 16 numbers: the median call of the best round."""
    x = np.ones((1, 16), np.float32)
    for kind, shape in ("fixed", [1, 16]), ("symbolic", ["batch", 16]):
        model = lissom.load(graphs.one_operator(shape))
        named, positional = _best_rounds([partial(model.run, {"x": x}), partial(model, x)], effort)
        yield Figure(f"model.run(feeds), {kind} shape", named * 1e6, 10, "us")
        yield Figure(f"model(x), {kind} shape", positional * 1e6, 10, "us")


def batch(effort: Effort) -> Iterator[Figure]:
    """Time per item in a batch of 8 over that in a batch of 1, on one thread, taking turns."""
    samples = {name: zoo.feeds(name) for name in ("minilm", "ppocr_rec")}
    samples["ppocr_det"] = {"x": zoo.feeds("ppocr_det")["x"][..., :PICTURE_SIDE, :PICTURE_SIDE].copy()}
    for name, one in samples.items():
        model, many = lissom.load(zoo.path(name), threads=1), {key: x.repeat(BATCH, 0) for key, x in one.items()}
        single, batched = _best_rounds([partial(model.run, one), partial(model.run, many)], effort)
        yield Figure(f"{name}, batch {BATCH} over batch 1, per item", batched / BATCH / single, 1, "x")


def _best_rounds(calls: Sequence[Callable[[], object]], effort: Effort) -> list[float]:
    rounds = [[statistics.median(take_turn(call, effort.seconds)) for call in calls] for _ in range(effort.rounds)]
    return np.min(rounds, axis=0).tolist()
