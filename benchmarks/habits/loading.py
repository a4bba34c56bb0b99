"""How long a load takes."""

import time
from collections.abc import Iterator
from contextlib import closing

import numpy as np

import lissom
from benchmarks import zoo
from benchmarks.contestant import Contestant
from benchmarks.habits import Effort, Figure, graphs

GROWTH = 10
FIRST_LOAD_BARS = {"resnet50": 10, "piper": 30}


def scaling(effort: Effort) -> Iterator[Figure]:
    """Processor time per added node to load and run a graph of 20,000 nodes, over that for 2,000. Linear growth
    gives 1 and quadratic 10; the bar leaves room for noise and colder caches."""
    _load(1)  # Imports are not the graph's cost.
    (base, fixed), (few, short), (many, long) = map(_load, (1, effort.nodes, GROWTH * effort.nodes))
    # Every layer has the same kernels. Left in, the fixed cost of compiling them would hide a steeper growth.
    early, late = (short - fixed) / (few - base), (long - fixed) / (many - base)
    what = f"time per added node: {many:,} nodes in {long:.1f} s over {few:,} in {short:.1f} s"
    yield Figure(what, late / early, 1.5, "x")


def first_load(effort: Effort) -> Iterator[Figure]:
    """From importing Lissom to the first outputs, in a new process with an empty cache."""
    for name, bar in FIRST_LOAD_BARS.items():
        with closing(Contestant()) as contestant:
            seconds, _ = contestant.load("lissom", zoo.path(name), zoo.feeds(name), threads=2)
        yield Figure(name, seconds, bar, "s")


def _load(nodes: int) -> tuple[int, float]:
    """The number of nodes in a graph of about this size, and the seconds to its first output."""
    proto = graphs.conformer(nodes)
    content, start = proto.SerializeToString(), time.process_time()
    lissom.load(content, threads=1, cache=False)(np.ones((1, 8, graphs.WIDTH), np.float32))
    return len(proto.graph.node), time.process_time() - start
