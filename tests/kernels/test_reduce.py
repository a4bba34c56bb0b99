"""Reductions, softmax and normalisation."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.harness import EXACT, Compiled, Free, Machine, check, noise
from engine.strategies import epilogues, examples, machines, shapes
from lissom import ops
from lissom.graph import build

KINDS = ["sum", "mean", "prod", "min", "max"]
SUBSETS = [axes for count in range(1, 5) for axes in itertools.combinations(range(4), count)]


def some_axes(rank):
    return st.sets(st.integers(0, rank - 1), min_size=1).map(sorted).map(tuple)


def softmax(x, axis=-1, log=False):
    return x.graph.add(ops.Softmax(x.axis(axis), log), x)


def norm(x, axes=(-1,), centred=True):
    return x.graph.add(ops.Norm(x.axes(axes), 1e-2, centred), x)


@pytest.mark.parametrize("axes", SUBSETS, ids=str)
def test_every_subset_of_axes(axes):
    for shape in ((3, 5, 7, 19), (Free(3), 5, Free(7), Free(19))):
        check(lambda x: (build.reduce("mean", x, axes), build.reduce("max", x, axes)), shape)


@examples(30)
@given(st.data(), shapes(), st.sampled_from(KINDS), epilogues, machines)
def test_reducing_a_transposed_view(data, shape, kind, epilogue, machine):
    axes, order = data.draw(some_axes(len(shape))), data.draw(st.permutations(range(len(shape))))
    # Factors near 1 keep a long product in range.
    factor, offset = (0.01, 1) if kind == "prod" else (1, 0.5)

    def layer(x):
        return epilogue(build.reduce(kind, (x * factor + offset).transpose(order), axes))

    check(layer, shape, machine=machine)


@examples(20)
@given(st.data(), shapes(), st.booleans(), epilogues, machines)
def test_softmax(data, shape, log, epilogue, machine):
    axis, order = data.draw(st.integers(0, len(shape) - 1)), data.draw(st.permutations(range(len(shape))))
    check(lambda x: epilogue(softmax(x.transpose(order), axis, log)), shape, machine=machine)


@examples(20)
@given(st.data(), shapes(), st.booleans(), epilogues, machines)
def test_norm(data, shape, centred, epilogue, machine):
    axes, order = data.draw(some_axes(len(shape))), data.draw(st.permutations(range(len(shape))))
    check(lambda x: epilogue(norm(x.transpose(order), axes, centred)), shape, machine=machine)


def all_three(x, axis):
    return build.reduce("sum", x, [axis]), build.reduce("min", x, [axis]), softmax(x, axis), norm(x, [axis])


@pytest.mark.parametrize("axis", [0, 1])
def test_every_remainder_of_a_symbolic_row(axis):
    layers = Compiled(lambda x: all_three(x, axis), (None, None))
    for length in range(1, 66):
        layers.check((3, length))


@pytest.mark.parametrize("length", [*range(1, 18), 31, 33, 63])
def test_remainders_of_a_static_row(length):
    check(lambda x: all_three(x, 0) + all_three(x, 1), (3, length))


@pytest.mark.parametrize(("target", "length"), [("host", 2), ("host", 3), ("wide", 6)])
def test_every_remainder_of_many_short_rows(target, length):
    layers = Compiled(lambda x: all_three(x, 1), (None, length), machine=Machine(target))
    for rows in range(19):
        layers.check((rows, length), peer=False)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (Free(0), Free(3)), (Free(3), Free(0))], ids=str)
def test_empty_axes(shape):
    def layers(x):
        reductions = (build.reduce(kind, x, axes) for kind in KINDS for axes in ([0], [1], [0, 1]))
        return *reductions, softmax(x, 0), softmax(x, 1), norm(x, [0]), norm(x, [1])

    check(layers, shape, peer=False)


@pytest.mark.parametrize("dtype", ["f8", "i1", "u1", "i4", "i8", "u8", "?"])
def test_other_dtypes(dtype):
    kinds = {"f8": KINDS, "?": ["min", "max"]}.get(dtype, ["sum", "prod", "min", "max"])
    for axis in (0, 1):
        check(lambda x: tuple(build.reduce(kind, x, [axis]) for kind in kinds), (3, Free(21)), dtype=dtype, peer=False)  # noqa: B023


def test_extremes_keep_nan_wherever_it_stands():
    x = np.where(np.eye(41, 37), np.nan, noise((41, 37))).astype("f4")
    layers = [(kind, [axis]) for kind in ("min", "max") for axis in (0, 1)]
    check(lambda x: tuple(build.reduce(kind, x, axes) for kind, axes in layers), x, tolerance=EXACT, peer=False)


@pytest.mark.parametrize("log", [False, True])
def test_softmax_of_masked_huge_and_spoilt_rows(log):
    x = noise((6, 19))
    x[0, ::2], x[1], x[2, 18], x[3, 3] = -np.inf, -np.inf, np.nan, np.inf
    x[4] += 1e4
    x[5] -= 1e4
    check(lambda x: softmax(x, log=log), x, peer=False)


def test_norm_of_values_far_from_zero():
    check(norm, np.tile(np.float32([4095, 4097]), (2, 32)))


@pytest.mark.parametrize("shape", [(1 << 20, 1), (1 << 20, 3), (Free(1 << 20), 1)], ids=str)
def test_a_long_sum_does_not_drift(shape):
    x = np.full(shape, 0.1, "f4")
    x[::2] = 0.3
    Compiled(lambda x: (build.reduce("sum", x, [0]), norm(x, [0])), shape).check(x, peer=False)


@pytest.mark.parametrize("shape", [(2, 513, 9), (Free(3), Free(1025), 3), (3, 2, 16_411), (2, 2, Free(8193))], ids=str)
def test_sweeps_of_several_runs(shape):
    def layers(x):
        x = build.slice_axis(x, 0, None, None, -1)
        return *all_three(x, 1), *all_three(x, 2), norm(x, [0, 1]), norm(x, [0, 2])

    check(layers, shape)
