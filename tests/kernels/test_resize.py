"""Resampling."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.harness import EXACT, Compiled, Free, Machine, check, noise
from engine.strategies import epilogues, examples, machines, shapes
from lissom import ops
from lissom.ir.dtypes import F32


def from_corner(axis, length, size):
    return ops.Sampling(axis, size, length, 0, size)


def centred(axis, length, size):
    return ops.Sampling(axis, size, 2 * length, length - size, 2 * size)


def resize(x, kind, sampling, sizes, **options):
    samplings = tuple(sampling(axis, x.shape[axis], size) for axis, size in sorted(sizes.items()))
    return x.graph.add(ops.Resize(kind, samplings, **options), x)


@examples(30)
@given(
    st.data(),
    shapes(longest=40),
    st.sampled_from(["nearest", "linear"]),
    st.sampled_from([from_corner, centred]),
    epilogues,
    machines,
)
def test_any_axes(data, shape, kind, sampling, epilogue, machine):
    sizes = data.draw(st.dictionaries(st.integers(0, len(shape) - 1), st.integers(1, 20), min_size=1, max_size=3))
    check(lambda x: epilogue(resize(x, kind, sampling, sizes)), shape, machine=machine, peer=False)


@pytest.mark.parametrize("kind", ["nearest", "linear"])
@pytest.mark.parametrize("sampling", [from_corner, centred])
def test_enlarging_images_at_every_remainder(kind, sampling):
    layer = Compiled(lambda x: resize(x, kind, sampling, {2: 2 * x.shape[2], 3: 4 * x.shape[3]}), (1, None, None, None))
    for size in range(1, 19):
        layer.check((1, size, 1 + size % 3, size))


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "i8"])
def test_nearest_in_every_element_size(dtype):
    layer = lambda x: resize(x, "nearest", from_corner, {0: 7})  # noqa: E731
    check(layer, (3, Free(21)), dtype=dtype, tolerance=EXACT, peer=dtype == "u1")


def test_linear_in_float64():
    check(lambda x: resize(x, "linear", centred, {0: 7, 1: 2}), (3, 5, 11), dtype="f8", peer=False)


@pytest.mark.parametrize(
    ("kind", "channels", "dtype", "target"),
    [
        ("linear", 1, "f4", "host"),
        ("linear", 3, "f8", "host"),
        ("nearest", 3, "u1", "narrow"),
        ("cubic", 2, "f4", "baseline"),
    ],
)
def test_rows_at_any_scale(kind, channels, dtype, target):
    def layer(x, like):
        return resize(x, kind, centred, {0: like.shape[0], 1: like.shape[1]})

    compiled = Compiled(layer, (None, None, channels), (None, None), dtype=dtype, machine=Machine(target))
    for width, size in [(1, 9), (5, 40), (33, 34), (34, 33), (40, 20), (70, 19), (150, 17), (700, 18), (9, 1), (4, 0)]:
        compiled.check((3, width, channels), (1 + size % 7, size), peer=False)


@pytest.mark.parametrize("kind", ["linear", "cubic"])
def test_an_output_on_a_cell_ignores_its_neighbours(kind):
    image = noise((2, 9, 21))
    image[0, 4, 7], image[1, 0, 20], image[1, 5, 0] = np.nan, np.inf, -np.inf
    check(lambda x: resize(x, kind, from_corner, {1: 18, 2: 63}), image, peer=False)


def test_a_long_signal_backwards_and_past_its_ends():
    sampling = ops.Sampling(0, 9001, -160, 160 * 9000 - 2000, 441)
    check(lambda x: x.graph.add(ops.Resize("linear", (sampling,)), x), (3200,), peer=False)


def test_to_nothing():
    check(lambda x, like: resize(x, "linear", centred, {0: like.shape[0]}), (3, 5), (Free(0),), peer=False)


@pytest.mark.parametrize("exclude_outside", [False, True])
@pytest.mark.parametrize(("kind", "antialias"), [("cubic", False), ("cubic", True), ("linear", True)])
def test_filters_at_every_remainder(kind, antialias, exclude_outside):
    options = {"antialias": antialias, "exclude_outside": exclude_outside}
    layer = Compiled(lambda x: resize(x, kind, centred, {0: 5, 1: 7}, **options), (None, None, None))
    for size in range(1, 19):
        layer.check((size, 19 - size, size), peer=False)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i4", "f8"])
@pytest.mark.parametrize("kind", ["linear", "cubic"])
def test_filters_in_other_dtypes(kind, dtype):
    check(lambda x: resize(x, kind, centred, {0: 7, 1: 22}), (3, 11), dtype=dtype, peer=False)


@pytest.mark.parametrize("sampling", [from_corner, centred])
def test_the_peer_agrees_on_cubic_images(sampling):
    check(lambda x: resize(x, "cubic", sampling, {2: 13, 3: 6}), (2, 3, 5, 9))


@pytest.mark.parametrize(
    ("depth", "picked", "to_planes", "machine"),
    [
        (3, (0, 3, 1), False, Machine(threads=2, eager=True)),
        (3, (2, 3, -1), False, Machine("wide")),
        (4, (2, 3, -1), False, Machine("narrow")),
        (4, (0, 4, 1), False, Machine("baseline")),
        (1, (0, 1, 1), False, Machine()),
        (3, (2, 3, -1), True, Machine()),
        (4, (0, 4, 1), True, Machine("wide")),
    ],
)
def test_bytes_are_read_in_place_at_every_remainder(depth, picked, to_planes, machine):
    def layer(x, like):
        y = resize(x.narrow(3, *picked).cast(F32), "linear", centred, {1: like.shape[1], 2: like.shape[2]})
        y *= np.arange(1, picked[1] + 1)
        return y.transpose((0, 3, 1, 2)) if to_planes else y

    compiled = Compiled(layer, (2, None, None, depth), (1, None, None, 1), dtype="u1", machine=machine)
    assert [step.kernel for step in compiled.plan.steps if step.kernel != "resize taps"] == ["resize bytes"]
    for size in range(1, 19):
        image = np.random.default_rng(size).integers(0, 256, (2, 1 + size % 4, size * 7 % 40, depth), "u1")
        compiled.check(image[:, :, : 1 if size == 5 else None].copy(), (1, 1 + size % 3, size, 1), peer=False)
