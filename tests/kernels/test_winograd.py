import itertools
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from engine.harness import EMULATED, TARGETS, WINOGRAD, Compiled, Free, Machine, assert_close, noise, weights
from engine.strategies import each, epilogues, examples, machines, sizes, widths
from engine.windows import borders
from lissom import ops
from lissom.graph import build, pointwise
from lissom.graph.interpreter import interpret
from lissom.ir.padding import PaddingMode
from lissom.kernels.windows import winograd
from lissom.kernels.windows.toom_cook import SIZES, Transform
from lissom.kernels.windows.wild_tiles import DirectConv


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
        compiled.check((2, length, 5))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("shape", [(1, 3, 5, 9), (2, 19, 22, 17)])
def test_static_images(shape, target):
    machine = Machine(target, threads=2, eager=True)
    compiled = forced((Transform(3, 6), Transform(3, 4)), layer((3, 3), 27), shape, machine=machine)
    compiled.check(shape)


@pytest.mark.parametrize("mode", [None, *PaddingMode])
def test_symbolic_images_with_any_border(mode):
    compiled = forced((Transform(3, 6),) * 2, layer((3, 3), 8, mode=mode), (1, Free(1), Free(1), 3))
    for size in ((2, 2), (7, 12), (13, 10)):
        compiled.check((1, *size, 3), peer=mode is None)


@pytest.mark.skipif(EMULATED == "wasm32", reason="there the weights must also be worth their download")
def test_layers_that_gain_little_share_an_allowance(monkeypatch):
    def kernels(size):
        twice = Compiled(lambda x: layer((3, 3), 64)(layer((3, 3), 64)(x)), (1, size, size, 64))
        return [step.kernel for step in twice.plan.steps if step.kernel in ("conv", "winograd")]

    assert kernels(12) == ["winograd"] * 2
    monkeypatch.setattr(winograd, "ALLOWANCE_BYTES", 36 * 64 * 64 * 4)
    monkeypatch.setattr(winograd, "CYCLES_PER_BYTE", 1)
    assert kernels(12) == ["winograd", "conv"]
    assert kernels(56) == ["winograd"] * 2


def test_it_is_chosen_for_wide_layers_unless_results_must_be_exact():
    def kernels(channels, exact=False):
        plan = Compiled(layer((3, 3), channels), (1, 28, 28, channels), machine=Machine(exact=exact)).plan
        return {step.kernel.split()[0] for step in plan.steps}

    assert kernels(64) == {"winograd"}
    assert kernels(64, exact=True) == kernels(2) == {"conv"}


@pytest.mark.parametrize("machine", [Machine(), Machine("tiny caches", threads=2, eager=True)])
@pytest.mark.parametrize(
    ("transforms", "size", "pad", "mode"),
    [
        ((Transform(3, 6), Transform(3, 6)), (Free(13), Free(14)), 1, None),
        ((Transform(2, 4), Transform(5, 8)), (9, 11), 2, PaddingMode.REFLECT),
        ((Transform(2, 8),), (40,), 0, None),
    ],
)
def test_a_no_data_value_stays_in_its_windows(transforms, size, pad, mode, machine):
    function, shape = layer(tuple(t.taps for t in transforms), 19, pad, mode), (4, *size, 11)
    compiled, random = forced(transforms, function, shape, machine=machine), np.random.default_rng(0)
    for _ in range(8):
        clean = noise(tuple(map(int, shape)))
        clean[..., : random.integers(4), :] = 0
        image, marked = clean.copy(), clean.copy()
        for item, value in enumerate((-1e6, 9.97e36, np.inf, np.nan)):
            place = (item, *random.integers(0, size), random.integers(11))
            image[place], marked[place] = value, np.nan
        (result,) = compiled.run(image)
        answer, reached = (interpret(compiled.graph, {"x0": x})["y0"] for x in (image, marked))
        near = np.isnan(reached)
        assert_close(result[~near], answer[~near], WINOGRAD)
        np.testing.assert_allclose(result[near], answer[near], 1e-3)


def test_ordinary_tiles_are_not_wild():
    """Not at the border either, where a window is mostly padding."""
    with mock.patch.object(DirectConv, "convolve"):
        compiled = forced((Transform(3, 6),) * 2, layer((3, 3), 8), (1, Free(1), Free(1), 16))
    for size in ((1, 1), (5, 6), (7, 8)):
        compiled.check((1, *size, 16))


# Kernels, and a side that makes each worth transforming.
SIDES = {(3, 3): 26, (5, 5): 26, (2, 2): 26, (1, 7): 26, (3, 1): 26, (4, 3): 26, (5,): 300, (3, 1, 3): 12}


@examples(10)
@given(st.data(), st.sampled_from(list(SIDES)), st.integers(33, 70), st.integers(33, 70), epilogues, machines)
def test_any_kernel_on_a_slice_of_the_channels(data, kernel, inputs, outputs, epilogue, machine):
    rank, ones = len(kernel), (1,) * len(kernel)
    window = ops.Window(kernel, ones, ones, data.draw(widths(0, 4, rank)), data.draw(st.none() | borders(rank)))
    image = data.draw(sizes(1, 2)), *data.draw(each(sizes(SIDES[kernel] // 2, SIDES[kernel]), rank)), inputs + 5

    def conv(x):
        filters = weights(x, outputs, *kernel, inputs)
        return epilogue(x.graph.add(ops.Conv(window, channels_last=True), x.narrow(-1, 5, inputs), filters))

    compiled = Compiled(conv, image, machine=machine)
    assume("winograd" in [step.kernel for step in compiled.plan.steps])
    compiled.check(image, peer=not window.border)
