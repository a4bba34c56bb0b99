"""What the writer makes of each operator, as ONNX Runtime runs it."""

import numpy as np
import onnx
import onnxruntime
import pytest

import lissom
from formats.onnx.models import assert_same, model, noise, onnx_runtime
from formats.samplers import SAMPLERS
from lissom import PaddingMode, ops
from lissom.builder.graph import wrap
from lissom.graph import Graph, build, pointwise
from lissom.graph.interpreter import interpret
from lissom.ir.dtypes import BOOL, F32, I8, I32, U8
from lissom.lowerings import quantization
from lissom.ops.primitives import PRIMITIVES
from lissom.ops.recurrent import GATES


@pytest.fixture
def written(tmp_path):
    def write(graph, **options):
        lissom.write(graph, path := tmp_path / "model.onnx", **options)
        onnx.checker.check_model(path, full_check=True)
        return onnx.load(path)

    return write


@pytest.fixture
def check(written):
    """Write a function of some arrays, with its sizes fixed or open, and compare with its NumPy meaning."""

    def run(function, *arrays, symbolic=(), **options):
        graph, feeds = Graph(), {f"x{number}": array for number, array in enumerate(arrays)}
        inputs = (
            graph.input(name, x.dtype, [None if axis in symbolic else n for axis, n in enumerate(x.shape)])
            for name, x in feeds.items()
        )
        results = function(*inputs)
        for number, result in enumerate(results if isinstance(results, tuple) else [results]):
            graph.output(f"y{number}", result)
        proto = written(wrap(graph), **options)
        assert_same(onnx_runtime(proto, **feeds), list(interpret(graph, feeds).values()))
        return operators(proto)

    return run


def operators(proto):
    return [node.op_type for node in proto.graph.node]


def typed(primitive):
    return [(primitive, t) for t in (F32, I32, U8, I8, BOOL) if PRIMITIVES[primitive].domain.admits(t)]


@pytest.mark.parametrize(("primitive", "dtype"), [p for name in PRIMITIVES if "cast" not in name for p in typed(name)])
def test_every_primitive(check, primitive, dtype):
    numbers = [-5.5, -2, -0.5, -0.0, 0, 0.75, 2, 7] if dtype == F32 else [-100, -3, 0, 1, 2, 7, 100]
    columns = [np.array(numbers).astype(dtype)] * PRIMITIVES[primitive].arity
    if dtype != F32 and primitive in ("div", "floor_div", "mod", "fmod"):
        columns[1] = columns[1][columns[1] != 0]
    if dtype != F32 and primitive in ("pow", "shift_left", "shift_right"):
        columns[1] = np.arange(4, dtype=dtype)
    if primitive == "where":
        columns[0] = np.array([False, True])
    check(lambda *operands: pointwise(primitive, *operands), *(grid.ravel() for grid in np.meshgrid(*columns)))


@pytest.mark.parametrize("symbolic", [(), (0, 1)])
@pytest.mark.parametrize("widths", [((1, 2), (0, 3)), ((7, 0), (9, 13))])
@pytest.mark.parametrize("mode", PaddingMode)
def test_every_padding_mode(check, mode, widths, symbolic):
    check(lambda x: build.pad(x, widths, mode, 1.5), noise(3, 4), symbolic=symbolic)


@pytest.mark.parametrize(
    ("dtypes", "function"),
    [
        ("int16 uint16 bfloat16", lambda x: build.pad(x, ((1, 2), (0, 1)), value=7)),
        ("int16 uint16 bfloat16", lambda x: build.pad(x, ((1, 2), (0, 1)), PaddingMode.REFLECT)),
        ("uint32 bfloat16", lambda x: build.reduce("max", x, [0]) + build.reduce("sum", x, [1])),
        ("uint32 bfloat16", lambda x: x.graph.add_many(ops.TopK(2, 1), x)[0]),
        ("uint32 bfloat16", lambda x: x.graph.add(ops.ArgReduce("max", 1), x)),
        ("uint32 uint64 bfloat16", lambda x: x.graph.add(ops.Cumulative("sum", 1), x)),
        ("uint64 bfloat16", lambda x: build.where(x < 3, x, 1).expand((2, 3, 4))),
        ("bfloat16", lambda x: pointwise("relu", x @ x.transpose((1, 0)))),
        ("float16 bfloat16 bool", lambda x: x.graph.add(ops.Scatter("max"), x, x, x.graph.constant([1, 1, 0]))),
        ("float64", lambda x: build.global_pool("mean", pointwise("gelu_tanh", x).unsqueeze(0), False)),
    ],
)
def test_types_that_onnx_runtime_has_no_kernel_for(check, dtypes, function):
    for dtype in map(np.dtype, dtypes.split()):
        check(lambda x, dtype=dtype: function(x.cast(dtype)).cast(F32), np.arange(12, dtype=F32).reshape(3, 4) % 5)


@pytest.mark.parametrize("opset", [13, 19, 20])
@pytest.mark.parametrize("name", SAMPLERS)
def test_sampling_is_gathers_only_where_the_opset_lacks_it(check, name, opset):
    op, *arrays = SAMPLERS[name]
    found = check(lambda x, *others: x.graph.add(op, x, *others), *arrays, opset=opset)
    assert (name in found) == (opset > 13 or name == "MaxRoiPool")


def test_sampling_in_channels_last(check):
    op = ops.GridSample(channels_last=True)
    assert "GridSample" in check(lambda x, grid: x.graph.add(op, x, grid), noise(2, 6, 5, 4), noise(2, 3, 4, 2))


def test_an_integer_reciprocal_survives_the_optimiser(written):
    graph = Graph()
    x = graph.input("x", I32, ["n"])
    graph.output("y", 1 / x * (x + 9) + x * (1 // (x.shape[0] + 1)))
    graph.output("z", build.pad(x, ((2, 3),), PaddingMode.REFLECT))
    x = np.int32([-2, -1, 1, 2, 3])
    y, z = onnxruntime.InferenceSession(written(wrap(graph)).SerializeToString()).run(None, {"x": x})
    assert (y.tolist(), z.tolist()) == ([0, -8, 10, 0, 0], np.pad(x, (2, 3), "reflect").tolist())


def test_what_onnx_runtime_cannot_compute_in_float64_is_refused(check):
    with pytest.raises(lissom.UnsupportedError, match="no kernel for Erf of float64"):
        check(lambda x: pointwise("erf", x), np.ones(3))


@pytest.mark.parametrize("opset", [13, 17, 23])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: pointwise("gelu", x) + pointwise("gelu_tanh", x) + pointwise("hard_swish", x),
        lambda x: x.graph.add(ops.Norm((2,), 1e-3), x) * noise(4) + noise(1, 4),
        lambda x: x.graph.add(ops.Norm((2,), 1e-3, centred=False), x) * noise(4),
        lambda x: x.graph.add(ops.Norm((2,), 1e-3), x) * noise(3, 1) + noise(1, 3, 1),
        lambda x: build.reduce("mean", x, [1], keep_axes=False),
        lambda x: build.pad(x, ((0, 0), (1, 2), (2, 0)), PaddingMode.WRAP),
        lambda x: x.reshape((x.shape[1], 4, x.shape[0])),
    ],
)
def test_older_and_newer_opsets(check, function, opset):
    check(function, noise(2, 3, 4), symbolic=[0], opset=opset)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("cell", "extras", "settings", "operator"),
    [
        ("rnn", ["lengths"], {"candidate": ops.Activation("relu")}, "RNN"),
        ("gru", [], {}, "GRU"),
        ("gru", ["reset_bias", "lengths"], {"clip": 1.0}, "GRU"),
        ("lstm", ["cell", "peepholes", "lengths"], {}, "LSTM"),
        ("lstm", ["cell"], {"coupled": True}, "LSTM"),
        ("rnn", [], {"candidate": ops.Activation("clip", 0, 6)}, "Loop"),
        ("gru", ["reset_bias", "lengths"], {"gate": ops.Activation("hard_sigmoid", 0.2, 0.5)}, "Loop"),
        ("lstm", ["cell", "peepholes", "norm", "projection", "projection_bias"], {"cell_clip": 0.5}, "Loop"),
    ],
)
def test_recurrent_layers(check, cell, extras, settings, operator, reverse):
    op, gates = ops.Recurrent(cell, tuple(extras), reverse, **settings), 4 * len(GATES[cell])
    shapes = {"cell": (3, 4), "reset_bias": (4,), "peepholes": (3, 4), "norm": (2, 4, 4), "projection": (4, 4)}
    arrays = [np.int32([5, 0, 2]) if name == "lengths" else noise(*shapes.get(name, (4,))) for name in extras]

    def layer(x):
        constants = map(x.graph.constant, (noise(gates, 4), noise(3, 4) / 2, *arrays))
        return x.graph.add_many(op, x @ x.graph.constant(noise(6, gates)) + noise(gates), *constants)

    assert operator in check(layer, noise(5, 3, 6), symbolic=[0])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x.graph.add(ops.Gather(1), x, i, i.narrow(0, 0, 1)),
        lambda x, i: x.graph.add(ops.Gather(0), x, i, i.transpose((1, 0))),
        lambda x, i: x.graph.add(ops.Scatter("add"), x, build.gather(x, i, 0), i),
        lambda x, i: x.graph.add_many(ops.TopK(x.shape[0] - 1, 0, largest=False), x),
        lambda x, i: x.graph.add(ops.Cumulative("sum", 1, exclusive=True, reverse=True), x),
        lambda x, i: x.graph.add(ops.ArgReduce("max", 1, last=True), x > 0),
        lambda x, i: x.graph.add(ops.NonZero(x.graph.symbol()), x > 0).narrow(0, 2, 2, -2),
        lambda x, i: x.graph.add_many(ops.Unique(x.graph.symbol(), ascending=False), i.reshape([-1])),
        lambda x, i: x.graph.sizes([(2 - x.shape[0] * 3) // 2, 7 // (x.shape[0] - 3), 7 // (x.shape[0] - 5)]),
        lambda x, i: build.reduce("max", (x > 0).narrow(1, 0, 0), [1]),
    ],
)
def test_indices_and_sizes(check, function):
    check(function, noise(3, 4, 5), np.int32([[0, -1], [2, 0]]), symbolic=[0])


@pytest.mark.parametrize(
    ("body", "constants", "expected"),
    [
        (
            "c = Conv<pads = [1, 1, 1, 1]>(x, w) n = BatchNormalization(c, b, b, b, v) y = Relu(n)",
            {"w": noise(5, 4, 3, 3), "b": noise(5), "v": np.abs(noise(5))},
            "Conv Relu",
        ),
        ('y = Conv<auto_pad = "SAME_LOWER", strides = [2, 2]>(x, w)', {"w": noise(5, 4, 3, 3)}, "Conv"),
        (
            "y = ConvTranspose<strides = [2, 2], output_padding = [1, 0], group = 2>(x, w, b)",
            {"w": noise(4, 3, 3, 3), "b": noise(6)},
            "ConvTranspose",
        ),
        ("f = Flatten<axis = 3>(x) y = Gemm<transB = 1>(f, w, b)", {"w": noise(5, 6), "b": noise(5)}, "Reshape Gemm"),
        ("y = LayerNormalization(x, s, b)", {"s": noise(6), "b": noise(6) + 1}, "LayerNormalization"),
        ("y = InstanceNormalization(x, s, b)", {"s": noise(4), "b": noise(4) + 1}, "InstanceNormalization"),
        ("h = HardSigmoid(x) y = GlobalAveragePool(h)", {}, "HardSigmoid GlobalAveragePool"),
        ('y = Resize<mode = "linear">(x, "", s)', {"s": [1.0, 1, 2, 2]}, "Resize"),
        ('y = Resize(x, "", s)', {"s": [1.0, 1, 2, 3]}, "Resize"),
        ("y = Slice(x, a, b, c)", {"a": [1], "b": [-1], "c": [3]}, "Slice"),
        (
            "q, s, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z) f = Cast<to = 1>(p) y = Mul(f, s)",
            {"w": np.arange(-9, 9, dtype=I8).reshape(6, 3)},
            "DynamicQuantizeLinear MatMulInteger Cast Mul",
        ),
        (
            "q = QuantizeLinear(x, s, z) y = ConvInteger<pads = [1, 1, 1, 1]>(q, w, z)",
            {"s": 0.1, "z": np.uint8(100), "w": np.arange(72, dtype=U8).reshape(2, 4, 3, 3)},
            "QuantizeLinear ConvInteger",
        ),
    ],
)
def test_layers_are_written_whole_and_without_shape_arithmetic(written, body, constants, expected):
    source, x = model(body, "float[batch, 4, height, 6] x", **constants), noise(2, 4, 7, 6)
    result = written(lissom.read(source))
    assert operators(result) == expected.split()
    assert result.graph.input[0] == source.graph.input[0]
    assert_same(onnx_runtime(result, x=x), onnx_runtime(source, x=x))


@pytest.mark.parametrize(
    "body",
    [
        """s = ReduceSum<keepdims = 0>(x) c = Greater(s, zero)
        y = If<
            then_branch = a () => (t) { t = Concat<axis = 0>(x, x) }, else_branch = b () => (e) { e = Add(x, s) }
        >(c)""",
        """n = Size(x) last, y = Loop<body = b (int64 i, bool go, float[?, 3] sum) => (on, next, seen) {
            on = Identity(go) next = Add(sum, x) seen = Mul(next, x)
        }>(n, "", x)""",
        "parts = SplitToSequence(x) more = SequenceInsert(parts, x) y = ConcatFromSequence<axis = 0>(more)",
        "z = Relu(x) found = NonZero(z) size = Shape(found) y = ConstantOfShape(size)",
        "a = Abs(x) t = ReduceMax<keepdims = 0>(a) n = Cast<to = 7>(t) r = Range(none, n, one) y = Neg(r)",
        "t = Cast<to = 7>(x) s = Cast<to = 8>(t) y = StringConcat(s, s)",
        "y = ai.onnx.ml.LinearRegressor<coefficients = [1.0, 2.0, 3.0], intercepts = [4.0]>(x)",
    ],
)
def test_control_flow_containers_and_fallbacks_survive(written, body):
    source = model(body, "float[n, 3] x", zero=0.0, none=0, one=1)
    result = written(lissom.read(source))
    for x in (np.abs(noise(2, 3)) * 3, -np.abs(noise(4, 3))):
        assert_same(onnx_runtime(result, x=x), onnx_runtime(source, x=x))


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
def test_a_zero_border_counts_in_a_maximum(written, dtype):
    graph = lissom.Graph()
    graph.output("y", graph.max_pool2d(graph.input("x", [1, 1, 2, 2], dtype), 2, stride=1, padding=1, mode="constant"))
    session = onnxruntime.InferenceSession(written(graph).SerializeToString())
    (y,) = session.run(None, {"x": np.full((1, 1, 2, 2), -1, dtype)})
    assert y[0, 0].tolist() == [[0, 0, 0], [0, -1, 0], [0, 0, 0]]


def test_a_sequence_stays_an_input(written):
    result = written(lissom.read(model("y = ConcatFromSequence<axis = 0>(x)", "seq(float[2]) x")))
    session = onnxruntime.InferenceSession(result.SerializeToString())
    assert session.run(None, {"x": [np.float32([1, 2]), np.float32([3, 4])]})[0].tolist() == [1, 2, 3, 4]


def test_onnx_runtime_fuses_a_quantised_convolution_from_channels_last(written, tmp_path):
    graph = Graph()
    scale, zero, scales = graph.constant(0.1, F32), graph.constant(3, I8), graph.constant(np.abs(noise(8)) / 100)
    x = quantization.dequantize(graph.input("x", I8, [1, 5, 5, 4]), scale, zero)
    weights = quantization.dequantize(graph.constant(noise(8, 5, 5, 4) * 20, I8), scales)
    bias = quantization.dequantize(graph.constant(noise(8) * 100, I32), scales * scale)
    y = graph.add(ops.Conv(ops.Window.plain((5, 5)), channels_last=True), x, weights) + bias
    graph.output("y", quantization.quantize(y, scale, zero, "half_away").reshape([1, 8]))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    options.add_session_config_entry("session.qdqisint8allowed", "1")
    session = onnxruntime.InferenceSession(written(wrap(graph)).SerializeToString(), options)
    assert "QLinearConv" in operators(onnx.load(options.optimized_model_filepath))
    feeds = {"x": (noise(1, 5, 5, 4) * 10).astype(I8)}
    np.testing.assert_allclose(session.run(None, feeds)[0], interpret(graph, feeds)["y"], atol=1)


def test_a_state_becomes_an_input_with_a_default_and_an_output(written):
    graph = Graph()
    total = graph.input("x", F32, [2]) + graph.input("total", F32, [2])
    graph.state["total"] = np.float32([10, 20])
    graph.output("y", total)
    graph.output("total", total)
    result = written(wrap(graph))
    assert [y.name for y in result.graph.output] == ["y", "total:next"]
    first, state = onnx_runtime(result, x=[1.0, 2.0])
    assert (first.tolist(), onnx_runtime(result, x=[1.0, 2.0], total=state)[0].tolist()) == ([11, 22], [12, 24])


def test_the_opset_rises_only_when_the_choice_is_left_to_the_writer(written):
    graph = lissom.read(model("y = QuantizeLinear(x, s, z)", "float[3] x", s=0.1, z=np.int16(0)))
    assert written(graph).opset_import[0].version == 21
    with pytest.raises(lissom.UnsupportedError, match="QuantizeLinear of int16 needs opset 21"):
        written(graph, opset=20)


def test_all_that_cannot_be_written_is_listed_at_once(written):
    graph = Graph()
    x = graph.input("x", I32, [1, 1, 4])
    with graph.at("first"):
        graph.output("a", graph.add(ops.Conv(ops.Window.plain([4]), channels_last=False), x, x))
    with graph.at("second"):
        graph.output("b", pointwise("xor", x, 1))
    with pytest.raises(lissom.UnsupportedError, match=r"first: there is no Conv of int32\n.*second: BitwiseXor needs"):
        written(wrap(graph), opset=13)


def test_metadata_is_kept(written):
    source = model("y = Relu(x)", "float[3] x")
    source.doc_string, source.domain, source.model_version = "A test", "org.example", 7
    onnx.helper.set_model_props(source, {"labels": "cat\ndog"})
    result = written(lissom.read(source))
    assert (result.doc_string, result.domain, result.model_version) == ("A test", "org.example", 7)
    assert result.metadata_props == source.metadata_props
