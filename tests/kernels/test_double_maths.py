"""The functions of float64, and the kernels that rest on them."""

import math

import ml_dtypes
import numpy as np
import pytest

from engine.harness import EXACT, Compiled, Free, Machine, check, float16_ties, noise
from lissom import ops
from lissom.graph import pointwise
from lissom.ir.dtypes import F64, converted
from lissom.ops.primitives import PRIMITIVES

ANGULAR = [form.format(name) for name in ("sin", "cos", "tan") for form in ("{}", "a{}", "{}h", "a{}h")]
NAMES = ["exp", "log", "erf", "sigmoid", "softplus", "gelu", "pow", "atan2", "mod", "fmod", *ANGULAR]
SPECIAL = np.array([0, 0.5, 1, 1 - 2**-53, 1 + 2**-52, 2, 3, 709.7, 710.2, 2**52 + 1, 1.7e308, np.pi, np.inf, np.nan])
TINY = np.finfo(np.float64).tiny


def operands(arity):
    """Every pairing of special values, then any bit patterns, then ordinary numbers."""
    random = np.random.default_rng(arity)
    for special in np.meshgrid(*[np.concatenate([SPECIAL, -SPECIAL])] * arity):
        anything = random.integers(0, 1 << 64, 5000, np.uint64).view(np.float64)
        ordinary = random.standard_normal(10_003) * random.choice([0.3, 3, 300], 10_003)
        yield np.concatenate([special.ravel(), anything[abs(anything) >= 0][:4900], ordinary])


def gelu(x):
    """The NumPy meaning cancels below zero. The second term makes up for the rounding of erfc's argument."""
    z = np.clip(x, -40, 40).astype(np.longdouble) / -np.sqrt(np.longdouble(2))
    near = z.astype(np.float64)
    tail = np.vectorize(math.erfc)(near) - (z - near) * 2 / math.sqrt(math.pi) * np.exp(-z * z)
    return (np.maximum(x, -40) / 2 * tail).astype(np.float64)


@pytest.mark.parametrize(
    ("name", "target"), [*((name, "host") for name in NAMES), *((name, "baseline") for name in ("sin", "pow", "exp"))]
)
def test_within_a_few_ulp(name, target):
    if name == "gelu" and np.finfo(np.longdouble).nmant <= 52:
        pytest.skip("the oracle needs a long double")
    arrays = list(operands(PRIMITIVES[name].arity))
    shapes = [(Free(8),)] * len(arrays)
    compiled = Compiled(lambda *xs: pointwise(name, *xs), *shapes, dtype="f8", machine=Machine(target, exact=True))
    with np.errstate(all="ignore"):
        expected = (gelu if name == "gelu" else PRIMITIVES[name].meaning)(*arrays)
    np.testing.assert_allclose(compiled.run(*arrays)[0], expected, 0 if "mod" in name else 5 * 2**-52, TINY)


@pytest.mark.parametrize(("name", "dtype"), [("sin", "f8"), ("fmod", "f8"), ("pow", "i4")])
def test_branching_functions_after_a_product_at_every_remainder(name, dtype):
    def layer(a, b):
        product = a @ b
        return pointwise(name, *[product, product + 3][: PRIMITIVES[name].arity])

    compiled = Compiled(layer, (None, 3), (3, None), dtype=dtype)
    for length in range(1, 19):
        compiled.check(noise((length, 3), "i4").astype(dtype), noise((3, length), "i4").astype(dtype), peer=False)


def test_whole_powers_are_exact():
    cases = [(base, n, base**n) for base in range(-300, 300) for n in range(53) if abs(base**n) < 2**53]
    bases, exponents, powers = np.array(cases, np.float64).T.copy()
    (result,) = Compiled(lambda *xs: pointwise("pow", *xs), bases, exponents).run(bases, exponents)
    np.testing.assert_array_equal(result, powers)


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_at_every_remainder(axis, log):
    layer = Compiled(lambda x: x.graph.add(ops.Softmax(axis, log), x), (None, None), dtype="f8")
    for length in range(1, 19):
        layer.check((3, length))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "i8"])
@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_mean_of_integers(dtype, axes):
    check(lambda x: x.graph.add(ops.Reduce("mean", axes), x), (7, Free(37)), dtype=dtype, tolerance=EXACT, peer=False)


@pytest.mark.parametrize("short", [pytest.param(np.float16, marks=float16_ties), ml_dtypes.bfloat16])
@pytest.mark.parametrize("target", ["host", "baseline"])
def test_casts_to_and_from_short_floats_around_every_tie(short, target):
    machine = Machine(target, exact=True)
    with np.errstate(all="ignore"):
        every = np.arange(1 << 16, dtype=np.uint16).view(short)
        ties = (every[1:].astype(F64) + every[:-1].astype(F64)) / 2
        wide = np.concatenate([ties, ties * (1 + 2**-40), ties * (1 - 2**-40), SPECIAL, -SPECIAL])
        wide = wide[~np.isnan(wide)]
        compiled = Compiled(lambda a, b: (a.cast(every.dtype), b.cast(F64)), wide, every, machine=machine)
        narrowed, widened = compiled.run(wide, every)
        np.testing.assert_array_equal(narrowed.astype(F64), converted(wide, every.dtype).astype(F64))
        lower = np.flatnonzero(np.isfinite(ties))
        for nudge, expected in (0, lower + lower % 2), (2**-40, lower + 1), (-(2**-40), lower):
            np.testing.assert_array_equal(converted(ties[lower] * (1 + nudge), every.dtype).view(np.uint16), expected)
        np.testing.assert_array_equal(widened, every.astype(F64))
