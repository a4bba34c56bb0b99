"""Sizes, bounds and scales that are inputs: one program serves all their values."""

import numpy as np
import pytest

import lissom
from formats.onnx.models import array, assert_same, model, noise, onnx_runtime
from formats.tflite.builder import Model, fed, given, op
from formats.tflite.compare import assert_close, litert
from lissom import ops
from lissom.graph import Graph
from lissom.model import programs

FAR = 2**63 - 1
IMAGE, ROWS = (1, 2, 5, 6), (4, 6)
SIZES = [[1, 2, 9, 4], [1, 2, 1, 13], [1, 2, 5, 6]]
SCALES = [[1.0, 1.0, 2.0, 1.5], [1.0, 1.0, 0.75, 1.25], [1.0, 1.0, 1.0, 0.5]]
CROP = 'coordinate_transformation_mode="tf_crop_and_resize", mode="linear", extrapolation_value=7.0'
PARTS = "a = Slice(p, zero, one) b = Slice(p, one, two)"

# A body, the shape of x, and the values of p.
ONNX = [
    (f"{PARTS} y = Slice(x, a, b, one)", ROWS, [[1, 4], [-4, -1], [3, 2], [-FAR, FAR]]),
    (f"{PARTS} y = Slice(x, a, two, one, b)", ROWS, [[0, 1], [-1, -2], [-9, 3], [9, -FAR], [4, 1]]),
    ("y = Reshape(x, p)", ROWS, [[3, 8], [0, -1], [-1, 1], [24, 1]]),
    ("y = Expand(x, p)", (4, 1), [[2, 4, 3], [1, 1, 1], [0, 4, 5]]),
    ("y = Tile(x, p)", ROWS, [[2, 3], [1, 1], [0, 2]]),
    ("c = ConstantOfShape(p) y = Concat<axis=0>(x, c)", ROWS, [[2, 6], [0, 6], [1, 6]]),
    ("y, z = Split<axis=1>(x, p)", ROWS, [[2, 4], [6, 0], [1, 5]]),
    ("y = Pad(x, p)", ROWS, [[0, 1, 2, 3], [-1, 2, 0, -3], [0, 0, 0, 0]]),
    ('y = Pad<mode="reflect">(x, p)', ROWS, [[0, 1, 2, 3], [1, 0, 0, 0]]),
    ("y, z = TopK(x, p)", ROWS, [[1], [6], [3]]),
    ("i = ArgMax<axis=1>(x) y = OneHot(i, p, pair)", ROWS, [[6], [3], [9]]),
    ('y = Resize<mode="linear">(x, "", "", p)', IMAGE, SIZES),
    ('y = Resize<mode="cubic", coordinate_transformation_mode="align_corners">(x, "", "", p)', IMAGE, SIZES),
    ('y = Resize<axes=[2, 3], keep_aspect_ratio_policy="not_larger">(x, "", "", p)', IMAGE, [[10, 20], [30, 18]]),
    ('y = Resize(x, "", p)', IMAGE, SCALES),
    (f'y = Resize<{CROP}>(x, p, "", size)', IMAGE, [[0, 0, 0.2, 0.1, 1, 1, 0.7, 0.9], [0, 0, 0, -0.3, 1, 1, 1.2, 1]]),
]


def loaded_with(body, shape, example, **options):
    constants = {"zero": [0], "one": [1], "two": [2], "pair": [0.0, 1.0], "size": [1, 2, 4, 1]}
    kind = "float" if array(example).dtype.kind == "f" else "int64"
    proto = model(body, f"float{list(shape)} x, {kind}[{len(example)}] p", **options, **constants)
    return proto, lissom.load(proto, threads=1)


def assert_runs(loaded, proto, **feeds):
    feeds = {name: array(x) for name, x in feeds.items()}
    assert_same(list(loaded.run(feeds).values()), onnx_runtime(proto, **feeds))


@pytest.mark.parametrize(("body", "shape", "values"), ONNX, ids=[body.split("= ")[-1] for body, *_ in ONNX])
def test_onnx(body, shape, values):
    proto, loaded = loaded_with(body, shape, values[0])
    (program,) = programs(loaded)
    for p in values:
        assert_runs(loaded, proto, x=noise(*shape), p=p)
    assert programs(loaded) == [program]


def strided(p, **masks):
    return op("STRIDED_SLICE", fed(*ROWS), *op("UNPACK", p, out=["int32"] * 3, num=3, axis=0), offset=False, **masks)


TFLITE = {
    "RESHAPE": (lambda p: op("RESHAPE", fed(*ROWS), p), [[3, 8], [-1, 2], [24, -1]]),
    "SLICE": (lambda p: op("SLICE", fed(*ROWS), [1, 2], p), [[2, 3], [-1, 1], [1, -1]]),
    "STRIDED_SLICE": (strided, [[[0, 1], [3, -1], [1, 2]], [[-1, 9], [-9, 0], [-1, -3]]]),
    "shrinking": (lambda p: strided(p, shrink_axis_mask=1, end_mask=2), [[[-1, 1], [0, 0], [1, n]] for n in (2, -1)]),
    "SPLIT_V": (lambda p: op("SPLIT_V", fed(*ROWS), p, 1, out=["float32"] * 2, num_splits=2), [[2, 4], [-1, 1]]),
    "PAD": (lambda p: op("PAD", fed(*ROWS), p), [[[0, 1], [2, 3]], [[1, 0], [0, 0]]]),
    "BROADCAST_ARGS": (lambda p: op("BROADCAST_ARGS", p, [3, 1]), [[3, 4], [1, 1]]),
    "SPACE_TO_BATCH_ND": (lambda p: op("SPACE_TO_BATCH_ND", fed(1, 4, 6, 2), p, [[0, 0]] * 2), [[2, 3], [4, 1]]),
    "RESIZE_BILINEAR": (lambda p: op("RESIZE_BILINEAR", fed(1, 4, 6, 2), p), [[7, 3], [1, 12]]),
    "RESIZE_NEAREST_NEIGHBOR": (lambda p: op("RESIZE_NEAREST_NEIGHBOR", fed(1, 4, 6, 2), p), [[7, 3], [1, 12]]),
}


@pytest.mark.parametrize("name", TFLITE)
def test_tflite(name):
    apply, values = TFLITE[name]
    files = [Model(apply(given(p))) for p in values]
    loaded = lissom.load(files[0].data, threads=1)
    (program,) = programs(loaded)
    for file in files:
        feeds = file.feeds()
        assert_close(loaded.run(feeds), litert(file.data)(feeds))
    assert programs(loaded) == [program]


@pytest.mark.parametrize(
    ("body", "good", "bad"),
    [
        ("y = Reshape(x, p)", [2, -1], [[7, -1], [-2, -30], [-1, -1], [FAR, FAR]]),
        ("y = Slice(x, zero, two, two, p)", [2], [[0]]),
        ('y = Pad(x, p, "", two)', [1, 2], [[-FAR - 1, 0], [FAR, FAR], [-3, -3]]),
        ('y = Resize(x, "", p)', SCALES[0], [[1, 1, 1, scale] for scale in (0.0, -2.0, np.nan, np.inf, 1e-30)]),
    ],
)
def test_a_wrong_value_is_an_input_error(body, good, bad):
    proto, loaded = loaded_with(body, IMAGE, good)
    for p in bad:
        with pytest.raises(lissom.InputError, match="'y'"):
            loaded(noise(*IMAGE), array(p))
    assert_runs(loaded, proto, x=noise(*IMAGE), p=good)


def test_the_kernel_finds_the_fractions_that_constant_scales_get():
    graph, rng = Graph(), np.random.default_rng(0)
    for number, y in enumerate(graph.add_many(ops.SimplestFraction(), graph.input("x", np.dtype("f4"), [None]))):
        graph.output(f"y{number}", y)
    corners = [0, 1, 0.6, -1 / 3, 2**24 - 1, 2**24, 2.0**-24, 2.0**-25, 1e-45, np.nan, -np.inf]
    x = np.float32([*corners, *np.exp(rng.uniform(-20, 18, 300)), *rng.integers(1, 999, 300) / 224])
    above, below = lissom.load(graph, threads=1)(x)
    assert (above[2:4].tolist(), below[2:4].tolist()) == ([3, -1], [5, 3])
    np.testing.assert_array_equal((above, below), ops.SimplestFraction().evaluate(x))


def test_a_resize_of_the_leading_axes_compiles_once_more():
    proto, loaded = loaded_with('r = Resize(x, "", "", p) y = Add(r, pair)', (1, 5, 6, 2), [1, 5, 9, 2])
    for p, count in ([1, 5, 9, 2], 1), ([1, 8, 9, 2], 2), ([1, 3, 4, 2], 2), ([1, 5, 7, 2], 2), ([1, 4, 7, 1], 4):
        assert_runs(loaded, proto, x=noise(1, 5, 6, 2), p=p)
        assert len(programs(loaded)) == count


def test_an_endless_bound_beside_one_that_is_data():
    constants = {"ends": [-FAR - 1, FAR], "axes": [0, 1], "steps": [-1, 1]}
    proto = model("y = Slice(x, p, ends, axes, steps)", "float[n, m] x, int64[2] p", **constants)
    loaded = lissom.load(proto)
    for p in [2, 1], [-9, -2], [9, 9]:
        assert_runs(loaded, proto, x=noise(*ROWS), p=p)


def test_a_wrong_guess_refuses_no_model():
    body = 'r = Resize(x, "", "", p) s = Add(r, w) y = Slice(s, one, five, one)'
    proto = model(body, "float[1, 3, 4] x, int64[3] p", w=noise(1, 6, 8), one=[1], five=[5])
    assert_runs(lissom.load(proto), proto, x=noise(1, 3, 4), p=[1, 6, 8])


def test_a_measured_one_broadcasts_in_a_product():
    proto, loaded = loaded_with("r = Reshape(x, p) y = MatMul(r, x)", (2, 4, 4), [2, 4, 4])
    for p in [2, 4, 4], [1, 8, 4], [2, -1, 4]:
        assert_runs(loaded, proto, x=noise(2, 4, 4), p=p)
    assert len(programs(loaded)) == 2
