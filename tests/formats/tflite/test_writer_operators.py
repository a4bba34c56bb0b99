"""Each core operator, written and run in LiteRT, against its NumPy meaning."""

from dataclasses import replace

import numpy as np
import pytest

from formats.samplers import SAMPLERS
from formats.tflite.compare import PLAIN, assert_close, litert
from formats.tflite.written import assert_writes, graph_of, kinds, normal, run_in_litert, written
from lissom import PaddingMode, UnsupportedError, ops
from lissom.graph import Graph, build, control, pointwise
from lissom.graph.structure import measure
from lissom.ir.dtypes import BOOL, F32, I32, I64
from lissom.ops.primitives import PRIMITIVES
from lissom.ops.recurrent import GATES

# TFLite has no way to compute these.
LACKING = {"int64": {"and", "or", "xor", "shift_left", "shift_right", "pow"}}


def operands_for(name, dtype):
    rng = np.random.default_rng(0)
    shapes = [(4, 25), (1, 25), (4, 1)][: PRIMITIVES[name].arity]
    if dtype == "bool":
        return [rng.random(shape) < 0.5 for shape in shapes]
    if dtype.startswith("float"):
        low, high = {"asin": (-1, 1), "acos": (-1, 1), "atanh": (-0.99, 0.99), "tan": (-1, 1)}.get(name, (-4, 4))
        arrays = [rng.uniform(1 if name in ("acosh", "log", "sqrt", "pow") else low, high, shape) for shape in shapes]
    else:
        low = 1 if dtype == "uint8" or name in ("pow", "shift_right", "shift_left") else -6
        arrays = [rng.choice([n for n in range(low, 7) if n], shape) for shape in shapes]
    arrays = [array.astype(dtype) for array in arrays]
    return [arrays[0] > 2, *arrays[1:]] if name == "where" else arrays


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for name, primitive in PRIMITIVES.items()
        for dtype in ("float32", "int32", "int64", "uint8", "bool")
        if primitive.domain.admits(np.dtype(dtype)) and "cast" not in name
    ],
)
def test_primitive(name, dtype):
    feeds = dict(zip("abc", operands_for(name, dtype), strict=False))
    if name in LACKING.get(dtype, ()):
        with pytest.raises(UnsupportedError, match=ops.Pointwise(name, I32).name):
            written(graph_of(lambda *xs: pointwise(name, *xs), **feeds))
    else:
        assert_writes(lambda *xs: pointwise(name, *xs), **feeds)


def test_bits_with_constants():
    def bits(x):
        return [pointwise(name, x, 7) for name in ("and", "shift_left", "shift_right")]

    assert_writes(bits, x=np.arange(-500, 500, 37))


@pytest.mark.parametrize("name", ["shift_left", "shift_right"])
def test_shifts_beyond_the_width(name):
    x, bits = np.array([[-9], [5]], I32), np.array([[-1, 0, 31, 32, 100]], I32)
    assert_writes(lambda x, bits: pointwise(name, x, bits), x=x, bits=bits)


def test_bits_of_any_int32():
    a, b = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 200), I32)
    assert_writes(lambda a, b: [a & b, a | b], a=a, b=b)


@pytest.mark.parametrize("ascending", [False, True])
@pytest.mark.parametrize("dtype", [F32, I64])
def test_unique(ascending, dtype):
    x = (normal(30) * 3).astype(int).astype(dtype)
    assert_writes(lambda x: x.graph.add_many(ops.Unique(x.graph.symbol(), ascending), x), x=x)


def test_int64_division_is_exact():
    a = np.random.default_rng(0).integers(-(2**62), 2**62, 200)
    b = np.random.default_rng(1).choice([1, -1, 3, -7, 12345, 2**31 + 1, -(2**50) - 3], 200)
    assert_writes(lambda a, b: [a / b, pointwise("floor_div", a, b)], a=a, b=b)


def test_erf_keeps_its_digits_near_zero():
    assert_writes(lambda x: pointwise("erf", x) / x, 2e-6, x=np.geomspace(1e-8, 5, 200, dtype=F32))


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint8", "int16", "uint16", "uint32", "int64", "bool"])
def test_casts(dtype):
    assert_writes(lambda x: x.cast(np.dtype(dtype)), x=np.arange(6, dtype=F32))
    assert_writes(lambda x: x.cast(F32), x=np.arange(6).astype(dtype))


@pytest.mark.parametrize("dtype", ["float16", "int8", "uint8", "int16", "int32", "int64", "bool"])
def test_movements_and_extremes_in_any_type(dtype):
    def moved(x):
        y = build.pad(build.concat([x, x.narrow(0, 2, 2, -2)], 0).transpose((1, 0)), ((1, 0), (0, 2)), value=1)
        picked = build.gather(y, x.graph.constant([-1, 0]), 1)
        return [
            y,
            picked,
            x.unsqueeze(0).expand((2, 3, 4)),
            build.reduce("max", x, [0]),
            pointwise("min", x, y.narrow(0, 0, 3).narrow(1, 0, 4)),
        ]

    assert_writes(moved, x=(normal(3, 4) * 3).clip(0).astype(int).astype(dtype))


@pytest.mark.parametrize("mode", PaddingMode)
@pytest.mark.parametrize("name", ["x", "x_"])
@pytest.mark.parametrize("width", [2, 9])
def test_padding(mode, name, width):
    assert_writes(lambda x: build.pad(x, ((width, 1), (0, width)), mode, 1.5), **{name: normal(4, 3)})


@pytest.mark.parametrize("dtype", [F32, I32, I64])
def test_operators_along_an_axis(dtype):
    def along(x):
        add = x.graph.add
        return [
            *(build.reduce(kind, x, [0]) for kind in ("sum", "mean", "prod", "min", "max")),
            *(add(ops.ArgReduce(kind, 0, last), x) for kind in ("min", "max") for last in (False, True)),
            *(
                add(ops.Cumulative(k, 0, a, b), x)
                for k in ("sum", "prod")
                for a in (False, True)
                for b in (False, True)
            ),
            *(y for axis in (0, 1) for big in (False, True) for y in x.graph.add_many(ops.TopK(3, axis, big), x)),
        ]

    assert_writes(along, x=(normal(5, 4) * 2).round().astype(dtype))


@pytest.mark.parametrize("combine", ["replace", "add", "mul", "min", "max"])
def test_scatter_and_gather_with_repeated_and_negative_indices(combine):
    def indexed(x, updates, i, j):
        return [x.graph.add(ops.Scatter(combine), x, updates, i, j), x.graph.add(ops.Gather(1), x, i, j)]

    i, j = np.array([[0], [-1], [0]]), np.array([[1, -2]], I32)
    assert_writes(indexed, x_=normal(3, 4, 3), updates=normal(3, 2, 3), i=i, j=j)


def test_sizes_that_are_data():
    def sized(x, count):
        graph = x.graph
        found = graph.add(ops.NonZero(graph.symbol()), x > 0)
        return [found, graph.sizes([found.shape[1] // 2 + 1]), build.arange(graph, *measure(count + 1))]

    assert_writes(sized, x=normal(3, 4), count=np.array([5]))


@pytest.mark.parametrize(("sigma", "overlap"), [(0, 0.4), (0, 0), (0.5, 0.4)])
def test_non_max_suppression(sigma, overlap):
    def suppressed(boxes, scores):
        graph = boxes.graph
        settings = graph.constant(5), graph.constant(overlap, F32), graph.constant(0.1, F32)
        return graph.add_many(ops.NonMaxSuppression(graph.symbol(), sigma), boxes, scores, *settings)

    assert_writes(suppressed, boxes=normal(2, 12, 4), scores=normal(2, 3, 12))


@pytest.mark.parametrize(("distribution", "mean", "deviation"), [("uniform", 0.5, 0.289), ("normal", 0, 1)])
def test_random_numbers(distribution, mean, deviation):
    feeds = {"x": normal(4000)}
    run = litert(written(graph_of(lambda x: x.graph.add(ops.Random(distribution, F32, 3), x), **feeds)))
    first, second = run(feeds)["y0"], run(feeds)["y0"]
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.06)
    assert not np.array_equal(first, second)


def test_more_axes_than_the_kernels_take():
    def wide(x, y):
        padded = build.pad(x, ((1, 0), (0, 0)) * 4, PaddingMode.REFLECT)
        return [
            pointwise("max", x, y),
            build.where(x < y, x, 1) * y,
            x.transpose((7, 2, 5, 0, 3, 6, 1, 4)),
            padded.narrow(2, 1, 2).narrow(6, 2, 2, -1),
            y.expand(x.shape),
            x @ x,
            build.reduce("mean", x, [0, 2, 5]),
            x.graph.add(ops.Softmax(7), x),
        ]

    assert_writes(wide, x=normal(*[2] * 8), y=normal(*[2, 1] * 4))


@pytest.mark.parametrize("kind", [ops.Conv, ops.ConvTranspose])
@pytest.mark.parametrize("rank", [1, 2, 3, 4])
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_convolutions(kind, rank, groups):
    def layer(x):
        window = ops.Window(
            (2, 3, 2, 2)[:rank], (2, 1, 2, 1)[:rank], (1,) * rank, ((1, 0), (1, 1), (0, 1), (0, 0))[:rank]
        )
        weights = x.graph.constant(normal(8, 4 // groups, *window.kernel))
        y = x.graph.add(kind(window, groups, channels_last=False), x, weights)
        return pointwise("relu", y + build.per_channel(x.graph.constant(normal(8)), y, False))

    found = kinds(assert_writes(layer, x=normal(2, 4, *[4] * rank)))
    if rank < 3 or (rank, groups) == (3, 1):
        assert not {"ADD", "RELU"} & set(found)


@pytest.mark.parametrize(("size", "pads", "is_same"), [(8, (0, 1), True), (8, (1, 1), False), (7, (1, 1), True)])
def test_same_is_used_only_where_it_is_equal(size, pads, is_same):
    def layer(x):
        op = ops.Conv(ops.Window((3, 3), (2, 2), (1, 1), (pads, pads)), channels_last=True)
        return x.graph.add(op, x, x.graph.constant(normal(4, 3, 3, 2)))

    assert kinds(assert_writes(layer, x=normal(1, size, size, 2))) == ["PAD", "CONV_2D"][is_same:]


@pytest.mark.parametrize("kind", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(("old", "new"), [(5, 10), (3, 123), (21, 9), (7, 1), (1, 4)])
def test_resizing(kind, old, new):
    def resized(x):
        results = []
        for position in ((2 * old, old - new, 2 * new), (old, 0, new), (old - 1, 0, max(new - 1, 1))):
            samplings = tuple(ops.Sampling(axis, new, *position) for axis in (1, 2))
            op = ops.Resize(kind, samplings)
            rounded = ops.Resize("nearest", tuple(each.rounded("half_up") for each in samplings))
            results += [
                x.graph.add(each, x) for each in (op, rounded, replace(op, antialias=True, exclude_outside=True))
            ]
        return results

    assert_writes(resized, 2e-5, x=normal(1, old, old, 2))


@pytest.mark.parametrize(
    ("cell", "extras"),
    [
        ("rnn", ()),
        ("gru", ("lengths",)),
        ("gru", ("reset_bias",)),
        ("lstm", ("cell", "lengths", "peepholes")),
        ("lstm", ("cell", "norm", "projection", "projection_bias")),
    ],
)
@pytest.mark.parametrize(("name", "steps"), [("x", 3), ("x", 12), ("x_", 4)])
@pytest.mark.parametrize("reverse", [False, True])
def test_recurrent_layers(cell, extras, name, steps, reverse):
    rows = 5 * len(GATES[cell])
    shapes = {"cell": (2, 5), "reset_bias": (5,), "peepholes": (3, 5), "norm": (2, 4, 5), "projection": (5, 5)}

    def layer(x, hidden):
        arrays = [
            np.array([steps, 2]) if extra == "lengths" else normal(*shapes.get(extra, (5,))) / 3 for extra in extras
        ]
        weights, *others = map(x.graph.constant, [normal(rows, 5) / 3, *arrays])
        return x.graph.add_many(ops.Recurrent(cell, extras, reverse), x, weights, hidden, *others)

    assert_writes(layer, 1e-4, **{name: normal(steps, 2, rows)}, hidden=normal(2, 5))


@pytest.mark.parametrize("sign", [-1, 1])
def test_branches(sign):
    def branching(x, y):
        def first(body):
            return [body.capture(x) * 2, body.graph.sizes([body.capture(x).shape[0]])]

        def second(body):
            return [body.capture(y), body.capture(x.graph.sizes([x.shape[0] + 1]))]

        return control.branch(build.reduce("sum", x, [0]) > 0, first, second)

    assert_writes(branching, x_=np.full(3, sign, F32), y=normal(5))


@pytest.mark.parametrize("turns", [0, 1, 4, 9])
def test_a_loop_that_grows_a_state_and_stacks_results(turns):
    def looping(x, limit):
        def step(body, parameters):
            turn, _, total, grown = parameters
            return [turn < 5, total + body.capture(x), build.concat([grown, total.narrow(0, 0, 1)], 0), total * 2]

        return control.loop(limit, x.graph.constant(True, BOOL), [x, x.narrow(0, 0, 0)], step)

    assert_writes(looping, x=normal(3), limit=np.array(turns))


def test_arithmetic_on_a_reshaped_tensor_leaves_the_tensor_alone():
    def sharing(x):
        shared = pointwise("exp", x) + 1
        return [pointwise("sin", shared.reshape([12]) * 2), pointwise("cos", shared)]

    assert_writes(sharing, x=normal(3, 4))


def test_state_is_kept_from_call_to_call():
    graph = Graph()
    x, total = graph.input("x", F32, [3]), graph.input("total", F32, [3])
    graph.state["total"] = np.ones(3, F32)
    graph.output("before", total)
    graph.output("total", total + x)
    run, feeds = litert(written(graph), PLAIN), {"x": normal(3)}
    for call in range(3):
        assert_close(run(feeds), {"before": 1 + call * feeds["x"]})


@pytest.mark.parametrize("name", SAMPLERS)
def test_sampling(name):
    op, *arrays = SAMPLERS[name]
    operands = {f"x{number}": array for number, array in enumerate(arrays)}
    feeds = {key: x for key, x in operands.items() if (name, key) != ("DeformConv", "x1")}

    def sample(x, *others):
        inputs = dict(zip(feeds, (x, *others), strict=True))
        return x.graph.add(op, *(inputs.get(key) or x.graph.constant(array) for key, array in operands.items()))

    assert_close(run_in_litert(written(graph_of(sample, **feeds)), feeds), {"y0": op.evaluate(*arrays)})


def test_one_file_serves_every_size():
    def sliced(x):
        cuts = [
            (1, None, 1),
            (None, -1, 2),
            (-2, None, 1),
            (None, None, -1),
            (-2, 0, -2),
            (2, 4, 1),
            (3, -3, 1),
            (-5, 2, -3),
        ]
        return [build.slice_axis(x, 0, *cut) for cut in cuts]

    data = written(graph_of(sliced, x_=normal(4, 2)))
    for length in range(1, 9):
        x = normal(length, 2)
        expected = [x[1:], x[:-1:2], x[-2:], x[::-1], x[-2:0:-2], x[2:4], x[3:-3], x[-5:2:-3]]
        assert_close(run_in_litert(data, {"x_": x}), {f"y{n}": y for n, y in enumerate(expected)})
