"""Quantised operators, interpreted and compiled."""

import numpy as np
import pytest

from engine.harness import EXACT, check
from formats.onnx.models import noise
from lissom.lowerings.quantization import dequantize, quantize
from ops.single_node import Fixed, agrees, compiled, integers, interpreted

both = pytest.mark.parametrize("by", [interpreted, compiled])


@both
@pytest.mark.parametrize(("shape", "layout"), [((), {}), ((10,), {"axis": -1}), ((3, 3), {"axis": 1, "block_size": 4})])
def test_granularities(by, shape, layout):
    scale, zero = (Fixed(np.abs(noise(1, *shape)[0]) / 20), Fixed(integers(-9, 9, 1, *shape, dtype=np.int8)[0]))
    agrees("QuantizeLinear", noise(3, 10), scale, zero, by=by, **layout)
    agrees("DequantizeLinear", integers(-128, 128, 3, 10, dtype=np.int8), scale, zero, by=by, **layout)


@pytest.mark.parametrize("rounding", ["half_even", "half_away"])
@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i4"])
def test_native_code_rounds_and_saturates_exactly(rounding, dtype):
    def problem(x):
        scale, zero = x.graph.constant(3, x.dtype), x.graph.constant(5, dtype)
        stored = quantize(x, scale, zero, rounding)
        return stored, dequantize(stored, scale, zero)

    ties = np.arange(-300, 300, 0.5, np.float32) * 3
    extremes = np.float32([np.inf, -np.inf, np.nan, 1e30, -7e9, 1e5])
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), extremes])
    check(problem, x, tolerance=EXACT, peer=False)


@both
def test_dynamic_ties_go_to_even(by):
    assert by("DynamicQuantizeLinear", [-127, 128, 0.5])[0].tolist() == [0, 255, 127]


@both
def test_integer_sums_are_exact(by):
    a, b = np.full((2, 1001), 255, np.uint8), np.full((1001, 3), 127, np.int8)
    np.testing.assert_array_equal(*by("MatMulInteger", a, Fixed(b)), 255 * 127 * 1001)


@both
@pytest.mark.parametrize("rows", [1, 37])
def test_a_pair_of_large_products_does_not_saturate(by, rows):
    a, b = np.full((rows, 2), 255, np.uint8), np.full((2, 1), 127, np.int8)
    np.testing.assert_array_equal(*by("MatMulInteger", a, Fixed(b)), 64770)
    np.testing.assert_array_equal(*by("ConvInteger", a.T.reshape(1, 2, rows, 1), Fixed(b.reshape(1, 2, 1, 1))), 64770)
    left, right = (a, Fixed(1.0), Fixed(np.uint8(0))), (Fixed(b), Fixed(1.0), Fixed(np.int8(0)))
    np.testing.assert_array_equal(*by("QLinearMatMul", *left, *right, Fixed(510.0), Fixed(np.uint8(0))), 64770 / 510)


@both
def test_integer_convolution_pads_with_the_zero_point(by):
    x, w = integers(0, 256, 2, 4, 6, 5, dtype=np.uint8), Fixed(integers(0, 256, 6, 2, 3, 3, dtype=np.uint8))
    agrees("ConvInteger", x, w, Fixed(np.uint8(7)), Fixed(np.uint8(130)), group=2, pads=[1, 1, 2, 0], by=by)


@both
def test_qlinear_convolution(by):
    """The scales are powers of two, so that no engine rounds on the way."""
    x = integers(0, 256, 1, 3, 6, 5, dtype=np.uint8), Fixed(0.5), Fixed(np.uint8(120))
    w = Fixed(integers(-50, 50, 2, 3, 3, 3, dtype=np.int8)), Fixed([0.25, 0.125]), Fixed(np.zeros(2, np.int8))
    agrees("QLinearConv", *x, *w, Fixed(16.0), Fixed(np.uint8(99)), Fixed(np.int32([700, -90])), pads=[1] * 4, by=by)
