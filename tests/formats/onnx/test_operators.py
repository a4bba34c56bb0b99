"""What the standard's node tests leave out, against ONNX Runtime: old opsets, symbolic sizes, mixed attributes."""

from itertools import product

import numpy as np
import pytest

from formats.onnx.models import assert_agrees, model, noise, operators
from lissom.formats import read

IMAGE = "float[n, 4, h, w] x"


def assert_agrees_on_images(proto, sizes=((7, 10), (12, 5))):
    graph = read(proto)
    for size in sizes:
        assert_agrees(proto, graph, x=noise(2, 4, *size))


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = Clip<min=-0.5>(x)"),
        (7, 'y = Pad<pads=[0, 0, 1, 2, 0, 0, 3, 0], mode="reflect">(x)'),
        (7, "y = Pad<pads=[0, 0, -1, 2, 0, 0, 3, -2], value=1.5>(x)"),
        (7, "y = Slice<starts=[1, -3], ends=[99, -1], axes=[2, 3]>(x)"),
        (7, "a, y = Split<axis=1, split=[1, 3]>(x)"),
        (7, "u = Unsqueeze<axes=[0, 3]>(x) y = Squeeze<axes=[3]>(u)"),
        (7, "y = Upsample<scales=[1.0, 1.0, 2.0, 1.5]>(x)"),
        (7, 'y = Upsample<scales=[1.0, 1.0, 2.0, 3.0], mode="linear">(x)'),
        (7, "y = BatchNormalization<epsilon=0.1>(x, v, v, v, v)"),
        (7, "y = Dropout<ratio=0.3>(x)"),
        (7, "y = LogSoftmax<axis=2>(x)"),
        (7, "y = Hardmax(x)"),
        (7, "y = ReduceLogSumExp<axes=[1, 3], keepdims=0>(x)"),
        (7, "y = ReduceL2(x)"),
        (7, "y = GlobalLpPool<p=3>(x)"),
        (7, "y = InstanceNormalization(x, v, v)"),
        (7, "y = SpaceToDepth<blocksize=1>(x)"),
        (10, "y = Resize(x, mixed)"),
        (11, "y = Flatten<axis=-1>(x)"),
        (11, 'y = DepthToSpace<blocksize=2, mode="CRD">(x)'),
        (13, "y = Tile(x, repeats)"),
        (14, "y = Trilu<upper=0>(x)"),
        (18, "a, y = Split<axis=3, num_outputs=2>(x)"),
        (18, "y = CenterCropPad<axes=[2, 3]>(x, eights)"),
        (21, "y = GroupNormalization<num_groups=2>(x, v, v)"),
    ],
)
def test_each_opset_has_its_own_meaning(opset, body):
    constants = {"v": [0.5, 1.0, 2.0, 3.0], "mixed": [1, 1, 0.6, 1.7], "repeats": [1, 2, 1, 3], "eights": [8, 8]}
    assert_agrees_on_images(model(body, IMAGE, opset=opset, **constants))


PADS = ['auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"', 'auto_pad="VALID"', "pads=[2, 0, 1, 1]"]


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("pads", PADS)
@pytest.mark.parametrize("group", [1, 2])
def test_convolutions(operator, pads, group):
    weights = noise(6, 4 // group, 3, 2) if operator == "Conv" else noise(4, 6 // group, 3, 2)
    body = f"y = {operator}<{pads}, group={group}, strides=[2, 1]>(x, w, b)"
    assert_agrees_on_images(model(body, IMAGE, w=weights, b=noise(6)))


@pytest.mark.parametrize("extra", ["output_padding=[1, 0]", "output_shape=[14, 28]", "dilations=[2, 1]"])
def test_the_size_of_a_transposed_convolution(extra):
    proto = model(f"y = ConvTranspose<strides=[2, 3], {extra}>(x, w)", IMAGE, w=noise(4, 2, 3, 3))
    assert_agrees_on_images(proto, [(7, 10)])


@pytest.mark.parametrize(
    "pool",
    ["y = MaxPool<", "m, y = MaxPool<", "m, y = MaxPool<storage_order=1,", "y = LpPool<p=3,"]
    + [f"y = AveragePool<count_include_pad={flag}," for flag in (0, 1)],
)
@pytest.mark.parametrize("pads", [*PADS, "pads=[1, 0, 1, 1], ceil_mode=1", "dilations=[1, 2], ceil_mode=1"])
def test_pools(pool, pads):
    assert_agrees_on_images(model(f"{pool} {pads}, kernel_shape=[3, 2], strides=[2, 2]>(x)", IMAGE))


@pytest.mark.parametrize("mode", ['"linear"', '"cubic"', '"nearest"', '"nearest", nearest_mode="floor"'])
@pytest.mark.parametrize(
    "coordinates", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
@pytest.mark.parametrize("target", ["scales", '"", sizes'])
def test_resize(mode, coordinates, target):
    body = f'y = Resize<mode={mode}, coordinate_transformation_mode="{coordinates}", axes=[2, 3]>(x, "", {target})'
    assert_agrees_on_images(model(body, IMAGE, scales=[2.0, 0.5], sizes=[17, 1]), [(7, 10), (11, 5)])


def test_resize_leaves_unchanged_axes_out():
    graph = read(model('y = Resize(x, "", scales)', IMAGE, scales=[1, 1, 1, 0.7]))
    (sampling,) = graph.nodes[0].op.samplings
    assert (sampling.axis, str(sampling.size)) == (3, "((7*w)//10)")


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_slices_with_constant_and_computed_bounds(step):
    for start, end in product([-99, -2, 0, 3, 99], repeat=2):
        constants = {"axes": [0], "steps": [step], "start": [start], "end": [end]}
        proto = model("y = Slice(x, start, end, axes, steps)", "float[n] x", **constants)
        assert_agrees(proto, read(proto), x=noise(5))
        body = "s = Add(start, zero) e = Add(end, zero) y = Slice(x, s, e, axes, steps)"
        proto = model(body, "float[n] x, int64[1] zero", **constants)
        assert_agrees(proto, read(proto), x=noise(5), zero=[0])


@pytest.mark.parametrize(
    "detour",
    [
        "d = Div(f, two) r = Floor(d)",
        "r = Mul(f, half)",
        "d = Div(f, three) r = Ceil(d)",
        "m = Mul(f, half) a = Add(m, half) u = Concat<axis=0>(a, f) p = Gather(u, middle) r = Floor(p)",
    ],
)
def test_shape_arithmetic_in_floats_vanishes(detour):
    body = f's = Shape<start=2>(x) f = Cast<to=1>(s) {detour} t = Cast<to=7>(r) y = Resize<axes=[2, 3]>(x, "", "", t)'
    proto = model(body.replace("Resize<", 'Resize<mode="linear", '), IMAGE, two=2.0, three=3.0, half=0.5, middle=[1, 2])
    assert operators(read(proto)) == ["Resize"]
    assert_agrees_on_images(proto)


def test_shape_arithmetic_that_floats_round_is_left_to_floats():
    body = "s = Shape(x) f = Cast<to=1>(s) m = Mul(f, share) t = Cast<to=7>(m) y = ConstantOfShape(t)"
    proto = model(body, "float[n] x", share=0.7)
    for length in (10, 30, 90, 170):
        assert_agrees(proto, read(proto), x=noise(length))


@pytest.mark.parametrize(
    "use",
    [
        "y = Range(zero, count, one)",
        "t = Concat<axis=0>(counts, rest) y = Reshape(x, t)",
        "t = Concat<axis=0>(counts, ones) y = Expand(x, t)",
        "y = Tile(x, counts)",
        "back = Neg(counts) t = Concat<axis=0>(back, counts) y = Pad(x, t)",
        "y = OneHot(ones, count, pair)",
        'rows = Unsqueeze(x, ones) y = Resize<mode="linear", axes=[0]>(rows, "", "", counts)',
    ],
)
def test_sizes_that_are_data(use):
    body = f"count = ArgMax<keepdims=0>(x) counts = ArgMax(x) {use}"
    proto = model(body, "float[120] x", zero=0, one=1, ones=[1], rest=[-1], pair=[0.0, 1.0])
    graph = read(proto)
    for peak in (1, 3, 8):
        x = noise(120)
        x[peak] = 9
        assert_agrees(proto, graph, x=x)


@pytest.mark.parametrize("target", [[0, -1], [-1, 8], [3, 40]])
def test_a_reshape_that_is_all_data(target):
    proto = model("t = Gather(table, both) y = Reshape(x, t)", "float[6, 20] x, int64[100] table", both=[0, 1])
    assert_agrees(proto, read(proto), x=noise(6, 20), table=np.resize(target, 100))


def test_the_fallback_runs_strings():
    body = """s = Cast<to=8>(x) t = StringConcat(s, s)
        y = ai.onnx.ml.LabelEncoder<keys_strings=["11"], values_int64s=[7]>(t)"""
    proto = model(body, "int64[n] x", outputs="t, y")
    graph = read(proto)
    assert [node.op.fallback_for for node in graph.nodes] == ["Cast", "StringConcat", "", ""]
    assert_agrees(proto, graph, x=[1, 23])
