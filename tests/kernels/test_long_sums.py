"""The error of a float32 sum does not grow with its length. Equal terms drift fastest, so these are nearly equal."""

import numpy as np
import pytest
import scipy.sparse

import lissom
from engine.harness import Compiled, Free, noise
from lissom import ops
from lissom.ir.dtypes import F32, F64
from lissom.kernels.core.summation import RUN

LONG = 300_000
# Adding term by term is wrong by about 1e-3 at that length.
TOLERANCE = 2e-5


def tenths(*shape):
    return (0.1 + 1e-6 * noise(shape, F64)).astype(F32)


def window(kind, x, *kernel):
    plain = ops.Window.plain(kernel)
    if kind == "pool":
        return x.graph.add(ops.Pool(plain, "mean", channels_last=True), x)
    groups = 2 if kind == "depthwise" else 1
    filters = x.graph.constant(np.ones((2, *kernel, 2 // groups)), x.dtype)
    return x.graph.add(ops.Conv(plain, groups, channels_last=True), x, filters)


def attention(q, k):
    return q.graph.add(ops.Softmax(1), q @ k.transpose((1, 0))) @ k


def test_a_product_at_every_kind_of_depth():
    compiled = Compiled(lambda a, b: a @ b, (3, Free(1)), (Free(1), 19))
    for depth in (0, 1, RUN - 1, RUN, RUN + 1, 2 * RUN, 3 * RUN + 2, LONG):
        a, b = tenths(3, depth), np.ones((depth, 19), F32)
        np.testing.assert_allclose(compiled.run(a, b)[0], a.astype(F64) @ b, TOLERANCE)


@pytest.mark.parametrize("kind", ["conv", "depthwise", "pool"])
@pytest.mark.parametrize("kernel", [(LONG,), (550, 550), (LONG // 3, 3)])
def test_a_window(kind, kernel):
    x = tenths(1, *np.add(kernel, 1), 2)
    (result,) = Compiled(lambda x: window(kind, x, *kernel), x).run(x)
    terms = 1 if kind == "pool" else np.prod(kernel) * (2 if kind == "conv" else 1)
    np.testing.assert_allclose(result, x.mean(dtype=F64) * terms, TOLERANCE)


def test_attention_over_many_keys():
    queries, keys = noise((3, 2)), tenths(LONG, 2)
    keys[0] = 0.2
    compiled = Compiled(attention, queries, (Free(1), 2))
    assert "attention" in [step.kernel for step in compiled.plan.steps]
    np.testing.assert_allclose(compiled.run(queries, keys)[0], keys.mean(dtype=F64), TOLERANCE)


def test_a_running_sum():
    x = tenths(LONG)
    (result,) = Compiled(lambda x: x.graph.add(ops.Cumulative("sum", 0), x), x).run(x)
    np.testing.assert_allclose(result, x.cumsum(dtype=F64), 1e-6)


def test_pruned_weights():
    x, mask = tenths(16, LONG // 2), (noise((LONG // 2, 8)) > 0.5).astype(F32)
    (result,) = Compiled(lambda x: x @ x.graph.constant(mask), x).run(x)
    np.testing.assert_allclose(result, x.astype(F64) @ mask, TOLERANCE)


@pytest.mark.parametrize("columns", [1, 5])
def test_a_sparse_tensor(columns):
    matrix, x = scipy.sparse.csr_array(np.ones((2, LONG), F32)), tenths(LONG, columns)
    np.testing.assert_allclose(lissom.Tensor(matrix) @ x, matrix @ x.astype(F64), TOLERANCE)
