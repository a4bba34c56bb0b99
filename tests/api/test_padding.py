"""PaddingMode, Padding2D and lissom.pad."""

import dataclasses
import itertools

import ml_dtypes
import numpy as np
import pytest

import lissom
from formats.tflite import builder as tflite
from formats.tflite.compare import litert
from lissom import InputError, Padding2D, PaddingMode
from lissom.api import padding

TABLE = {
    "CONSTANT": [9, 9, 1, 2, 3, 4, 9, 9],
    "REFLECT": [3, 2, 1, 2, 3, 4, 3, 2],
    "SYMMETRIC": [2, 1, 1, 2, 3, 4, 4, 3],
    "CLAMP_TO_EDGE": [1, 1, 1, 2, 3, 4, 4, 4],
    "ZERO": [0, 0, 1, 2, 3, 4, 0, 0],
    "PERIODIC": [2, 3, 1, 2, 3, 4, 2, 3],
    "ANTI_PERIODIC": [-2, -3, 1, 2, 3, 4, -2, -3],
    "WRAP": [3, 4, 1, 2, 3, 4, 1, 2],
}
NUMPY_MODES = ["constant", "reflect", "symmetric", "edge", "wrap"]


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def shifted(x, widths, negating):
    """The periodic modes by their definition: shift by one less than the length until first inside."""
    for axis, (before, after) in enumerate(widths):
        length, cells = x.shape[axis], []
        for index in range(-before, length + after):
            flipped = False
            while not 0 <= index < length:
                index, flipped = index + (length - 1 if index < 0 else 1 - length), not flipped
            cell = np.take(x, [index], axis)
            cells.append(-cell if flipped and negating else cell)
        x = np.concatenate(cells, axis)
    return x


def test_the_modes_have_apples_values():
    assert [(mode.name, mode) for mode in PaddingMode] == [(name, value) for value, name in enumerate(TABLE)]


@pytest.mark.parametrize("name", TABLE)
def test_the_table(name):
    for mode in (PaddingMode[name], int(PaddingMode[name]), name.lower()):
        assert lissom.pad(np.int32([1, 2, 3, 4]), 2, mode, 9).tolist() == TABLE[name]


def test_other_libraries_names():
    names = {"edge": "CLAMP_TO_EDGE", "replicate": "CLAMP_TO_EDGE", "circular": "WRAP", "zeros": "ZERO"}
    assert {name: PaddingMode(name).name for name in names} == names


@pytest.mark.parametrize("mode", NUMPY_MODES)
@pytest.mark.parametrize("rank", [1, 2, 4])
def test_against_numpy_with_pads_longer_than_the_axis(mode, rank):
    rng = np.random.default_rng(rank)
    for _ in range(25):
        x = noise(*rng.integers(1, 4, rank - 1), rng.integers(1, 40))
        pads = rng.integers(0, 9, (rank, 2)) * rng.integers(0, 2, (rank, 2))
        assert_identical(lissom.pad(x, pads, mode), np.pad(x, pads, mode))


@pytest.mark.parametrize("mode", [PaddingMode.PERIODIC, PaddingMode.ANTI_PERIODIC])
def test_periodic_modes_against_their_definition(mode):
    rng = np.random.default_rng(0)
    for _ in range(25):
        x, pads = noise(*rng.integers(2, 12, 2)), rng.integers(0, 20, (2, 2))
        assert_identical(lissom.pad(x, pads, mode), shifted(x, pads, mode is PaddingMode.ANTI_PERIODIC))


@pytest.mark.parametrize("pads", [2, (2,), (1, 2), ((1, 2),), ((1,), (2,)), [[0, 1], [2, 3]], np.uint8([1, 2])])
def test_every_form_of_pads(pads):
    assert_identical(lissom.pad(noise(3, 4), pads, "wrap"), np.pad(noise(3, 4), np.int64(pads), "wrap"))


def test_pads_by_axis_and_by_side():
    x = noise(2, 3)
    assert_identical(lissom.pad(x, {-1: (1, 2)}), np.pad(x, ((0, 0), (1, 2))))
    assert_identical(lissom.pad(x, Padding2D(1, 2, 3, 4)), np.pad(x, ((1, 2), (3, 4))))


def test_negative_pads_crop_first():
    assert lissom.pad(np.int32([1, 2, 3, 4, 5]), (-2, 3), "wrap").tolist() == [3, 4, 5, 3, 4, 5]
    assert lissom.pad(np.int32([1, 2]), (-2, 1), value=7).tolist() == [7]


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        *[(dtype, 1) for dtype in ("bool", "uint8", "float16", ">f4", "longdouble", "timedelta64[s]", "object")],
        (ml_dtypes.bfloat16, 0.5),
        ("uint64", 2**64 - 1),
        ("float64", np.nan),
        ("complex64", 1 - 2j),
        ("complex128", 1 - 2j),
        ("datetime64[D]", np.datetime64("2001-02-03")),
        ("U3", "pad"),
    ],
)
def test_any_dtype(dtype, value):
    x = np.arange(6).reshape(2, 3).astype(dtype)
    expected = np.full((5, 6), value, dtype)
    expected[1:3, 1:4] = x
    assert_identical(lissom.pad(x, (1, 2), value=value), expected)
    assert_identical(lissom.pad(x, (1, 2), "reflect"), np.pad(x, (1, 2), "reflect"))


@pytest.mark.parametrize(
    "dtype", ["int8", "float16", "float32", ">f4", "complex64", "complex128", "longdouble", "m8[s]", ml_dtypes.bfloat16]
)
def test_anti_periodic_negates_any_signed_dtype(dtype):
    x = (np.arange(6).reshape(2, 3) * (1 + 2j if np.dtype(dtype).kind == "c" else 1)).astype(dtype)
    padded, expected = lissom.pad(x, 3, "anti_periodic"), shifted(x, [(3, 3)] * 2, True).astype(dtype)
    assert_identical(padded, expected)
    if x.dtype.kind == "f":
        assert_identical(np.signbit(padded), np.signbit(expected))


def test_many_axes():
    x, pads = noise(*[2] * 9), [(axis % 2, axis % 3) for axis in range(9)]
    assert_identical(lissom.pad(x, pads, "wrap"), np.pad(x, pads, "wrap"))
    assert_identical(lissom.pad(x, pads, value=3), np.pad(x, pads, constant_values=3))


def test_scalars_and_empty_arrays():
    assert_identical(lissom.pad(np.float32(3), 2, "reflect"), np.array(3, np.float32))
    empty = np.zeros((0, 3), np.float32)
    assert_identical(lissom.pad(empty, 1, value=2), np.full((2, 5), 2, np.float32))
    assert lissom.pad(empty, ((0, 0), (1, 1)), "wrap").shape == (0, 5)
    assert lissom.pad(empty.T, ((1, 1), (0, 0)), "reflect").shape == (5, 0)


def test_any_memory_order_and_a_result_of_the_callers_own():
    x = noise(6, 8).T[::2, ::-1]
    x.flags.writeable = False
    assert_identical(lissom.pad(x, 2, "edge"), np.pad(x, 2, "edge"))
    assert not np.shares_memory(lissom.pad(x, 0), x)


def test_one_kernel_serves_every_shape_width_and_value(monkeypatch):
    lissom.pad(noise(2, 2), 1)
    monkeypatch.setattr(padding, "compile_graph", pytest.fail)
    for size in (1, 5, 33):
        x = noise(size, size + 1)
        assert_identical(lissom.pad(x, (size, 0), value=size), np.pad(x, (size, 0), constant_values=size))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((noise(1), 1, "periodic"), "length 1 is too short for PERIODIC"),
        ((noise(0), 1, "edge"), "length 0 is too short for CLAMP_TO_EDGE"),
        ((np.uint8([1, 2]), 1, "anti_periodic"), "uint8 cannot hold"),
        ((np.bool_([1, 0]), 1, "anti_periodic"), "bool cannot hold"),
        ((noise(3), 1, "mean"), "unknown padding mode 'mean'"),
        ((noise(3), 1.5), "pads must be an integer"),
        ((noise(3, 3), [(1, 1)] * 3), "each of 2 axes"),
        ((noise(3), []), "each of 1 axes"),
        ((noise(3), {1: 1}), "axis 1"),
        ((noise(3), -2), "cannot crop 4 cells from axis 0"),
        ((np.uint8([1]), 1, "constant", 256), "cannot pad uint8 with 256"),
        ((np.int32([1]), 1, "constant", 0.5), "cannot pad int32 with 0.5"),
        ((noise(3), 1, "constant", (1, 2)), "cannot pad float32"),
        ((noise(3, 3), 2**40), "too large|memory"),
    ],
)
def test_errors(arguments, message):
    with pytest.raises(InputError, match=message):
        lissom.pad(*arguments)


def test_padding2d_is_a_value():
    padding = Padding2D.valid().with_top(1).with_bottom(2).with_left(3).with_right(np.int64(4))
    assert {padding, Padding2D(1, 2, 3, 4), Padding2D()} == {padding, Padding2D.valid()}
    assert repr(padding) == "Padding2D(top=1, bottom=2, left=3, right=4)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        padding.top = 0
    for cells in (-1, 1.0, True):
        with pytest.raises(InputError, match="left padding"):
            padding.with_left(cells)


def test_same_puts_the_odd_cell_last_unless_lower():
    assert Padding2D.same((4, 5), (2, 4)) == Padding2D(0, 1, 1, 2)
    assert Padding2D.same((4, 5), (2, 4), lower=True) == Padding2D(1, 0, 2, 1)
    assert Padding2D.same(8, 1, stride=4) == Padding2D.valid()


def test_same_gives_the_size_over_the_stride():
    for size, kernel, stride, dilation in itertools.product(range(1, 9), range(1, 5), range(1, 5), range(1, 4)):
        geometry = size, kernel, stride, dilation
        assert Padding2D.same(*geometry).output_size(*geometry) == (-(-size // stride),) * 2
    with pytest.raises(InputError, match="does not fit"):
        Padding2D.valid().output_size(2, 3)


@pytest.mark.parametrize(("kernel", "stride", "dilation"), [(2, 1, 1), (3, 2, 1), (4, 3, 1), (1, 4, 1), (2, 1, 3)])
def test_same_is_literts_rule(kernel, stride, dilation):
    steps = {"stride_h": stride, "stride_w": stride, "dilation_h_factor": dilation, "dilation_w_factor": dilation}
    x, weights = noise(1, 7, 8, 1), noise(1, kernel, kernel, 1)
    conv = tflite.op("CONV_2D", tflite.fed(*x.shape), weights, np.float32([0]), padding=tflite.SAME, **steps)
    model = tflite.Model(conv)
    (expected,) = litert(model.data)(dict.fromkeys(model.feeds(), x)).values()

    g, padding = lissom.Graph(), Padding2D.same((7, 8), kernel, stride, dilation)
    image = g.input("x", x.shape)
    g.output(g.conv2d(image, weights, stride=stride, dilation=dilation, padding=padding, data_format="NHWC"))
    np.testing.assert_allclose(lissom.load(g)(x), expected, atol=1e-5, strict=True)
