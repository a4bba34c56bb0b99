from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from engine.harness import TARGETS, Compiled, Free, Machine, noise, weights
from lissom import ops
from lissom.graph import build, pointwise
from lissom.ir.padding import PaddingMode
from lissom.kernels.products import packing
from lissom.kernels.sparse.stream import COLUMNS, stream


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
    with mock.patch("lissom.kernels.windows.winograd.choose", return_value=None):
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
    assert (plan.weight_bytes < 256 * 256) == ("sparse;" in verdict)


@pytest.mark.parametrize(("taps", "stride", "dilation"), [(3, 1, 1), (3, 2, 1), (5, 1, 2), (2, 3, 1), (1, 2, 1)])
def test_every_width_under_a_window(taps, stride, dilation):
    def conv(x):
        window = ops.Window((2, taps), (1, stride), (1, dilation), ((1, 0), (taps // 2 * dilation, 0)))
        y = x.graph.add(ops.Conv(window, channels_last=True), x, pruned(x, 0.9, 11, 2, taps, 21))
        return y + weights(x, 11)

    with mock.patch("lissom.kernels.windows.winograd.choose", return_value=None):
        compiled = forced(conv, (Free(2), Free(3), Free(9), 21), machine=Machine(threads=3, eager=True))
    for width in range(5, 40):
        compiled.check((1 + width % 2, 1 + width % 3, width, 21), peer=width % 10 == 1)


@pytest.mark.parametrize("mode", [PaddingMode.CONSTANT, PaddingMode.WRAP])
@pytest.mark.parametrize("size", [(1,), (30,), (3, 2, 4)])
def test_borders_in_any_number_of_axes(size, mode):
    def conv(x):
        image = build.pad(x, ((0, 0), *[(1, 2)] * len(size), (0, 0)), mode, 1.5)
        window = ops.Window.plain([3] * len(size))
        return x.graph.add(ops.Conv(window, channels_last=True), image, pruned(x, 0.9, 9, *window.kernel, 200))

    with mock.patch("lissom.kernels.windows.winograd.choose", return_value=None):
        compiled = forced(conv, (2, *size, 200))
    assert "border" in compiled.plan.steps[-1].detail
    compiled.check((2, *size, 200))


@pytest.mark.parametrize("rows", [1, 16, 40, 130])
def test_threads_never_change_the_order_of_a_sum(rows):
    x = noise((rows, 300))
    alone, *others = (forced(layer(400, 0.5), x.shape, machine=Machine(threads=n, eager=True)) for n in (1, 2, 5))
    for other in others:
        np.testing.assert_array_equal(other.run(x)[0], alone.run(x)[0])


def test_columns_find_the_partner_that_has_the_same_zeros():
    random = np.random.default_rng(0)
    matrix = (random.random((64, 16)) < 0.5).repeat(2, 1)[:, random.permutation(32)].astype(np.float32)
    pairs = stream(matrix, np.arange(64), np.arange(65), chunk=32, circle=32).heads[..., COLUMNS:].reshape(-1, 2)
    np.testing.assert_array_equal(matrix[:, pairs[:, 0]], matrix[:, pairs[:, 1]])


def test_a_large_cache_does_not_outgrow_the_format():
    machine = Machine(replace(TARGETS["host"], l1_bytes=1 << 20, l2_bytes=64 << 20))
    forced(layer(70_000, 0.99), (3, 16), machine=machine).check((3, 16))
    forced(layer(8, 0.99), (3, 20_000), machine=machine).check((3, 20_000))
