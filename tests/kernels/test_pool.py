"""Maximum and average pools."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.harness import EXACT, Compiled, Free, check, noise
from engine.strategies import each, epilogues, examples, machines, sizes
from engine.windows import Scene, borders, scenes
from lissom import ops
from lissom.graph import build
from lissom.ir import dims

kinds = st.sampled_from(["max", "mean"])
STRIDED = ops.Window((3, 3), (2, 2), (1, 1), ((1, 1), (1, 1)))


def pool(x, kind, window, counted=None, channels_last=True):
    return x.graph.add(ops.Pool(window, kind, counted, channels_last=channels_last), x)


@examples(30)
@given(scenes(), kinds, st.booleans(), sizes(1, 40), epilogues, machines)
def test_any_window(scene, kind, counts_pads, channels, epilogue, machine):
    window = scene.window
    counted = window.pads if counts_pads else None
    # The peer takes no window that may hold only padding.
    peer = set(window.dilations) == {1} and all(max(p) < n for p, n in zip(window.pads, window.kernel, strict=True))
    image = scene.image(channels)
    check(lambda x: epilogue(pool(x, kind, window, counted, scene.channels_last)), image, machine=machine, peer=peer)


@examples(15)
@given(scenes(pads=(0, 1)), kinds, st.booleans(), sizes(1, 20), machines)
def test_ceil_mode_adds_padding_that_never_counts(scene, kind, counts_pads, channels, machine):
    def layer(x):
        window = build.ceil_mode(scene.window, build.spatial_size(x, scene.channels_last))
        pads = zip(scene.window.pads, window.pads, strict=True)
        declared = tuple((before, dims.minimum(after, used)) for (before, after), (_, used) in pads)
        return pool(x, kind, window, declared if counts_pads else None, scene.channels_last)

    check(layer, scene.image(channels), machine=machine, peer=False)


@examples(15)
@given(st.data(), scenes(pads=(0, 1)), kinds, sizes(1, 20), machines)
def test_any_border(data, scene, kind, channels, machine):
    window, image = replace(scene.window, border=data.draw(borders(scene.window.rank))), scene.image(channels)
    check(lambda x: pool(x, kind, window, None, scene.channels_last), image, machine=machine, peer=False)


@pytest.mark.parametrize("kind", ["max", "mean"])
def test_every_remainder_of_width_and_channels(kind):
    layer = Compiled(lambda x: pool(x, kind, STRIDED), (1, None, None, None))
    for size in range(1, 40):
        layer.check((1, 1 + size % 4, size, size))


@pytest.mark.parametrize("kind", ["max", "mean"])
@pytest.mark.parametrize("channels_last", [False, True])
def test_global(kind, channels_last):
    check(lambda x: build.global_pool(kind, x, channels_last), (2, Free(19), Free(23), 11), peer=False)


@pytest.mark.parametrize("dtype", ["f8", "i1", "u1", "i4", "u8"])
def test_maximum_of_other_dtypes(dtype):
    check(lambda x: pool(x, "max", STRIDED), (1, 6, 21, 37), dtype=dtype, peer=dtype in ("f8", "i1", "u1"))


def test_maximum_keeps_nan_and_minus_infinity():
    image = noise((1, 7, 21, 9))
    image[0, :2, :2], image[0, 3, 4::5, ::2] = -np.inf, np.nan
    check(lambda x: pool(x, "max", STRIDED), image, tolerance=EXACT, peer=False)


@examples(8)
@given(st.data(), kinds, st.booleans(), st.sampled_from([1, 1, 3, 20, 70, Free(5), Free(70)]), epilogues, machines)
def test_large_windows(data, kind, channels_last, channels, epilogue, machine):
    kernel = data.draw(st.tuples(st.integers(4, 40), st.integers(4, 40)))
    strides = data.draw(each(st.sampled_from([1, 1, 2, 3, 5]), 2))
    pads = tuple(data.draw(each(st.integers(0, taps - 1), 2)) for taps in kernel)
    size = [data.draw(sizes(max(n - sum(pad), 1), n + 40)) for n, pad in zip(kernel, pads, strict=True)]
    scene = Scene(ops.Window(kernel, strides, (1, 1), pads), 1, tuple(size), channels_last)
    counted = data.draw(st.sampled_from([None, pads]))
    layer = lambda x: epilogue(pool(x, kind, scene.window, counted, channels_last))  # noqa: E731
    check(layer, scene.image(channels), machine=machine, peer=False)


@pytest.mark.parametrize("kind", ["max", "mean"])
def test_a_long_signal_in_strips_keeps_outliers_to_their_windows(kind):
    window = ops.Window((301,), (1,), (1,), ((150, 150),))
    layer = Compiled(lambda x: pool(x, kind, window, channels_last=False), (1, 2, None))
    for length in 1, 1203, 1204, 1205, 4000:
        layer.check((1, 2, length))
    signal = noise((1, 2, 4000))
    signal[0, 0, 1200], signal[0, 1, 5], signal[0, 1, 2500] = np.nan, np.inf, -np.inf
    layer.check(signal, peer=False)


@pytest.mark.parametrize("kind", ["max", "mean"])
def test_planes_keep_nan_to_its_windows(kind):
    window, image = ops.Window((9, 9), (1, 1), (1, 1), ((4, 4), (4, 4))), noise((1, 1, 40, 37))
    image[0, 0, :10, :10], image[0, 0, 17, 20], image[0, 0, 39, 36] = -np.inf, np.nan, -np.nan
    check(lambda x: pool(x, kind, window, channels_last=False), image, peer=False)


@pytest.mark.parametrize("channels", [1, 3])
def test_an_image_that_is_broadcast_along_its_rows(channels):
    check(lambda x: pool(x.expand((1, 5, 20, channels)), "max", STRIDED), (1, 5, 1, channels), peer=False)


def test_the_mean_of_a_window_that_steps_over_the_image_is_zero():
    window = ops.Window((2,), (1,), (3,), ((1, 1),))
    check(lambda x: x.graph.add(ops.Pool(window, "mean", channels_last=True), x), (1, 2, 3))
