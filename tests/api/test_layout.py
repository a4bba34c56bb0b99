"""Reading graphs, and converting them between NCHW and NHWC."""

import numpy as np
import pytest

import lissom
from formats.onnx.models import model, noise, onnx_runtime
from lissom import CpuLayout, InputError, UnsupportedError
from lissom.model import programs

TO_LAST, TO_FIRST = CpuLayout.NCHW_TO_NHWC, CpuLayout.NHWC_TO_NCHW
SIZES = pytest.mark.parametrize("shape", [(4, 4, 4, 4), (2, 3, 6, 8)], ids=["equal", "distinct"])


def last(x):
    return x.transpose(0, 2, 3, 1)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)


def network(shape):
    """An image comes out as y, and a vector as z. The input t, and u which comes of it, are no images."""
    body = """
        p = Pad<mode="reflect">(x, pads)
        c = Conv(p, w)
        n = InstanceNormalization(c, gain, gain)
        m = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(n)
        r = Resize<mode="linear">(m, "", scales)
        j = Concat<axis=1>(r, x)
        y = Softmax<axis=1>(j)
        f = Flatten(m)
        z = Relu(f)
        u = Softmax<axis=1>(t)
    """
    channels, inputs = shape[1], f"float{list(shape)} x, float{list(shape)} t"
    constants = {"w": noise(channels, channels, 3, 3), "gain": noise(channels), "scales": [1.0, 1, 2, 2]}
    return model(body, inputs, outputs="y, z, u", pads=[0, 0, 1, 2, 0, 0, 1, 0], **constants)


def test_the_values_are_tensorflows():
    assert {x.name: x for x in CpuLayout} == {"NO_CONVERSION_ON_CPU": 0, "NCHW_TO_NHWC": 1, "NHWC_TO_NCHW": 2}


@SIZES
def test_images_change_format_and_nothing_else(shape):
    proto, x, t = network(shape), noise(*shape), noise(*shape) * 2
    y, z, u = onnx_runtime(proto, x=x, t=t)
    graph = lissom.read(proto)
    converted = lissom.convert_layout(graph, TO_LAST)
    assert "channels_first" not in str(converted)
    for source, layout in (converted, 0), (proto, "nchw-to-nhwc"), (graph, TO_LAST):
        loaded = lissom.load(source, layout=layout)
        for actual, expected in zip(loaded(last(x), t), (last(y), z, u), strict=True):
            assert_close(actual, expected)


@SIZES
def test_keeping_the_interface_and_going_there_and_back(shape):
    proto, x = network(shape), noise(*shape)
    graph = lissom.read(proto)
    before = str(graph)
    kept = lissom.convert_layout(graph, TO_LAST, keep_interface=True)
    back = lissom.convert_layout(lissom.convert_layout(graph, TO_LAST), TO_FIRST)
    assert str(graph) == before
    assert "channels_first" not in str(kept)
    assert "channels_last" not in str(back)
    assert "Transpose" not in str(back)
    for same in (kept, back):
        for actual, expected in zip(lissom.load(same)(x, x), onnx_runtime(proto, x=x, t=x), strict=True):
            assert_close(actual, expected)


@SIZES
def test_transposes_cancel(shape):
    graph = lissom.read(network(shape))
    converted = lissom.convert_layout(graph, TO_LAST)
    # Flatten alone needs the old order.
    assert str(converted).count("Transpose") == 1
    assert converted.inputs["x"].shape == last(np.empty(shape)).shape


@pytest.mark.parametrize("layout", [CpuLayout.NO_CONVERSION_ON_CPU, TO_FIRST])
def test_nothing_to_convert(layout):
    graph = lissom.read(network((2, 3, 6, 8)))
    converted = lissom.convert_layout(graph, layout)
    assert converted is not graph
    assert str(converted) == str(graph)


@pytest.fixture
def shifted():
    body = "s = Add(x, shift) y = Conv(s, w)"
    return model(body, "float[n, 3, h, w_] x, float[m, 3, i, j] shift", w=noise(2, 3, 2, 2))


@pytest.mark.parametrize("size", [(3, 3), (4, 5)])
@pytest.mark.parametrize("open_source", [lambda proto: proto, lissom.read], ids=["file", "graph"])
def test_shapes_and_values_are_in_the_new_order(shifted, open_source, size):
    x, shift = noise(2, 3, *size), noise(2, 3, *size)[::-1] * 2
    loaded = lissom.load(
        open_source(shifted), layout=TO_LAST, shapes={"x": [2, *size, 3]}, values={"shift": last(shift)}
    )
    assert [tensor.shape for tensor in loaded.inputs] == [(2, *size, 3)]
    assert_close(loaded(last(x)), last(*onnx_runtime(shifted, x=x, shift=shift)))


def test_a_shape_in_the_old_order_is_refused_in_the_new(shifted):
    with pytest.raises(InputError, match=r"has shape \[n, h, w_, 3\]"):
        lissom.load(shifted, layout=TO_LAST, shapes={"x": [1, 3, 4, 5]})


def test_specialising_again_keeps_the_new_order(shifted):
    loaded = lissom.load(shifted, layout=TO_LAST, shapes={"x": [None, 4, None, 3]})
    x, shift = noise(2, 3, 4, 5), noise(2, 3, 1, 5)
    assert_close(loaded(last(x), last(shift)), last(*onnx_runtime(shifted, x=x, shift=shift)))
    assert len(programs(loaded)) == 2


def test_fixing_sizes_does_not_change_what_is_an_image():
    proto = model("r = Reshape(x, to) y = Conv(r, w)", "float[a, b, c, d] x", to=[1, 3, 4, 5], w=noise(2, 3, 1, 1))
    for shapes in (None, {"x": [1, 3, 4, 5]}):
        x = noise(1, 3, 4, 5)
        assert_close(lissom.load(proto, layout=TO_LAST, shapes=shapes)(x), last(*onnx_runtime(proto, x=x)))


def test_a_structure_that_depends_on_a_value():
    proto = model("c = Conv(x, w) y = ReduceMax(c, axes)", "float[1, 3, 4, 5] x, int64[1] axes", w=noise(2, 3, 1, 1))
    for attempt in (lambda: lissom.read(proto), lambda: lissom.load(proto, layout=TO_LAST)):
        with pytest.raises(UnsupportedError, match=r"the value of 'axes'.*values="):
            attempt()
    x, values = noise(1, 3, 4, 5), {"axes": [1]}
    (expected,) = onnx_runtime(proto, x=x, **values)
    assert_close(lissom.load(lissom.read(proto, values=values))(x), expected)
    assert_close(lissom.load(proto, layout=TO_LAST, values=values)(last(x)), last(expected))


def test_a_read_graph_can_be_extended_and_cut(shifted):
    graph, x = lissom.read(shifted), noise(1, 3, 4, 5)
    graph.output("mean", graph.outputs["y"].mean((2, 3)))
    total, mean = lissom.load(graph, outputs=["s", "mean"])(x, x)
    assert_close(total, 2 * x)
    assert_close(mean, onnx_runtime(shifted, x=x, shift=x)[0].mean((2, 3)))


def test_wrong_arguments(shifted):
    with pytest.raises(InputError, match=r"lissom\.read"):
        lissom.convert_layout(shifted, TO_LAST)
    with pytest.raises(InputError, match="nchw-to-nhwc"):
        lissom.convert_layout(lissom.read(shifted), 3)
