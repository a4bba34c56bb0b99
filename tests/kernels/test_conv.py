"""Convolution: direct, 1x1, depthwise and transposed."""

import itertools

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from engine.harness import ROUNDING, Compiled, Free, Machine, assert_close, check, noise, weights
from engine.strategies import each, epilogues, examples, machines, sizes
from engine.windows import Scene, borders, scenes
from lissom import ops
from lissom.graph import pointwise
from lissom.ir.padding import Padding, PaddingMode, no_widths

SAME_3X3 = ops.Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
# Groups, and the inputs and outputs of each.
dense = st.tuples(st.sampled_from([1, 1, 2, 3]), st.integers(1, 20), st.integers(1, 40))
depthwise = st.tuples(st.integers(2, 40), st.just(1), st.sampled_from([1, 1, 1, 2]))
either_kind = pytest.mark.parametrize("kind", [dense, depthwise], ids=["dense", "depthwise"])


def conv(scene, x, outputs, groups=1, op=ops.Conv):
    inputs = x.shape[-1 if scene.channels_last else 1] // groups
    w = weights(x, *scene.filters(outputs, inputs))
    return x.graph.add(op(scene.window, groups, channels_last=scene.channels_last), x, w)


@either_kind
@examples(30)
@given(st.data(), scenes(), epilogues, machines)
def test_any_window(kind, data, scene, epilogue, machine):
    groups, inputs, outputs = data.draw(kind)
    check(lambda x: epilogue(conv(scene, x, groups * outputs, groups)), scene.image(groups * inputs), machine=machine)


@either_kind
@examples(15)
@given(st.data(), scenes(pads=(0, 1)), machines)
def test_any_border(kind, data, scene, machine):
    (groups, inputs, outputs), border = data.draw(kind), data.draw(borders(scene.window.rank))
    image = scene.image(groups * inputs)
    check(lambda x: conv(scene, scene.padded(x, border), groups * outputs, groups), image, machine=machine, peer=False)


@pytest.mark.parametrize("groups", [1, 9])
@pytest.mark.parametrize("mode", PaddingMode, ids=lambda mode: mode.name)
def test_every_border_mode_wider_than_the_image(mode, groups):
    scene, border = Scene(SAME_3X3, 1, (3, 4), True), Padding(((7, 1), (2, 9)), mode, 1.5)
    check(lambda x: conv(scene, scene.padded(x, border), 9, groups), scene.image(9), peer=False)


@either_kind
@examples(8)
@given(st.data(), scenes(), st.sampled_from([ops.Conv, ops.ConvTranspose]), machines)
def test_weights_that_are_inputs(kind, data, scene, op, machine):
    groups, inputs, outputs = data.draw(kind)
    assume(op is ops.Conv or leaves_something(scene))
    layer = op(scene.window, groups, channels_last=scene.channels_last)
    shapes = scene.image(groups * inputs), scene.filters(groups * outputs, inputs)
    check(lambda x, w: x.graph.add(layer, x, w), *shapes, machine=machine)


@examples(12)
@given(st.data(), st.integers(1, 3), st.integers(1, 40), st.integers(1, 70), st.booleans(), epilogues, machines)
def test_1x1(data, rank, inputs, outputs, channels_last, epilogue, machine):
    window = ops.Window((1,) * rank, data.draw(each(st.integers(1, 2), rank)), (1,) * rank, no_widths(rank))
    scene = Scene(window, data.draw(sizes(1, 2)), data.draw(each(sizes(1, 9), rank)), channels_last)
    check(lambda x: epilogue(conv(scene, x, outputs)), scene.image(inputs), machine=machine)


@examples(10)
@given(sizes(1, 2), each(sizes(1, 31), 2), st.integers(24, 100), st.integers(24, 100), epilogues, machines)
def test_3x3_with_many_channels(batch, size, inputs, outputs, epilogue, machine):
    scene = Scene(SAME_3X3, batch, size, True)
    check(lambda x: epilogue(conv(scene, x, outputs)), scene.image(inputs), machine=machine)


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (19, 19), (65, 1)])
@pytest.mark.parametrize("stride", [1, 2])
def test_every_remainder_of_the_image(channels, groups, stride):
    scene = Scene(ops.Window((3, 3), (stride, stride), (1, 1), SAME_3X3.pads), None, (None, None), True)
    layer = Compiled(lambda x: conv(scene, x, channels, groups), scene.image(channels), machine=Machine(threads=2))
    for height, width in zip(itertools.cycle(range(1, 8)), range(1, 36)):
        layer.check((1 + width % 2, height, width, channels))
    layer.check((0, 4, 4, channels), peer=False)


@pytest.mark.parametrize("channels", range(1, 18))
def test_every_remainder_of_the_channels(channels):
    scene = Scene(SAME_3X3, 1, (2, channels), True)
    check(lambda x: (conv(scene, x, channels + 8), conv(scene, x, channels, channels)), scene.image(channels))


@examples(8)
@given(st.data(), each(st.integers(4, 30), 2), each(sizes(2, 20), 2), dense, machines)
def test_wide_dilations(data, dilations, size, channels, machine):
    (groups, inputs, outputs), border = channels, data.draw(st.none() | borders(2))
    window = ops.Window(
        (3, 3), data.draw(each(st.integers(1, 2), 2)), dilations, tuple((d, d) for d in dilations), border
    )
    scene = Scene(window, 1, size, True)
    check(
        lambda x: conv(scene, x, groups * outputs, groups),
        scene.image(groups * inputs),
        machine=machine,
        peer=not border,
    )


def test_the_gaps_of_a_dilated_kernel_take_no_memory():
    # With its gaps, a single window would be four terabytes.
    scene = Scene(ops.Window((3, 3), (1, 1), (2**19, 2**19), ((2**19, 2**19),) * 2), 1, (4, 5), True)
    filters, image = noise((2, 3, 3, 1)), noise(scene.image(1))
    layer = Compiled(
        lambda x: x.graph.add(ops.Conv(scene.window, channels_last=True), x, x.graph.constant(filters)), image
    )
    assert_close(*layer.run(image), image * filters[:, 1, 1, 0], ROUNDING)


def leaves_something(scene):
    window = scene.window
    axes = zip(scene.size, window.strides, window.spans, window.pads, strict=True)
    return all((n - 1) * stride + span > sum(max(crop, 0) for crop in crops) for n, stride, span, crops in axes)


@either_kind
@examples(12)
@given(st.data(), scenes(ranks=(1, 2), pads=(-2, 3)), epilogues, machines)
def test_transposed_with_crops_and_output_padding(kind, data, scene, epilogue, machine):
    groups, inputs, outputs = data.draw(kind)
    assume(leaves_something(scene))
    image = scene.image(groups * inputs)
    check(lambda x: epilogue(conv(scene, x, groups * outputs, groups, ops.ConvTranspose)), image, machine=machine)


def test_transposed_in_three_dimensions():
    scene = Scene(ops.Window((2, 3, 1), (2, 1, 2), (1, 2, 1), ((0, 1), (1, -1), (0, 0))), 2, (3, Free(2), 4), False)
    check(lambda x: conv(scene, x, 5, op=ops.ConvTranspose), scene.image(3))


@pytest.mark.parametrize("groups", [1, 6])
@pytest.mark.parametrize("dtype", ["f8", "i4", "i1"])
def test_other_dtypes(dtype, groups):
    scene = Scene(SAME_3X3, 1, (5, Free(11)), False)
    check(lambda x: conv(scene, x, 6, groups), scene.image(6), dtype=dtype, peer=False)


@pytest.mark.parametrize(("inputs", "outputs"), [(0, 3), (3, 0)])
def test_no_channels(inputs, outputs):
    scene = Scene(SAME_3X3, 1, (4, 5), True)
    check(lambda x: conv(scene, x, outputs) + 1, scene.image(inputs), peer=False)


@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize("size", [(0, 2), (2, 0), (Free(0), Free(2)), (Free(2), Free(0))], ids=str)
def test_an_image_that_is_all_padding(size, groups):
    scene = Scene(ops.Window((3, 3), (1, 1), (1, 1), ((2, 2), (2, 2))), 1, size, True)
    check(lambda x: conv(scene, x, 3, groups) + 1, scene.image(3), peer=False)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("shape", [(1, 7, 7, 403), (2, 14, 13, 200), (1, 2, 40, 64)])
def test_depthwise_in_blocks_of_channels(shape, threads):
    def depthwise(x):
        window = ops.Window((5, 5), (1, 1), (1, 1), ((2, 2), (2, 2)))
        return x.graph.add(ops.Conv(window, shape[-1], channels_last=True), x, weights(x, shape[-1], 5, 5, 1)) + x

    check(depthwise, shape, machine=Machine(threads=threads, eager=True))


@pytest.mark.parametrize(("shape", "threads"), [((1, 7, 83, 100), 1), ((Free(2), Free(9), Free(21), 70), 3)])
def test_a_tall_window_goes_down_a_wide_image_in_strips(shape, threads):
    def depthwise(x):
        window, channels = ops.Window((5, 5), (2, 1), (1, 1), ((2, 2), (2, 2))), x.shape[-1]
        y = x.graph.add(ops.Conv(window, channels, channels_last=True), x, weights(x, channels, 5, 5, 1))
        return y * pointwise("sigmoid", y + weights(x, channels))

    check(depthwise, shape, machine=Machine(threads=threads, eager=True))
