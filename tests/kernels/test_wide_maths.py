"""The functions that work in float64, against NumPy's in float64."""

import numpy as np
import pytest

from engine.harness import Compiled, Free, Machine
from lissom.graph import pointwise
from lissom.ops.primitives import PRIMITIVES

UNARY = ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh", "softplus"]
SPECIAL = np.array(
    [0, 0.5, 1, 1 - 2**-24, 1 + 2**-23, 2, 3, 89, 2**23 + 1, 2**40, 3e38, np.pi, np.pi / 2, np.inf, np.nan], "f4"
)
TINY = np.finfo(np.float32).tiny


def operands(arity):
    """Every pairing of special values, then any bit patterns, then ordinary numbers."""
    random = np.random.default_rng(arity)
    for special in np.meshgrid(*[np.concatenate([SPECIAL, -SPECIAL])] * arity):
        anything = random.integers(0, 1 << 32, 20_000, np.uint32).view(np.float32)
        ordinary = random.standard_normal(20_003) * random.choice([0.3, 3, 30], 20_003)
        yield np.concatenate([special.ravel(), anything[:19_000], ordinary.astype(np.float32)])


@pytest.mark.parametrize("name", [*UNARY, "pow", "atan2", "mod", "fmod"])
def test_within_an_ulp(name):
    assert_within_an_ulp(name, Machine())


@pytest.mark.parametrize("name", ["sin", "pow", "fmod"])
def test_without_fused_multiply_add(name):
    assert_within_an_ulp(name, Machine("baseline"))


def assert_within_an_ulp(name, machine):
    primitive = PRIMITIVES[name]
    arrays = list(operands(primitive.arity))
    (result,) = Compiled(lambda *xs: pointwise(name, *xs), *[(Free(8),)] * len(arrays), machine=machine).run(*arrays)
    with np.errstate(all="ignore"):
        expected = primitive.meaning(*(array.astype(np.float64) for array in arrays)).astype(np.float32)
    np.testing.assert_allclose(result, expected, rtol=2**-23, atol=TINY)
