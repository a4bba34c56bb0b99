"""Indices, divisors and sizes that a call gets wrong: a result or an error that names the node, and a usable model."""

import numpy as np
import pytest

import lissom
from formats.onnx.models import model, noise
from formats.tflite.builder import Model, fed, op
from lissom.model import programs

LEAST, GREATEST = -(2**63), 2**63 - 1
# The middle ones would be in range if they were cut to 32 bits.
WRONG = (5, -6, 2**32, -(2**32) + 1, LEAST, GREATEST)
TABLE = noise(5, 3)


def refuses(loaded, complaint, bad, good):
    """Twice, since a call like the one before takes a shorter way."""
    expected = loaded(*good)
    for _ in range(2):
        with pytest.raises(lissom.InputError, match=complaint):
            loaded(*bad)
        for _ in range(3):
            np.testing.assert_array_equal(loaded(*good), expected)


def loop_over(body):
    return f"""y = Loop<body = b (int64 n, bool go) => (bool on, z) {{ on = Identity(go) {body} }}>(three, "")"""


@pytest.mark.parametrize(
    ("node", "body", "width"),
    [
        ("Gather 'y'", "y = Gather(x, i)", 1),
        ("Gather 'g'", "t = Relu(x) g = Gather(t, i) y = Tanh(g)", 1),
        ("Gather 'y'", "t = Transpose(x) y = Gather<axis = 1>(t, i)", 1),
        ("Gather 'y'", "t = DequantizeLinear(stored, half) y = Gather(t, i)", 1),
        ("Gather 'y'", "t = Cast<to = 8>(x) y = Gather(t, i)", 1),
        ("Gather 'z'", loop_over("z = Gather(x, i)"), 1),
        ("GatherElements 'y'", "y = GatherElements(x, i)", 3),
        ("GatherND 'y'", "y = GatherND(x, i)", 1),
        ("ScatterElements 'y'", "u = Cast<to = 1>(i) y = ScatterElements(x, i, u)", 3),
        ("ScatterND 'y'", 'y = ScatterND<reduction = "add">(x, i, rows)', 1),
    ],
)
def test_an_onnx_index_out_of_range(node, body, width):
    constants = {"three": 3, "half": 0.5, "stored": np.ones((5, 3), "i1"), "rows": noise(2, 3)}
    loaded, good = lissom.load(model(body, f"float[5, 3] x, int64[2, {width}] i", **constants)), [[4] * width] * 2
    for index in WRONG:
        refuses(loaded, f"{node}.*index {index} is out", (TABLE, [good[0], [index] * width]), (TABLE, good))


@pytest.mark.parametrize(
    ("kind", "rest", "dtype"),
    [("GATHER", (), "int64"), ("GATHER_ND", (), "int64"), ("SCATTER_ND", (np.int32([5, 3]),), "int32")],
)
def test_a_tflite_index_out_of_range(kind, rest, dtype):
    x, index = fed(5, 3), fed(5, 1, dtype=dtype)
    result = op(kind, index, x, *rest, out="float32") if rest else op(kind, x, index)
    loaded, limits = lissom.load(Model(result, inputs=[x, index]).data), np.iinfo(dtype)
    for wrong in (5, limits.min, limits.max, limits.max // 2 + 1):
        refuses(loaded, f"{kind}.*index {wrong} is out", (TABLE, [[wrong]] * 5), (TABLE, [[1]] * 5))


def test_an_index_that_a_worker_meets():
    loaded = lissom.load(model("y = Gather(x, i)", "float[5, 3] x, int64[30000] i"), threads=3)
    assert programs(loaded)[0].plan.is_parallel
    good = np.arange(30000) % 5
    for place in (0, 15000, 29999):
        refuses(loaded, "Gather 'y': index -6", (TABLE, np.where(np.arange(30000) == place, -6, good)), (TABLE, good))


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_an_index_into_data_that_is_empty_in_one_call(axis):
    loaded, x = lissom.load(model(f"y = Gather<axis = {axis}>(x, i)", "float[a, b, c] x, int64[n] i")), noise(3, 3, 3)
    for empty in (x[:0], x[:, :0], x[..., :0]):
        refuses(loaded, "Gather 'y': index 3 is out", (empty, [3]), (x, [2]))


def test_a_scatter_into_nothing():
    loaded = lissom.load(model("y = ScatterND(x, i, u)", "float[3, 0] x, int64[1, 1] i, float[1, 0] u"))
    refuses(loaded, "ScatterND 'y': index 3", (noise(3, 0), [[3]], noise(1, 0)), (noise(3, 0), [[2]], noise(1, 0)))


@pytest.mark.parametrize("dtype", [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)])
def test_integer_division_never_traps(dtype):
    """With 67 elements there are whole vectors and a tail."""
    least, greatest = np.iinfo(dtype).min, np.iinfo(dtype).max
    cases = [(least, 0, 0), (greatest, 0, 0), (0, 0, 0), (least, -1, least) if least else (7, 1, 7)]
    a, b, quotients = np.resize(np.array(cases, dtype), (67, 3)).T
    awkward = {"c": a, "d": b, "zero": b[0], "last": b[3]}
    pairs = ["a, b", "c, d", "a, d", "a, zero", "a, last"]
    operators = ["Div", "Mod", "Mod<fmod = 1>"]
    lines = [f"y{i}{j} = {name}({pair})" for i, name in enumerate(operators) for j, pair in enumerate(pairs)]
    outputs = ", ".join(line.split()[0] for line in lines)
    results = lissom.load(model(" ".join(lines), f"{dtype}[n] a, {dtype}[67] b", outputs=outputs, **awkward))(a, b)
    np.testing.assert_array_equal(results[:5], [quotients] * 3 + [0 * a, a * b[3]])
    assert not np.any(results[5:])


def test_a_size_divided_by_zero_is_as_any_integer():
    body = "n = Shape<end = 1>(x) m = Shape<start = 1>(x) y = Div(n, m) z = Mod(n, m)"
    loaded = lissom.load(model(body, "float[n, m] x", outputs="y, z"))
    assert [np.ravel(loaded(noise(7, m))).tolist() for m in (0, 2)] == [[0, 0], [3, 1]]


@pytest.mark.parametrize(
    ("node", "body"),
    [
        ("Expand 'y'", "y = Expand(one, s)"),
        ("Expand 'y'", "y = Expand(word, s)"),
        ("Tile 'y'", "y = Tile(x, s)"),
        ("ConstantOfShape 'y'", "y = ConstantOfShape(s)"),
        ("Resize 'y'", "y = Resize(x, , , s)"),
        ("Pad 'y'", "p = Concat<axis = 0>(s, s) y = Pad(x, p)"),
        ("OneHot 'y'", "d = ReduceMax(s) e = Mul(d, million) y = OneHot(s, e, pair)"),
        ("Tile 't'", "t = Tile(x, s) u = Softmax(t) y = ReduceSum(u)"),
    ],
)
def test_a_size_from_the_data_that_is_too_large(node, body):
    constants = {
        "x": noise(2, 2),
        "one": [[1.0]],
        "word": np.array([["a"]], object),
        "million": 10**6,
        "pair": [0.0, 1.0],
    }
    loaded = lissom.load(model(f"s = Abs(given) {body}", "int64[2] given", **constants))
    for sizes in ([2**28, 2**28], [2**32, 2**32], [2**40, 2**24 + 1]):
        refuses(loaded, f"{node}.*more memory than there is", [sizes], [[2, 1]])


def test_an_empty_result_that_is_too_long():
    loaded = lissom.load(model("s = Abs(given) y = ConstantOfShape(s)", "int64[2] given"))
    refuses(loaded, "ConstantOfShape 'y'.*more memory", [[0, 2**62]], [[0, 9]])


def test_a_reshape_whose_size_wraps_around_to_the_right_one():
    body = "n = Shape<end = 1>(rows) s = Concat<axis = 0>(n, n) y = Reshape<allowzero = 1>(x, s)"
    loaded = lissom.load(model(body, "float[m] x, float[n, 0] rows"))
    refuses(loaded, "Reshape 'y'.*overflows", (noise(0), noise(2**32, 0)), (noise(4), noise(2, 0)))


RANGES = {
    "int64": [(0, 2**55, 1), (0, GREATEST, 1), (LEAST, GREATEST, 1), (LEAST, 0, 1), (0, LEAST, -1), (0, 5, 0)],
    "float32": [(0, 1e17, 1), (0, np.inf, 1), (0, np.nan, 1), (0, 1, 1e-30), (0, 1, 0)],
}


@pytest.mark.parametrize("dtype", RANGES)
def test_a_range_without_end(dtype):
    kind = dtype.replace("32", "")
    loaded = lissom.load(model("y = Range(a, b, c)", f"{kind} a, {kind} b, {kind} c"))
    assert loaded(7, 0, -3).tolist() == [7, 4, 1]
    for bounds in RANGES[dtype]:
        refuses(loaded, "Range 'y'.*more memory", bounds, (1, 9, 2))


def test_a_tflite_range_across_all_of_int32():
    loaded = lissom.load(Model(op("RANGE", *(op("NEG", fed(dtype="int32")) for _ in range(3)))).data)
    assert loaded(2**31 - 1, 1 - 2**31, -(2**30)).tolist() == list(range(1 - 2**31, 2**31 - 1, 2**30))


@pytest.mark.parametrize("length", [2**28, 2**32])
def test_input_sizes_whose_product_is_too_large(length):
    loaded = lissom.load(model("y = MatMul(a, b)", "float[n, k] a, float[k, m] b"))
    vast = np.empty((length, 0), "f4")
    refuses(loaded, "MatMul 'y'.*more memory", (vast, vast.T), (TABLE, TABLE.T))


@pytest.mark.parametrize(
    ("kind", "element"), [("float", np.float32(1)), ("float", np.ones((), ">f4")), ("string", np.array("a", object))]
)
def test_a_vast_feed_that_takes_no_memory(kind, element):
    loaded, good = lissom.load(model("y = Transpose(x)", f"{kind}[n, m] x")), [np.broadcast_to(element, (2, 3))]
    refuses(loaded, "input 'x' needs more memory", [np.broadcast_to(element, (2**28, 2**28))], good)
    refuses(loaded, "input 'x' is empty, but", [np.broadcast_to(element, (0, 2**56))], good)
