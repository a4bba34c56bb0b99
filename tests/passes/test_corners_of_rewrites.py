"""Graphs at the edge of what a rewrite or the lowering expects."""

from dataclasses import replace

import numpy as np
import pytest

from engine.harness import Compiled, Free, check, noise, weights
from lissom import InputError, ops
from lissom.graph import build, pointwise


def mix(x, inputs, outputs):
    conv = ops.Conv(ops.Window.plain((1, 1)), channels_last=True)
    return x.graph.add(conv, x, weights(x, outputs, 1, 1, inputs))


def relu(x):
    return pointwise("relu", x)


def constant_in_two_orders(x):
    repeated = weights(x, 1, 3).expand((x.shape[0], 3))
    return repeated, repeated.transpose((1, 0))


def layers_on_some_channels(x):
    return mix(mix(build.slice_axis(x, 3, 0, 4), 4, 12), 12, 5)


def enlarging_some_channels(x):
    window = replace(ops.Window.plain((2, 2)), strides=(2, 2))
    some = build.slice_axis(x, 3, 0, 4)
    return x.graph.add(ops.ConvTranspose(window, channels_last=True), some, weights(x, 3, 2, 2, 4))


def bias_too_large_to_fold(x):
    return relu(x @ weights(x, 4, 600) + weights(x, 600, 1) * weights(x, 1, 600)) @ weights(x, 600, 3)


def layer_of_no_inputs(x):
    return mix(relu(mix(x, 0, 16)), 16, 5)


def layer_of_no_outputs(x):
    return mix(relu(mix(x, 3, 16)), 16, 0)


def empty_product_reshaped(x):
    return (x.reshape((6, 2)) @ weights(x, 2, 0)).reshape((5, 0))


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (constant_in_two_orders, (Free(4),)),
        (layers_on_some_channels, (1, 3, 3, Free(6))),
        (enlarging_some_channels, (1, 3, 3, Free(6))),
        (bias_too_large_to_fold, (600, 4)),
        (layer_of_no_inputs, (1, 3, 3, 0)),
        (layer_of_no_outputs, (Free(1), 3, 3, 3)),
        (empty_product_reshaped, (3, 4)),
    ],
)
def test_the_result_is_kept(function, shape):
    check(function, shape, peer=False)


@pytest.mark.parametrize(("taps", "groups"), [(1, 1), (2, 1), (3, 1), (3, 2), (3, 32)])
def test_only_a_guard_may_know_the_channels(taps, groups):
    def layers(x):
        half = x.narrow(3, 0, x.shape[3] // 2)
        conv = ops.Conv(ops.Window.plain((taps, taps)), groups, channels_last=True)
        return x.graph.add(conv, half, weights(x, 32, taps, taps, 32 // groups)), half @ weights(x, 32, 5)

    check(layers, (1, 18, 18, Free(64)), peer=False)


@pytest.mark.parametrize("op", [ops.Softmax(1), ops.Norm((2,), 1e-5), ops.Transpose((0, 2, 1))])
def test_a_slice_may_leave_nothing_of_an_axis_of_length_1(op):
    compiled = Compiled(lambda x, y: build.slice_axis(x.graph.add(op, x), 0, 0, y.shape[0]), (1, 4, 3), (Free(2),))
    for count in range(3):
        compiled.check((1, 4, 3), (count,), peer=False)


@pytest.mark.parametrize("after", [relu, lambda x: x])
@pytest.mark.parametrize(("shape", "axis"), [((3, 0), 0), ((0, 3), 1)])
def test_indices_are_checked_even_if_they_pick_empty_rows(shape, axis, after):
    compiled = Compiled(lambda x, i: after(build.gather(x, i, axis)), shape, np.array([0, 0]))
    compiled.check(shape, np.array([2, -3]), peer=False)
    with pytest.raises(InputError, match="index 3 is out of range"):
        compiled.run(noise(shape), np.array([0, 3]))


def test_sizes_do_not_multiply_out_over_many_axes():
    def padded(x, widths):
        return relu(build.pad(x, tuple((n, 1) for n in widths.shape))).reshape([-1])

    compiled = Compiled(padded, (Free(2),) * 8, (Free(1),) * 8)
    compiled.check((2, 1, 1, 2, 1, 1, 1, 3), (1, 0, 1, 0, 2, 0, 0, 1), peer=False)
