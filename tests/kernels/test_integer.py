"""Sums of integers must be exact, whichever instruction takes them."""

from dataclasses import replace
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

from engine.harness import EXACT, RICHEST, TARGETS, Compiled, Free, Machine, check, noise
from lissom import ops
from lissom.codegen.arch import dots
from lissom.ir.dtypes import I8, I16, U8
from lissom.ir.padding import Padding, PaddingMode
from lissom.kernels.windows import winograd
from lissom.lowerings.quantization import centred, dequantize

DOTS = {dot.name: dot for dot in [*RICHEST.arch.dots, dots.SINGLES]}


def integers(shape, dtype, spread=None, seed=0):
    """Over the type's whole range, with many at its ends; or, given `spread`, as trained weights are."""
    random, (low, high) = np.random.default_rng([seed, *shape]), ops.quantize.integer_range(np.dtype(dtype))
    middle, spread = (low + high) / 2, spread or (high - low) / 2
    return np.clip(np.rint(random.normal(middle, spread, shape)), low, high).astype(np.int32).astype(dtype)


def less(x, zero):
    return centred(x, x.graph.constant(zero, x.dtype))


def product(w, x_zero=0, w_zero=0):
    return lambda x: less(x, x_zero) @ less(x.graph.constant(w), w_zero)


def conv(w, x_zero=0, w_zero=0, groups=1, **window):
    op = ops.Conv(replace(ops.Window.plain(w.shape[1:-1]), **window), groups, channels_last=True)
    return lambda x: x.graph.add(op, less(x, x_zero), less(x.graph.constant(w), w_zero))


def with_dot(name, function, *inputs, **settings):
    machine = Machine(RICHEST, **settings)
    with mock.patch.object(type(TARGETS["host"].arch), "dots", [DOTS[name]]):
        compiled = Compiled(function, *inputs, dtype=TARGETS["host"].arch.byte_type, machine=machine)
    assert any(name in step.detail for step in compiled.plan.steps)
    return compiled


def exactly(function, x, machine=Machine()):  # noqa: B008
    compiled = Compiled(function, x, machine=machine)
    compiled.check(x, peer=False, tolerance=EXACT)
    return " ".join(f"{step.kernel} {step.detail}" for step in compiled.plan.steps)


@pytest.mark.parametrize("name", DOTS)
@pytest.mark.parametrize("rows", [1, 37])
def test_the_largest_products_do_not_saturate(name, rows):
    w = np.tile(np.array([127, -128, 127, 1], I8), (64, 10))
    (sums,) = with_dot(name, product(w), x := np.full((rows, 64), 255, U8)).run(x)
    assert sums[-1, :4].tolist() == [64 * 255 * 127, 64 * 255 * -128, 64 * 255 * 127, 64 * 255]


@pytest.mark.parametrize("name", DOTS)
@pytest.mark.parametrize(("depth", "columns"), [(1, 1), (3, 9), (6, 17), (13, 24), (40, 70), (71, 131)])
def test_every_remainder_with_any_number_of_rows(name, depth, columns):
    w = integers((depth, columns), I8, 45)
    compiled = with_dot(name, product(w, 3), (Free(1), depth), threads=2, eager=True)
    for rows in range(14):
        compiled.check(integers((rows, depth), TARGETS["host"].arch.byte_type), peer=False)


@pytest.mark.parametrize("name", DOTS)
@pytest.mark.parametrize("zero", [0, 131, 255])
def test_weights_that_leave_8_bits_once_centred(name, zero):
    x = integers((9, 48), I8)
    with_dot(name, product(integers((48, 20), U8), -7, zero), x).check(x, peer=False)


WINDOWS = {
    "three channels": (3, (3, 3), 1, {"strides": (2, 2), "pads": ((0, 1), (0, 1))}),
    "padded": (8, (3, 3), 1, {"pads": ((1, 1), (2, 1)), "strides": (1, 2)}),
    "dilated": (5, (2, 3), 1, {"dilations": (9, 2), "pads": ((5, 5), (0, 0))}),
    "groups": (6, (1, 5), 2, {"pads": ((0, 0), (2, 2))}),
    "reflected": (4, (3, 1), 1, {"border": Padding(((1, 2), (0, 0)), PaddingMode.REFLECT), "pads": ((1, 0), (0, 0))}),
    "whole width": (1, (4, 11), 1, {}),
    "strided 1x1": (10, (1, 1), 1, {"strides": (2, 2)}),
}


@pytest.mark.parametrize("name", DOTS)
@pytest.mark.parametrize("case", WINDOWS)
def test_windows_are_padded_with_the_zero_point(name, case):
    channels, kernel, groups, window = WINDOWS[case]
    x, w = integers((2, 9, 11, channels * groups), I8), integers((18, *kernel, channels), I8, 50)
    with_dot(name, conv(w, -100, groups=groups, **window), x).check(x, peer=False)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [U8, I8, I16])
def test_every_target(target, dtype):
    machine, x = Machine(target, threads=3, eager=True), integers((1, 10, 7, 40), dtype)
    exactly(product(integers((40, 150), I8, 20), 5), x, machine)
    exactly(conv(integers((33, 3, 3, 40), I8, 30), 5, pads=((1, 1), (1, 1)), strides=(2, 1)), x, machine)
    exactly(conv(integers((40, 3, 3, 1), U8), 5, 9, groups=40, pads=((1, 1), (1, 1))), x, machine)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("size", "kernel", "channels"), [((17, 22), (3, 3), 34), ((40, 41), (3, 3), 64), ((1, 150), (1, 3), 96)]
)
def test_winograd_is_exact_even_at_the_extremes(target, size, kernel, channels):
    x, w = integers((1, *size, channels), I8), integers((40, *kernel, channels), I8)
    x[:, :8], w[0], w[1] = 127, 127, -128
    layer = conv(w, -128, pads=((kernel[0] // 2,) * 2, (1, 1)))
    with mock.patch.object(winograd, "fewest_cycles", lambda *_: np.inf):
        assert "winograd" in exactly(layer, x, Machine(target, threads=2))


def test_winograd_is_not_used_where_sums_could_overflow():
    x, w = np.full((1, 16, 16, 128), 255, U8), np.full((32, 3, 3, 128), 127, I8)
    with mock.patch.object(winograd, "fewest_cycles", lambda *_: np.inf):
        assert "winograd" not in exactly(conv(w, pads=((1, 1), (1, 1))), x)


@pytest.mark.parametrize("zero", [[77], [77, 200]], ids=["for all", "for each item"])
def test_a_zero_point_that_is_data(zero):
    w = integers((7, 3, 3, 5), I8)

    def layer(x, zero):
        op = ops.Conv(replace(ops.Window.plain((3, 3)), pads=((1, 1), (0, 2))), channels_last=True)
        return x.graph.add(op, centred(x, zero), centred(x.graph.constant(w)))

    check(layer, integers((2, 6, 6, 5), U8), np.array(zero, U8), peer=False)


def test_sums_beyond_32_bits_are_right_as_real_numbers():
    def layer(x):
        one = x.graph.constant(np.float32(1))
        return dequantize(x, one) @ dequantize(x.graph.constant(np.full((1024, 3), 127, I8)), one)

    x = np.full((2, 1024), 32767, I16)
    assert Compiled(layer, x).run(x)[0][0, 0] == np.float32(1024 * 127 * 32767)


def test_the_cost_model_takes_pruned_weights_as_sparse_and_others_as_dense():
    w, x = integers((256, 256), I8), integers((128, 256), U8)
    assert "(sparse;" in exactly(product(w * (noise(w.shape) > 1.9), 128), x)
    assert "(dense;" in exactly(product(w * (noise(w.shape) > -0.5), 128), x)


def test_a_sparse_convolution():
    w = integers((20, 3, 3, 16), I8) * (noise((20, 3, 3, 16)) > 1.5)
    with mock.patch("lissom.kernels.products.packing.WORTH_IT", np.inf):
        assert "(sparse;" in exactly(conv(w, 9, pads=((1, 1), (1, 1)), strides=(2, 2)), integers((1, 9, 9, 16), I8))


def test_floats_are_not_trusted_with_large_sums():
    w = np.zeros((4096, 8), I8)
    w[:1001] = 127
    with mock.patch("lissom.kernels.products.packing.WORTH_IT", np.inf):
        assert "(sparse;" not in exactly(product(w), np.full((16, 4096), 255, U8))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("dtype", "block", "zeros"),
    [(ml_dtypes.uint4, 32, True), (ml_dtypes.int4, 16, False), (U8, 64, False), (I8, 8, True)],
)
def test_weights_that_stay_packed(target, dtype, block, zeros):
    blocks = -(-100 // block)
    w, scale, zero = integers((100, 45), dtype), np.abs(noise((blocks, 45))), integers((blocks, 45), dtype)

    def layer(x):
        return x @ dequantize(*map(x.graph.constant, (w, scale, zero if zeros else zero[:1, :1])), 0, block) + 1

    compiled = Compiled(layer, (Free(1), 100), machine=Machine(target, threads=2, eager=True))
    assert "-bit weights" in compiled.plan.steps[0].detail
    for rows in (0, 1, 4, 15, 17, 194):
        compiled.check((rows, 100), peer=False)


def test_four_bit_weights_take_half_a_byte():
    w = integers((512, 256), ml_dtypes.uint4)
    plan = Compiled(
        lambda x: x @ dequantize(x.graph.constant(w), x.graph.constant(noise((16, 256))), None, 0, 32), (1, 512)
    ).plan
    assert plan.weight_bytes < 0.66 * w.size
