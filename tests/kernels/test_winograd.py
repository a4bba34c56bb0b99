import itertools
from unittest import mock

import numpy as np
import pytest

from engine.harness import REARRANGED, TARGETS, Compiled, Free, Machine, weights
from lissom import ops
from lissom.graph import build, pointwise
from lissom.ir.padding import PaddingMode
from lissom.kernels import winograd
from lissom.kernels.toom_cook import SIZES, Transform


def layer(kernel, outputs, pad=1, mode=None):
    def apply(x):
        widths = ((pad, pad),) * len(kernel)
        image = x if mode is None else build.pad(x, ((0, 0), *widths, (0, 0)), mode, 0.5)
        window = ops.Window(kernel, (1,) * len(kernel), (1,) * len(kernel), widths)
        result = x.graph.add(ops.Conv(window, channels_last=True), image, weights(x, outputs, *kernel, x.shape[-1]))
        return pointwise("relu", result + weights(x, outputs))

    return apply


def forced(transforms, function, shape, **options):
    with mock.patch.object(winograd, "choose", lambda *_: transforms):
        return Compiled(function, shape, **options)


@pytest.mark.parametrize(("taps", "size"), [(t, n) for t, n in itertools.product(range(2, 8), SIZES) if n > t])
def test_every_transform_at_every_remainder(taps, size):
    compiled = forced((Transform(taps, size),), layer((taps,), 11), (2, Free(1), 5))
    for length in (*range(taps, taps + size + 1), 200):
        compiled.check((2, length, 5), tolerance=REARRANGED)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("shape", [(1, 3, 5, 9), (2, 19, 22, 17)])
def test_static_images(shape, target):
    machine = Machine(target, threads=2, eager=True)
    compiled = forced((Transform(3, 6), Transform(3, 4)), layer((3, 3), 27), shape, machine=machine)
    compiled.check(shape, tolerance=REARRANGED)


@pytest.mark.parametrize("mode", [None, *PaddingMode])
def test_symbolic_images_with_any_border(mode):
    compiled = forced((Transform(3, 6),) * 2, layer((3, 3), 8, mode=mode), (1, Free(1), Free(1), 3))
    for size in ((2, 2), (7, 12), (13, 10)):
        compiled.check((1, *size, 3), tolerance=REARRANGED, peer=mode is None)


def test_it_is_chosen_for_wide_layers_unless_results_must_be_exact():
    def kernels(channels, exact=False):
        plan = Compiled(layer((3, 3), channels), (1, 28, 28, channels), machine=Machine(exact=exact)).plan
        return {step.kernel.split()[0] for step in plan.steps}

    assert kernels(64) == {"winograd"}
    assert kernels(64, exact=True) == kernels(2) == {"conv"}


def test_exact_keeps_a_nan_within_its_windows():
    image = np.ones((1, 28, 28, 64), np.float32)
    image[0, 10, 10, 0] = np.nan
    (result,) = Compiled(layer((3, 3), 64), image, machine=Machine(exact=True)).run(image)
    assert np.isnan(result).any(-1).sum() == 9
