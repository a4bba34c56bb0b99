"""Cutting steps into tasks for many threads."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.harness import EMULATED, Free, Machine, graph_of, noise, weights
from lissom import ops
from lissom.ir import dims
from lissom.kernels.core.tasks import Axis, split
from lissom.runtime.program import Program


def lengths_at(size, likely, threads, cycles, **rules):
    """The length of a task along an axis that is static, and along one that is open and turns out the same."""

    def at(dim, n):
        return dims.static(dims.substitute(dim, {"n": n}))

    return [
        at(*split(threads, lambda dim: max(at(dim, likely), 1), lambda n: n * cycles, [Axis(count, **rules)]), size)
        for count in (size, dims.symbol("n"))
    ]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 5000), st.integers(1, 500), st.integers(1, 256), st.integers(1, 10**5), st.integers(1, 8))
def test_parts_are_whole_units_and_fit_their_scratch(size, likely, threads, cycles, unit):
    for length in lengths_at(size, likely, threads, cycles, unit=unit, most=7 * unit):
        assert length in range(unit, 8 * unit, unit)


@pytest.mark.parametrize("threads", [2, 16, 64])
def test_an_axis_that_is_likely_to_be_short_is_shared_out_if_it_turns_out_long(threads):
    assert max(lengths_at(10**6, 40, threads, 120)) <= 10**6 // threads
    assert min(lengths_at(8, 40, threads, 120)) >= 8


def product(x):
    return x @ weights(x, 384, 384)


def convolution(stride):
    window = ops.Window((3, 3), (stride, stride), (1, 1), ((1, 1), (1, 1)))
    return lambda x: x.graph.add(ops.Conv(window, channels_last=True), x, weights(x, 64, 3, 3, 64))


LAYERS = {
    "product": (product, (128, 384)),
    "product with open rows": (product, (Free(128), 384)),
    "direct convolution": (convolution(2), (1, 56, 56, 64)),
    "Winograd, in one step or three": (convolution(1), (1, 28, 28, 64)),
}


@pytest.mark.skipif(bool(EMULATED), reason="it runs plans in this process")
@pytest.mark.parametrize(("layer", "shape"), LAYERS.values(), ids=LAYERS)
def test_32_threads_all_get_tasks_and_give_the_same_bits_as_one(layer, shape):
    one, many = (Program(Machine(threads=n).compile(graph_of(layer, shape)), min(n, 2)) for n in (1, 32))
    x = noise(tuple(map(int, shape)))
    assert many.run([x])[0].tobytes() == one.run([x])[0].tobytes()
    sizes = many.idle[-1].symbols()
    assert max(dims.static(dims.substitute(step.tasks, sizes)) for step in many.steps) >= 32
