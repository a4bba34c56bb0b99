"""Drawing problems. They are the same on every run; LISSOM_TEST_EFFORT=20 tries twenty times as many."""

import math
import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from engine.harness import TARGETS, Free, Machine, weights
from lissom.graph import pointwise
from lissom.ir.padding import PaddingMode


def examples(count):
    return settings(
        max_examples=math.ceil(count * float(os.environ.get("LISSOM_TEST_EFFORT", "1"))),
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )


def sizes(low, high):
    """A size, which now and then the compiler is not told."""
    return st.builds(lambda kind, size: kind(size), st.sampled_from([int, int, Free]), st.integers(low, high))


def shapes(low=1, high=6, longest=70, ranks=(1, 4)):
    """Short axes, and one anywhere among them that may span several vectors."""
    return st.builds(
        lambda short, long, at: (*short[:at], long, *short[at:]),
        st.lists(sizes(low, high), min_size=ranks[0] - 1, max_size=ranks[1] - 1),
        sizes(low, longest),
        st.integers(0, ranks[1]),
    )


def each(strategy, count):
    return st.tuples(*[strategy] * count)


def widths(low, high, rank):
    return each(each(st.integers(low, high), 2), rank)


def plain(y):
    return y


def bias_and_relu(y):
    return pointwise("relu", y + _along(y, -1))


def scale_per_row(y):
    return y * _along(y, max(y.rank - 2, 0))


def _along(y, axis):
    length = y.shape[axis]
    return weights(y, length if isinstance(length, int) else 1, *[1] * (y.rank - 1 - y.axis(axis)))


machines = st.builds(
    Machine, st.sampled_from(["host", *TARGETS]), threads=st.sampled_from([1, 1, 2, 5]), eager=st.just(True)
)
epilogues = st.sampled_from([plain, bias_and_relu, scale_per_row])
padding_modes = st.sampled_from(PaddingMode)
