"""The elementary functions, against float64."""

import ctypes
import math

import numpy as np
import pytest

from engine.harness import TARGETS
from lissom.codegen import Emitter, Pointer, Val, maths
from lissom.codegen.llvm import Library
from lissom.codegen.module import Module
from lissom.ir.dtypes import F32, I64

inf, nan = math.inf, math.nan
erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)
# The baseline has no fused multiply-add, so it rounds more often.
either_rounding = pytest.mark.parametrize("target", ["host", "baseline"])


def evaluate(function, x, target):
    k, module = Emitter(TARGETS[target]), Module(TARGETS[target])
    data = Pointer(k, F32, "%data")
    for span in k.spans(Val(k, I64, None, "%count")):
        data.store(span, function(data.load(span)))
    k.leave()
    module.export("apply", "void", "ptr %data, i64 %count", k)
    library, result = Library(module.objects(), ["apply"]), np.array(x, F32)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.address("apply"))(result.ctypes.data, result.size)
    return result


def floats(low, high):
    """Some from every binade in the range, and as many again spread evenly over its middle."""
    spread = np.arange(0, 2**32, 20011).astype(np.uint32).view(F32)
    even = np.linspace(max(low, -100), min(high, 100), 200_001, dtype=F32)
    return np.concatenate([spread[(spread >= low) & (spread <= high)], even])


def ulps(result, exact):
    return np.abs(result - exact) / np.spacing(np.abs(exact).astype(F32))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@either_rounding
@pytest.mark.parametrize(
    ("function", "exact", "low", "high", "most"),
    [
        (maths.exp, np.exp, -110, 88.72, 3),
        (maths.exp_normal, np.exp, -87, 88, 3),
        (maths.exp_weight, np.exp, -1, 0, 3),
        (maths.log, np.log, 1e-45, 3e38, 3),
        (maths.log, np.log, 0.5, 2, 3),
        (maths.tanh, np.tanh, -3e38, 3e38, 4),
        (maths.erf, erf, -3e38, 3e38, 4),
        (maths.sigmoid, sigmoid, -1, 3e38, 4),
        # An argument's own rounding error is magnified by its size here, and so is that of its scaling.
        (maths.sigmoid, sigmoid, -87, -1, 87),
        (maths.exp_weight, np.exp, -87, -1, 87),
    ],
)
def test_ulps(function, exact, low, high, most, target):
    x = floats(low, high)
    errors = ulps(evaluate(function, x, target), exact(x.astype(np.float64)))
    assert errors.max() <= most, f"at {x[errors.argmax()]}"


@either_rounding
@pytest.mark.parametrize(
    ("function", "share"),
    [
        (maths.gelu, lambda x: erfc(-x / math.sqrt(2)) / 2),
        (maths.gelu_tanh, lambda x: (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2),
    ],
    ids=["gelu", "gelu_tanh"],
)
def test_gelus_err_by_a_few_ulps_of_their_argument(function, share, target):
    x = floats(-3e38, 3e38)
    wide = x.astype(np.float64)
    errors = np.abs(evaluate(function, x, target) - wide * share(wide)) / np.spacing(np.abs(x))
    assert errors.max() <= 4, f"at {x[errors.argmax()]}"


@either_rounding
def test_gelu_is_as_exact_as_its_formula_on_a_layers_usual_values(target):
    """Most are negative. A larger error there moves more steps of a quantised layer that follows."""
    x = np.random.default_rng(0).normal(-2, 1.5, 1 << 12).astype(np.float32)
    exact = np.float64(x) * erfc(-np.float64(x) / math.sqrt(2)) / 2
    formula = x * np.float32(0.5) * (1 + np.float32(erf(x * np.float32(math.sqrt(0.5)))))
    assert np.abs(evaluate(maths.gelu, x, target) - exact).mean() <= np.abs(formula - exact).mean()


SPECIAL = {
    maths.exp: [(0, 1), (-0.0, 1), (inf, inf), (-inf, 0), (88.73, inf), (3e38, inf), (-104, 0), (-3e38, 0)],
    maths.exp_normal: [(0, 1), (-inf, 0), (-88, 0)],
    maths.exp_weight: [(0, 1), (-inf, 0), (-88, 0)],
    maths.log: [(1, 0), (0, -inf), (-0.0, -inf), (inf, inf), (-inf, nan), (-1e-45, nan), (-1, nan)],
    maths.tanh: [(0, 0), (-0.0, -0.0), (inf, 1), (-inf, -1), (10, 1), (1e-45, 1e-45)],
    maths.erf: [(0, 0), (-0.0, -0.0), (inf, 1), (-inf, -1), (5, 1)],
    maths.sigmoid: [(0, 0.5), (inf, 1), (-inf, 0), (20, 1), (-200, 0)],
    maths.gelu: [(0, 0), (inf, inf), (3e38, 3e38), (10, 10)],
    maths.gelu_tanh: [(0, 0), (inf, inf), (3e38, 3e38), (10, 10), (-3e38, -0.0)],
}


@either_rounding
@pytest.mark.parametrize("function", SPECIAL)
def test_special_values(function, target):
    x, expected = np.array([*SPECIAL[function], (nan, nan), (-nan, nan)], F32).T
    # As text, since 0.0 == -0.0 and nan != nan.
    assert list(map(str, evaluate(function, x, target))) == list(map(str, expected))


@pytest.mark.parametrize(("function", "low"), [(maths.tanh, -1), (maths.erf, -1), (maths.sigmoid, 0)])
def test_saturating_functions_never_overshoot(function, low):
    result = evaluate(function, floats(-inf, inf), "host")
    assert (result.min(), result.max()) == (low, 1)
