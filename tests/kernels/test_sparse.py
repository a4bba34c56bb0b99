from unittest import mock

import numpy as np
import pytest

from engine.harness import TARGETS, Compiled, Free, Machine, noise, weights
from lissom import ops
from lissom.graph import build, pointwise
from lissom.ir.padding import PaddingMode
from lissom.kernels import packing


def pruned(like, zeros, *shape):
    kept = np.random.default_rng(shape).random(shape) >= zeros
    return like.graph.constant(noise(shape, seed=7) * kept)


def layer(columns, zeros=0.8):
    def apply(x):
        return pointwise("relu", x @ pruned(x, zeros, x.shape[-1], columns) + weights(x, columns))

    return apply


def forced(function, *inputs, **options):
    with mock.patch.object(packing, "WORTH_IT", np.inf):
        compiled = Compiled(function, *inputs, **options)
    assert "(sparse;" in compiled.plan.steps[-1].detail
    return compiled


def test_every_number_of_rows():
    compiled = forced(layer(21), (Free(1), 37), machine=Machine(threads=3, eager=True))
    for rows in range(140):
        compiled.check((rows, 37), peer=rows % 20 == 1)


@pytest.mark.parametrize("size", range(16, 25))
def test_every_remainder_of_depth_and_columns(size):
    forced(layer(size - 15), (9 * size - 140, size)).check((9 * size - 140, size))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("zeros", [0.3, 0.99, 1])
def test_several_blocks_and_chunks(target, zeros):
    machine = Machine(target, threads=2, eager=True)
    forced(layer(1100, zeros), (2, 35, 450), machine=machine).check((2, 35, 450))


@pytest.mark.parametrize("size", [int, Free])
@pytest.mark.parametrize(("strides", "dilations"), [((1, 1), (1, 1)), ((2, 1), (1, 2)), ((1, 1), (9, 9))])
def test_convolution(strides, dilations, size):
    def conv(x):
        image = build.pad(x, ((0, 0), (2, 1), (0, 2), (0, 0)), PaddingMode.REFLECT)
        window = ops.Window((3, 2), strides, dilations, ((1, 1), (1, 0)))
        return x.graph.add(ops.Conv(window, channels_last=True), image, pruned(x, 0.95, 13, 3, 2, 19))

    shape = (2, size(21), size(17), 19)
    with mock.patch("lissom.kernels.winograd.choose", return_value=None):
        forced(conv, shape, machine=Machine(threads=2, eager=True)).check(shape)


def test_only_weights_that_are_not_zero_meet_an_infinity():
    x = noise((20, 32))
    x[:, 0] = np.inf
    compiled = forced(lambda x: x @ pruned(x, 0.8, 32, 24), x)
    (result,) = compiled.run(x)
    np.testing.assert_array_equal(np.isinf(result[0]), compiled.graph.nodes[0].inputs[1].constant[0] != 0)
    assert not np.isnan(result).any()


@pytest.mark.parametrize(
    ("zeros", "exact", "verdict"), [(0.9, False, "(sparse; 90% zeros"), (0.3, False, "(dense;"), (0.9, True, "tile")]
)
def test_the_plan_gives_the_choice_and_its_reason(zeros, exact, verdict):
    plan = Compiled(layer(256, zeros), (128, 256), machine=Machine(exact=exact)).plan
    assert verdict in plan.steps[0].detail
    assert (plan.weights.nbytes < 256 * 256) == ("sparse;" in verdict)
