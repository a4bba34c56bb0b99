"""Attributes that hang on the sizes of a call, and sizes far from those that the compiler planned for."""

import itertools

import numpy as np
import pytest

from engine.harness import EXACT, Compiled, Machine, weights
from lissom import ops
from lissom.errors import InputError
from lissom.graph import build
from lissom.ir.padding import Padding, PaddingMode, no_widths, same_widths

THREADED = Machine(threads=2, eager=True)
LAYERS = {
    "conv": lambda x, window: x.graph.add(ops.Conv(window, channels_last=True), x, weights(x, 5, *window.kernel, 9)),
    "depthwise": lambda x, window: x.graph.add(
        ops.Conv(window, 9, channels_last=True), x, weights(x, 9, *window.kernel, 1)
    ),
    "max": lambda x, window: x.graph.add(ops.Pool(window, "max", channels_last=True), x),
    "mean": lambda x, window: x.graph.add(ops.Pool(window, "mean", channels_last=True), x),
}
every_layer = pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)


@every_layer
def test_same_padding_under_a_stride(layer):
    def same(x):
        geometry = (3, 4), (2, 3), (1, 1)
        return layer(x, ops.Window(*geometry, same_widths(x.shape[1:3], *geometry)))

    compiled = Compiled(same, (None, None, None, 9), machine=THREADED)
    for height, width in [*itertools.product((1, 2), range(1, 8)), (1500, 2), (2, 3001)]:
        compiled.check((2, height, width, 9))
    compiled.check((0, 3, 3, 9), peer=False)


@every_layer
def test_steps_and_dilations_that_dwarf_the_kernel(layer):
    window = ops.Window((3, 2), (1, 17), (12, 1), ((12, 12), (0, 0)))
    for shape in ((1, 14, 60, 9), (1, None, None, 9)):
        Compiled(lambda x: layer(x, window), shape).check((1, 14, 60, 9), peer=False)


@pytest.mark.parametrize("kind", ["max", "mean"])
def test_a_window_as_wide_as_the_image(kind):
    def strips(x):
        return LAYERS[kind](x, ops.Window((2, x.shape[2]), (1, 1), (1, 1), no_widths(2)))

    compiled = Compiled(strips, (1, None, None, 9), machine=THREADED)
    for width in (1, 2, 9, 40):
        compiled.check((1, 3, width, 9))


@pytest.mark.parametrize(
    "mode", [PaddingMode.CONSTANT, PaddingMode.REFLECT, PaddingMode.WRAP], ids=lambda mode: mode.name
)
def test_padding_to_a_multiple(mode):
    def padded(x):
        return build.pad(x, tuple((length % 2, -length % 8) for length in x.shape), mode, 2)

    compiled = Compiled(padded, (None, None), machine=THREADED)
    for size in range(1, 20):
        compiled.check((20 - size, size), tolerance=EXACT, peer=False)


def test_padding_with_a_value_that_is_an_input():
    pad = ops.Pad(Padding(((1, 0), (9, 2))))
    compiled = Compiled(lambda x, fill: x.graph.add(pad, x, fill), (None, None), (1, 1))
    compiled.check((3, 11), (1, 1), tolerance=EXACT, peer=False)


def test_halves_swapped():
    def swapped(x):
        half = x.shape[1] // 2
        return build.concat([-build.slice_axis(x, 1, half, None), build.slice_axis(x, 1, half - 1, None, -1)], 1)

    compiled = Compiled(swapped, (None, None), machine=THREADED)
    for length in range(2, 36):
        compiled.check((3, length), tolerance=EXACT)


def test_every_mixture_of_empty_single_and_long_axes():
    def layers(x, y):
        return (
            x @ y.transpose((0, 2, 1)),
            x.transpose((2, 0, 1)) + 1,
            build.reduce("max", x, [0, 2]),
            build.reduce("sum", x, [1]),
            x.graph.add(ops.Softmax(1), x),
            x.graph.add(ops.Norm((1, 2), 1e-2), x),
            build.pad(x, ((0, 0), (1, 0), (0, 2))),
            build.concat([x, y], 2),
        )

    compiled = Compiled(layers, (None, None, None), (None, None, None), machine=THREADED)
    for shape in itertools.product((0, 1, 5), (0, 1, 150), (0, 1, 300)):
        compiled.check(shape, shape, peer=False)


def test_a_gather_from_a_table_that_turns_out_empty():
    compiled = Compiled(lambda x, i: build.gather(x, i, 0), (None, 3), (None,), dtype="i8")
    compiled.check((0, 3), (0,), peer=False)
    with pytest.raises(InputError, match="index 0 is out of range for an axis of length 0"):
        compiled.run(np.zeros((0, 3), "i8"), np.zeros(1, "i8"))
