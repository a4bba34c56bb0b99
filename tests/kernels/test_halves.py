"""Weights that fit 16 bits stay 16-bit, and give the bits that float32 weights would."""

import sys
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.harness import TARGETS, Compiled, Machine, flushed, noise
from engine.strategies import epilogues, examples, sizes
from lissom import ops
from lissom.ir.dtypes import F16, F32
from lissom.kernels.core.halves import affordable
from lissom.kernels.products import panels
from lissom.passes import widen_halves

BF16 = np.dtype(ml_dtypes.bfloat16)
either_dtype = pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
TINY_CACHES = Machine("tiny caches")


def rounded(shape, dtype):
    return noise(shape).astype(dtype).astype(F32)


@either_dtype
@examples(15)
@given(sizes(1, 40), st.integers(20, 90), st.integers(40, 330), epilogues, st.booleans())
def test_products(dtype, rows, depth, columns, epilogue, is_eager):
    w, x = rounded((depth, columns), dtype), noise((int(rows), depth))
    problem, machine = (
        (lambda a: epilogue(a @ a.graph.constant(w)), (rows, depth)),
        Machine("tiny caches", 1 + is_eager, is_eager),
    )
    with mock.patch.object(sys.modules["lissom.passes.fold_affine"], "LARGE_BYTES", 0):
        narrow = Compiled(*problem, machine=machine)
        with mock.patch.object(panels, "narrowest", lambda *_: F32):
            wide = Compiled(*problem, machine=machine)
    assert f"of {dtype}" in narrow.plan.steps[-1].detail and narrow.plan.weight_bytes < wide.plan.weight_bytes
    np.testing.assert_array_equal(narrow.run(x), wide.run(x))
    narrow.check(x)


@either_dtype
def test_a_convolution_and_a_table(dtype):
    w, table = rounded((128, 3, 3, 16), dtype), rounded((300, 19), dtype)
    window = ops.Window((3, 3), (2, 2), (1, 1), ((1, 1), (1, 1)))
    conv = Compiled(
        lambda x: x.graph.add(ops.Conv(window, channels_last=True), x, x.graph.constant(w)),
        (1, 13, 13, 16),
        machine=TINY_CACHES,
    )
    conv.check((1, 13, 13, 16))
    assert conv.plan.weight_bytes < 0.7 * w.nbytes
    picks = np.array([0, 299, -7])
    lookup = Compiled(lambda i: i.graph.add(ops.Gather(0), i.graph.constant(table), i) * 2, picks, machine=TINY_CACHES)
    np.testing.assert_array_equal(lookup.run(picks)[0], table[picks] * 2, strict=True)
    assert lookup.plan.weight_bytes == table.nbytes // 2


@pytest.mark.parametrize("last", [1 + 2.0**-11, 1e5 + 2**9 + 96, 2.0**-25 * 1.00390625, np.float32(1e-42)])
def test_one_weight_that_needs_more_keeps_them_all_wide(last):
    w = rounded((64, 64), F16)
    w[-1, -1] = last
    product = Compiled(lambda a: a @ a.graph.constant(w), (64, 64), machine=Machine("tiny caches", exact=True))
    np.testing.assert_array_equal(product.run(np.eye(64, dtype=F32))[0], flushed(w))


@either_dtype
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("density", [1, 0.03])
def test_a_16_bit_graph(dtype, target, density, monkeypatch):
    monkeypatch.setattr(widen_halves, "LARGE_BYTES", 0)
    machine = Machine(target)
    w = (noise((300, 256)) * (np.random.default_rng(0).random((300, 256)) < density)).astype(dtype)
    product = Compiled(lambda a: a @ a.graph.constant(w), (None, 300), dtype=dtype, machine=machine)
    for rows in (1, 2, 21):
        x = noise((rows, 300), dtype)
        expected = x.astype(F32) @ w.astype(F32)
        np.testing.assert_allclose(product.run(x)[0].astype(F32), expected, 2**-8, 1e-4)
    assert product.plan.weight_bytes < 1.3 * w.size * affordable(w.dtype, machine.processor).itemsize
