"""A written file does what its source does in ONNX Runtime, at every size that the source takes."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest

import lissom
from formats.onnx.models import model, noise, onnx_runtime
from formats.tflite.written import kinds
from lissom import ops
from lissom.builder.graph import unwrap
from lissom.checking.peers import first_call

BOTH = pytest.mark.parametrize("suffix", ["onnx", "tflite"])
CONSTANTS = {"zero": [0], "one": [1], "back": [-1], "three": [3], "vast": [10**8], "twice": [2, 1]}


def assert_alike(source, path, trials):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(source.SerializeToString(), options)
    for shapes in trials:
        feeds = {
            x.name: noise(*shape) + n for n, (x, shape) in enumerate(zip(source.graph.input, shapes, strict=False))
        }
        expected = session.run(None, feeds)[0]
        np.testing.assert_allclose(first_call(path, feeds)["y"], expected, 1e-5, 1e-5, strict=True, err_msg=str(shapes))


@BOTH
@pytest.mark.parametrize(
    "body",
    [
        "s = Add(x, z) n = Shape<end = 1>(s) f = Cast<to = 1>(n) t = ReduceSum(s, zero) y = Div(t, f)",
        "s = Mul(x, z) y = Flatten<axis = 0>(s)",
        "s = Max(x, z) y = Slice(s, back, vast)",
        "s = Sub(x, z) t = Tile(s, twice) y = Concat<axis = 0>(t, x)",
        "n = Shape(z) y = Expand(x, n)",
        "c = Less(x, z) s = Where(c, x, z) n = Shape(s) e = ConstantOfShape(n) y = Concat<axis = 1>(s, e)",
        "a = Unsqueeze(x, one) b = Unsqueeze(z, back) p = MatMul(a, b) y = Flatten<axis = 0>(p)",
        'y = Einsum<equation = "ij,ik->jk">(x, z)',
        'y = Einsum<equation = "ij,ij->i">(x, z)',
        'y = Einsum<equation = "ij,ij->">(x, z)',
        "s = Add(x, z) n = Shape<end = 1>(x) y = Slice(s, zero, n)",
        """t = ReduceSum<keepdims = 0>(x) c = Less(t, t) y = If(c)<
            then_branch = a () => (u) { u = Flatten<axis = 0>(x) },
            else_branch = b () => (v) { s = Add(x, z) v = Flatten<axis = 0>(s) }>""",
    ],
)
def test_either_size_may_stretch(tmp_path, body, suffix):
    source = model(body, "float[a, 4] x, float[b, 4] z", **CONSTANTS)
    lissom.write(lissom.read(source), path := tmp_path / f"model.{suffix}")
    assert_alike(source, path, [((a, 4), (b, 4)) for a, b in [(3, 3), (1, 5), (5, 1), (1, 1)]])


@BOTH
def test_an_open_size_may_stretch_to_a_fixed_one(tmp_path, suffix):
    source = model("s = Add(x, w) n = Shape(x) f = Cast<to = 1>(n) y = Mul(s, f)", "float[a] x", w=noise(3))
    lissom.write(lissom.read(source), path := tmp_path / f"model.{suffix}")
    assert_alike(source, path, [[(1,)], [(3,)]])


@BOTH
@pytest.mark.parametrize(
    "bounds",
    [
        "zero, below",
        "below, vast",
        "above, n",
        "minus, vast",
        "zero, minus",
        "below, above",
        "above, minus, zero, back",
    ],
)
def test_a_slice_bound_may_have_either_sign(tmp_path, bounds, suffix):
    sizes = "n = Shape(x) m = Shape(z) below = Sub(three, m) above = Sub(m, three) minus = Neg(m)"
    source = model(f"{sizes} y = Slice(x, {bounds})", "float[a] x, float[b] z", **CONSTANTS)
    lissom.write(lissom.read(source), path := tmp_path / f"model.{suffix}")
    assert_alike(source, path, [((a,), (b,)) for a, b in itertools.product([0, 1, 4], [0, 1, 2, 3, 4, 9])])


@BOTH
def test_a_reshape_takes_an_empty_batch(tmp_path, suffix):
    source = model("y = Flatten(x)", "float[a, 2, b] x")
    lissom.write(lissom.read(source), path := tmp_path / f"model.{suffix}")
    assert_alike(source, path, [[(0, 2, 3)], [(3, 2, 0)], [(3, 2, 5)]])


@BOTH
@pytest.mark.parametrize(
    ("size", "least"),
    [("Shape(z) n = Identity(m)", 0), ("Shape(z) n = Sub(m, one)", 1), ("Shape<end = 1>(x) n = Div(m, three)", 1)],
)
def test_a_computed_size_of_zero_copies_an_axis(tmp_path, size, least, suffix):
    body = f"m = {size} t = Concat<axis = 0>(n, back) y = Reshape(x, t)"
    source = model(body, "float[a, 6] x, float[b] z", **CONSTANTS)
    lissom.write(lissom.read(source), path := tmp_path / f"model.{suffix}")
    assert_alike(source, path, [((a, 6), (b,)) for a in (2, 6) for b in (least, 2, 3)])


@pytest.mark.parametrize(("after", "expected"), [("Identity(p)", ["Pad"]), ("Conv(p, w)", ["Pad", "Conv"])])
def test_a_reflection_stays_a_pad(tmp_path, after, expected):
    body = f'p = Pad<mode = "reflect">(x, pads) y = {after}'
    source = model(body, "float[1, 1, t] x", pads=[0, 0, 2, 0, 0, 2], w=noise(1, 1, 5))
    lissom.write(lissom.read(source), path := tmp_path / "model.onnx")
    assert [node.op_type for node in onnx.load(path).graph.node] == expected
    lissom.write(lissom.read(source), other := tmp_path / "model.tflite")
    assert "MIRROR_PAD" in kinds(other.read_bytes())
    for written in path, other:
        assert_alike(source, written, [[(1, 1, 3)], [(1, 1, 9)]])


def test_a_graph_that_was_read_runs_at_sizes_that_stretch():
    source = model("s = Add(x, z) y = Flatten<axis = 0>(s)", "float[a, 4] x, float[b, 4] z")
    loaded = lissom.load(lissom.read(source))
    for a, b in (3, 3), (1, 5), (5, 1):
        x, z = noise(a, 4), noise(b, 4)
        np.testing.assert_array_equal(loaded(x, z), (x + z).reshape(1, -1), strict=True)


@BOTH
@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("rounding", ["ceil_mode = 0", "ceil_mode = 1", "ceil_mode = 1, pads = [1, 1, 1, 1]"])
def test_a_pools_window_may_overhang_an_open_size(tmp_path, pool, rounding, suffix):
    body = f"p = {pool}<kernel_shape = [3, 2], strides = [3, 2], {rounding}>(x) n = Shape(p) e = ConstantOfShape(n)"
    source = model(f"{body} y = Concat<axis = 1>(p, e)", "float[1, 2, h, w] x")
    lissom.write(lissom.read(source), path := tmp_path / f"model.{suffix}")
    assert_alike(source, path, [[(1, 2, h, w)] for h, w in [(1, 1), (2, 4), (3, 3), (7, 8)]])
    assert suffix == "tflite" or "Pad" not in [node.op_type for node in onnx.load(path).graph.node]


@BOTH
@pytest.mark.parametrize("pool", ["LpPool<", "AveragePool<count_include_pad = 1, "])
@pytest.mark.parametrize("rounding", ["ceil_mode = 0", "ceil_mode = 1", "pads = [1, 0, 1, 0]"])
def test_a_pool_that_counts_its_padding_takes_a_small_image(tmp_path, pool, rounding, suffix):
    source = model(
        f"y = {pool}kernel_shape = [4, 2], strides = [3, 2], {rounding}>(x)", "float[1, 2, h, w] x", opset=18
    )
    lissom.write(lissom.read(source), path := tmp_path / f"model.{suffix}")
    assert_alike(source, path, [[(1, 2, h, w)] for h, w in [(2, 1), (3, 4), (8, 5), (1, 2)]])


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("window", ["[3, 3]", "[5, 3], strides = [3, 1]", "[5, 3], strides = [3, 1], ceil_mode = 1"])
def test_a_pools_result_may_be_empty(tmp_path, pool, window):
    source = model(f"y = {pool}<kernel_shape = {window}>(x)", "float[1, 2, h, w] x")
    lissom.write(lissom.read(source), path := tmp_path / "model.tflite")
    assert_alike(source, path, [[(1, 2, h, w)] for h, w in [(2, 4), (6, 2), (3, 3), (9, 5)]])


@pytest.mark.parametrize("scores", ["s = Where(c, hidden, x)", "b = Where(c, hidden, none) s = Add(x, b)"])
@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_wholly_masked_row_stays_as_it_is_in_tflite(tmp_path, scores, hidden, axis):
    body = f"c = Equal(mask, none) {scores} p = Softmax<axis = {axis}>(s) n = IsNaN(p) y = Where(n, none, p)"
    source = model(body, "float[2, 3] x, float[2, 3] mask", none=0.0, hidden=hidden)
    lissom.write(lissom.read(source), path := tmp_path / "model.tflite")
    feeds = {"x": noise(2, 3), "mask": np.float32([[1, 1, 0], [0, 0, 0]])}
    np.testing.assert_allclose(first_call(path, feeds)["y"], onnx_runtime(source, **feeds)[0], atol=1e-6)


@BOTH
@pytest.mark.parametrize(
    "window",
    [
        "kernel_shape = [1280, 1280], strides = [1280, 1280], ceil_mode = 1",
        "kernel_shape = [99, 99], strides = [2, 1], pads = [49, 49, 49, 49]",
        "kernel_shape = [99, 3], strides = [99, 1], pads = [2, 1, 2, 1], ceil_mode = 1",
    ],
)
@pytest.mark.parametrize("pool", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad = 1, "])
def test_a_window_far_larger_than_its_image_is_not_spelled_out(tmp_path, pool, window, suffix):
    source = model(f"y = {pool}{window}>(x)", "float[1, 2, 7, 7] x")
    lissom.write(lissom.read(source), path := tmp_path / f"model.{suffix}")
    assert_alike(source, path, [[(1, 2, 7, 7)]])
    nodes = unwrap(lissom.read(path)).nodes
    assert max(max(node.op.window.kernel) for node in nodes if isinstance(node.op, ops.Pool)) < 2 * 7


@BOTH
def test_an_attention_mask_may_have_any_of_its_lengths(tmp_path, suffix):
    body = 'y = com.microsoft.MultiHeadAttention<num_heads = 2>(x, x, x, "", mask)'
    source = model(body, "float[b, 4, 8] x, int32[m] mask")
    source.opset_import.add(domain="com.microsoft", version=1)
    lissom.write(lissom.read(source), path := tmp_path / f"model.{suffix}")
    for mask in [3, 4], [3, 4, 0, 4, 8, 0, 4, 8]:
        feeds = {"x": noise(2, 4, 8), "mask": np.int32(mask)}
        np.testing.assert_allclose(first_call(path, feeds)["y"], onnx_runtime(source, **feeds)[0], atol=1e-5)


@BOTH
def test_crops_that_depend_on_one_another_keep_their_formulas_short(tmp_path, suffix):
    """As in a U-Net for audio, each level crops a skip connection to the length of the level below."""
    down = (f"d{n + 1} = Conv<strides = [2]>(d{n}, w)" for n in range(7))
    up = (
        f"""t{n} = ConvTranspose<strides = [2]>(u{n + 1}, w) a{n} = Shape<start = 2>(d{n}) b{n} = Shape<start = 2>(t{n})
        gap{n} = Sub(a{n}, b{n}) c{n} = Slice(d{n}, gap{n}, a{n}, two)
        u{n} = Add(t{n}, c{n})"""
        for n in reversed(range(7))
    )
    body = f"{' '.join(down)} u7 = Relu(d7) {' '.join(up)} y = Flatten<axis = 0>(u0)"
    source = model(body, "float[1, 1, t] d0", w=noise(1, 1, 3) / 2, two=[2])
    lissom.write(graph := lissom.read(source), path := tmp_path / f"model.{suffix}")
    assert_alike(source, path, [[(1, 1, 255)], [(1, 1, 700)]])
    x = noise(1, 1, 700)
    np.testing.assert_allclose(lissom.load(graph)(x), onnx_runtime(source, d0=x)[0], atol=1e-5)
