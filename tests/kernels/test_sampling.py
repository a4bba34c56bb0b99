"""GridSample, DeformConv, RoiAlign and RoiPool. tests/ops/test_images.py holds their meanings to ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.harness import Compiled, Free, check, noise, weights
from engine.strategies import each, epilogues, examples, machines, sizes, widths
from lissom import InputError, ops
from lissom.ir.dtypes import F32, F64
from lissom.ir.guards import Checks

WILD = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e12, -1e12, 3e9, -1e6, 1e5]
dtypes = st.sampled_from([F32, F32, F32, F64])
channel_counts = st.one_of(sizes(1, 4), sizes(5, 40), sizes(130, 150))


def stored(shape, last):
    """The shape in memory of a channels-first image."""
    return (shape[0], *shape[2:], shape[1]) if last else shape


def first(x, last):
    return x.move_axis(-1, 1) if last else x


def spoiled(shape, dtype, spread, values):
    """Noise in which every seventh element is one of the values."""
    array = noise(tuple(map(int, shape)), dtype) * spread
    array.flat[::7] = np.resize(values, array.flat[::7].size)
    return array


@examples(14)
@given(
    st.data(),
    st.sampled_from([(rank, mode) for mode in ("linear", "nearest", "cubic") for rank in (2, 2, 3, 1)]),
    st.sampled_from(["zeros", "border", "reflection"]),
    each(st.booleans(), 4),
    dtypes,
    epilogues,
    machines,
)
def test_grid_sample(data, kind, padding, flags, dtype, epilogue, machine):
    (rank, interpolation), (aligned, *last), batch = kind, flags, data.draw(sizes(1, 2))
    image = stored((batch, data.draw(channel_counts), *data.draw(each(sizes(1, 9), rank))), last[0])
    grid = stored((batch, rank, *data.draw(each(sizes(1, 3), rank - 1)), data.draw(sizes(0, 70))), last[1])

    def layer(x, points):
        op = ops.GridSample(interpolation, padding, aligned, channels_last=False)
        y = x.graph.add(op, first(x, last[0]), first(points, last[1]))
        return epilogue(y.move_axis(1, -1) if last[2] else y)

    inputs = spoiled(image, dtype, 1, [1] * 30 + WILD[:1]), spoiled(grid, dtype, 0.8, [-1, 1, 0, *WILD])
    Compiled(layer, image, grid, dtype=dtype, machine=machine).check(*inputs, peer=False)


@pytest.mark.parametrize(("channels", "points"), [(3, 2100), (40, 700)], ids=["planes", "transposed"])
def test_more_points_than_a_block(channels, points):
    op = ops.GridSample(channels_last=False)
    check(lambda x, grid: x.graph.add(op, x, grid), (1, channels, 9, 11), (1, 2, 1, points), peer=False)


@examples(7)
@given(st.data(), st.sampled_from([2, 2, 1, 3]), each(st.integers(1, 3), 2), st.booleans(), dtypes, epilogues, machines)
def test_deform_conv(data, rank, groups, has_mask, dtype, epilogue, machine):
    kernel, strides, dilations = (data.draw(each(st.integers(1, most), rank)) for most in (3, 2, 2))
    window = ops.Window(kernel, strides, dilations, data.draw(widths(0, 2, rank)))
    batch, size = data.draw(sizes(1, 2)), data.draw(each(sizes(5, 24 // rank), rank))
    inputs, outputs = data.draw(st.integers(1, 12)) * groups[1], data.draw(st.integers(1, 20)) * groups[0]
    space = window.output_size(Checks(), dtype, tuple(map(int, size)))
    space = [type(length)(count) for length, count in zip(size, space, strict=True)]
    moves = [(batch, groups[1] * int(np.prod(kernel)) * n, *space) for n in (rank, 1)][: 1 + has_mask]

    def layer(x, *moves):
        op = ops.DeformConv(window, *groups, channels_last=False)
        return epilogue(x.graph.add(op, x, weights(x, outputs, inputs, *kernel), *moves).move_axis(1, -1))

    image, offsets = (batch, inputs * groups[0], *size), spoiled(moves[0], dtype, 2, [0, 1, *WILD])
    Compiled(layer, image, *moves, dtype=dtype, machine=machine).check(image, offsets, *moves[1:], peer=False)


def pooled(op, image, count, last=(False, False), epilogue=lambda y: y, **options):
    def layer(x, boxes, images):
        y = x.graph.add(op, first(x, last[0]), boxes, images.cast(np.dtype("i8")))
        return epilogue(y.move_axis(1, -1) if last[1] else y)

    return Compiled(layer, image, (count, 4), (count,), **options)


@examples(10)
@given(st.data(), each(st.integers(1, 5), 2), each(st.booleans(), 2), dtypes, epilogues, machines)
def test_regions(data, bins, last, dtype, epilogue, machine):
    options = st.sampled_from(["mean", "max"]), st.sampled_from([0, 0, 1, 3]), st.booleans()
    aligns = st.builds(ops.RoiAlign, st.just(bins), st.just(0.75), *options, channels_last=st.just(False))
    op = data.draw(st.one_of(aligns, aligns, st.just(ops.RoiPool(bins, 0.75, channels_last=False))))
    image = stored((2, data.draw(channel_counts), *data.draw(each(sizes(1, 20), 2))), last[0])
    count = data.draw(sizes(0, 20))
    boxes = spoiled((count, 4), dtype, 6, [0, *WILD]) + np.array([2, 2, 12, 12], dtype)
    inputs = spoiled(image, dtype, 1, [1] * 30 + WILD[:1]), boxes, np.arange(count, dtype=dtype) % 2
    pooled(op, image, count, last, epilogue, dtype=dtype, machine=machine).check(*inputs, peer=False)


@pytest.mark.parametrize("kind", ["mean", "max"])
def test_any_number_of_any_boxes(kind):
    """Few boxes read the planes, and many a transposed image. Neither may take as long as a box is wide."""
    layer = pooled(ops.RoiAlign((2, 3), kind=kind, channels_last=False), (1, 20, 12, 14), Free(0))
    edges = [*WILD, 0, 5]
    boxes = np.array([[low, low, high, high] for low in edges for high in edges], F32)
    for chosen in (boxes[:0], boxes[-2:], boxes):
        layer.check((1, 20, 12, 14), chosen, np.zeros(len(chosen), F32), peer=False)
    with pytest.raises(InputError, match="index 1 is out of range"):
        layer.run(noise((1, 20, 12, 14)), boxes[:1], np.ones(1, F32))


def test_sampling_between_convolutions_transposes_nothing():
    def network(x):
        def mixed(y, outputs):
            return x.graph.add(ops.Conv(point, channels_last=False), y, weights(x, outputs, 16, 1, 1))

        x, point = x.move_axis(-1, 1), ops.Window.plain((1, 1))
        x = x.graph.add(ops.GridSample(channels_last=False), mixed(x, 16), mixed(x, 2) * 0.1)
        x = x.graph.add(ops.DeformConv(point, channels_last=False), x, weights(x, 16, 16, 1, 1), mixed(x, 2) * 0.01)
        boxes, images = x.graph.constant([[0, 1, 4, 3]], F32), x.graph.constant([0])
        return x.graph.add(ops.RoiAlign((2, 2), kind="mean", channels_last=False), x, boxes, images)

    layers = Compiled(network, (1, 4, 4, 16))
    assert not {"transpose", "copy"} & {step.kernel for step in layers.plan.steps}
    layers.check((1, 4, 4, 16), peer=False)


def test_depthwise_deform_conv():
    op = ops.DeformConv(ops.Window.plain((2, 2)), 21, 3, channels_last=False)
    shapes = (1, 21, 6, Free(7)), (1, 24, 5, Free(6))
    check(lambda x, offsets: x.graph.add(op, x, weights(x, 21, 1, 2, 2), offsets), *shapes, peer=False)
