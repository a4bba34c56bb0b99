"""NaN and infinity in whole models, after every rewrite, against onnx.reference and ONNX Runtime."""

import numpy as np
import pytest
from numpy import inf, nan
from onnx.reference import ReferenceEvaluator

import lissom
from formats.onnx.models import model, noise, onnx_runtime

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SPECIAL = np.tile(np.float32([nan, inf, -inf, 0, -0.0, 1, -1, 0.5, -2.5, 100, -100]), 3)


def reference(proto, **feeds):
    return ReferenceEvaluator(proto).run(None, feeds)


def assert_travel(lines, oracle, feeds, *, exact=False, opset=21, **constants):
    """Each line defines Y, perhaps by way of names that start with $. They are compiled as one model."""
    body = " ".join(line.replace("Y", f"y{i}").replace("$", f"t{i}") for i, line in enumerate(lines))
    inputs = ", ".join(f"float{list(x.shape)} {name}" for name, x in feeds.items())
    proto = model(body, inputs, outputs=", ".join(f"y{i}" for i in range(len(lines))), opset=opset, **constants)
    results = lissom.load(proto, exact=exact).run(feeds).values()
    for line, result, answer in zip(lines, results, oracle(proto, **feeds), strict=True):
        np.testing.assert_allclose(result, answer, 1e-3, 1e-4, err_msg=line)


def test_activations_casts_and_constants_that_invite_shortcuts():
    unary = (
        "Relu LeakyRelu Elu Selu Celu ThresholdedRelu HardSigmoid HardSwish Sigmoid Tanh Softplus Softsign Mish Sign"
    )
    lines = [
        *(f"Y = {name}(x)" for name in unary.split()),
        *(f"Y = {name}(x, {other})" for name in ("Mul", "Max", "Min", "LessOrEqual") for other in ("zero", "none")),
        *(f"Y = {name}(x, x)" for name in ("Sub", "Div", "Equal")),
        *(f"Y = Clip({operands})" for operands in ("x", "x, zero", "x, , zero", "x, none, zero")),
        *(f"$ = Cast<to = {to}>(x) Y = Cast<to = 1>($)" for to in (9, 10, 11, 16)),
        "$ = Less(x, zero) Y = Not($)",
        "$ = Sigmoid(x) Y = Mul(x, $)",
        "Y = LeakyRelu<alpha = 0.0>(x)",
    ]
    assert_travel(lines, reference, {"x": SPECIAL}, zero=0.0, none=nan)


def test_powers_that_become_products_and_roots():
    exponents = {f"e{i}": e for i, e in enumerate([0.0, 0.5, -0.5, 1.0, -1.0, 2.0, 3.0])}
    lines = [f"Y = Pow(x, {name})" for name in exponents]
    assert_travel([*lines, "$ = Pow(x, e1) Y = Reciprocal($)"], onnx_runtime, {"x": SPECIAL}, **exponents)


@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_and_norms(axis):
    x = noise(11, 19)
    x[0, 0] = x[1, 18] = x[2, [7, 9]] = x[8] = nan
    x[3, 3] = x[6, 1] = x[7] = inf
    x[4, 5] = x[5] = x[6, 17] = -inf
    x = x if axis else x.T.copy()
    lines = [
        *(f"Y = Reduce{kind}(x, axes)" for kind in ("Sum", "Mean", "Max", "Min", "Prod", "L2", "LogSumExp")),
        *(f"Y = {name}<axis = {axis}>(x)" for name in ("ArgMax", "ArgMin", "Softmax", "Hardmax")),
        f"$, Y = TopK<axis = {axis}>(x, three)",
        "Y = LayerNormalization(x, scale, scale)",
        "Y = RMSNormalization(x, scale)",
    ]
    assert_travel(lines, reference, {"x": x}, opset=23, axes=[axis], three=[3], scale=noise(x.shape[1]))


def image():
    x = noise(3, 16, 12, 12)
    x[0, 1, 0, 0] = x[0, 3, 5, 6] = nan
    x[1, 2, 6, 5] = x[1, 4, 11, 11] = inf
    x[2, 2, 0, 3] = x[2, 5, :4, :4] = -inf
    return x


def test_exact_convolutions_and_pools():
    ignoring = noise(16, 32, 1, 1) * (np.arange(32) < 16)[:, None, None]
    lines = [
        "Y = Conv<pads = [1, 1, 1, 1]>(x, full)",
        "Y = Conv<pads = [1, 1, 1, 1], group = 16>(x, depthwise)",
        "Y = ConvTranspose<strides = [2, 2]>(x, transposed)",
        "$ = Conv(x, wide) $r = Relu($) Y = Conv($r, ignoring)",
        "$ = Conv(x, wide) Y = Mul($, zero)",
        "Y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)",
        "Y = GlobalAveragePool(x)",
    ]
    weights = {"full": (32, 16, 3, 3), "depthwise": (16, 1, 3, 3), "transposed": (16, 4, 3, 3), "wide": (32, 16, 1, 1)}
    constants = {name: noise(*shape) for name, shape in weights.items()}
    assert_travel(lines, onnx_runtime, {"x": image()}, exact=True, zero=0.0, ignoring=ignoring, **constants)


def test_a_nan_wins_a_max_pool():
    loaded = lissom.load(model("y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)", "float[3, 16, 12, 12] x"))
    np.testing.assert_array_equal(loaded(image()), image().reshape(3, 16, 6, 2, 6, 2).max((3, 5)))


def test_what_is_not_finite_stays_in_its_windows():
    lines = [
        "Y = Conv<pads = [1, 1, 1, 1]>(x, full)",
        "Y = ConvTranspose<strides = [2, 2]>(x, few)",
        "Y = ConvTranspose<strides = [8, 2], pads = [1, 2, 0, 1]>(x, few)",
        "Y = ConvTranspose<strides = [4, 1], group = 2>(x, few)",
    ]
    assert_travel(lines, onnx_runtime, {"x": image()}, full=noise(32, 16, 3, 3), few=noise(16, 2, 3, 3))


def test_a_sample_outside_the_image_reads_nothing():
    lines = [f'Y = GridSample<mode = "{mode}">(x, grid)' for mode in ("nearest", "linear", "cubic")]
    x = noise(3, 16, 12, 12)
    x[..., 0, 0] = nan
    assert_travel(lines, onnx_runtime, {"x": x}, opset=22, grid=noise(3, 5, 5, 2))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_resize_reads_only_the_cell_that_it_stands_on(mode):
    text = f'y = Resize<mode = "{mode}", coordinate_transformation_mode = "asymmetric">(x, , twice)'
    loaded = lissom.load(model(text, "float[3, 16, 12, 12] x", twice=np.float32([1, 1, 2, 2])))
    np.testing.assert_array_equal(loaded(image())[..., ::2, ::2], image())


def test_attention_with_rows_that_are_wholly_masked():
    x, mask = noise(1, 2, 9, 8), noise(9, 9)
    mask[1] = mask[2, 3:] = -inf
    mask[3, 2], mask[4, 4] = inf, nan
    lines = [
        "Y = Attention(x, x, x, mask)",
        "$k = Transpose<perm = [0, 1, 3, 2]>(x) $s = MatMul(x, $k) $m = Add($s, mask) $ = Softmax($m) Y = MatMul($, x)",
    ]
    assert_travel(lines, reference, {"x": x, "mask": mask}, opset=23)
