"""Products whose file allows 8-bit activations."""

import re

import ml_dtypes
import numpy as np
import pytest

from engine.harness import EMULATED, RICHEST, TARGETS, Compiled, Free, Machine, assert_close, graph_of, noise
from engine.toolchain import X86
from lissom import ops
from lissom.compiler.assemble import assemble_graph
from lissom.graph import pointwise
from lissom.ir.dtypes import F16, F32, I8, U8
from lissom.lowerings.quantization import dequantize
from lissom.ops.integer import RoundBlocks, RoundedMatMul
from lissom.ops.quantize import integer_range

U4, I4, BF16 = ml_dtypes.uint4, ml_dtypes.int4, ml_dtypes.bfloat16
PROCESSORS = {name: TARGETS[name] for name in ("host", "baseline")}
if TARGETS["host"] != RICHEST:
    PROCESSORS["newest"] = RICHEST
if not EMULATED and X86.target("x86-64-v3").runs_on(TARGETS["host"]):
    PROCESSORS["avx2"] = X86.target("x86-64-v3")


def matrix(depth, columns, dtype=U4, block=32, zero=8, scales=F32):
    """Weights, scales and zero points. Without a `zero`, each block has its own."""
    random, (low, high) = np.random.default_rng([depth, columns]), integer_range(np.dtype(dtype))
    shape = -(-depth // block), columns
    stored, zeros = (random.integers(low, high + 1, each).astype(dtype) for each in ((depth, columns), shape))
    return stored, noise(shape).astype(scales).astype(F32), zeros if zero is None else np.full((1, 1), zero, dtype)


def times(x, arrays, block=32, allows_rounding=True):
    return x @ dequantize(*map(x.graph.constant, arrays), 0, block, allows_rounding=allows_rounding)


def rounded_product(x, arrays, block=32):
    """Written apart from the operators' own meanings, in float64."""
    real = ops.Dequantize(blocks=ops.Blocks(0, block)).evaluate(*arrays).astype(float)
    total = 0
    for start in range(0, len(real), block):
        part = x[..., start : start + block]
        largest = np.abs(part).max(-1, keepdims=True)
        total = total + (np.rint(part * (127 / largest)) * (largest / 127)) @ real[start : start + block]
    return total.astype(F32)


def kernels(compiled):
    return [step.kernel for step in compiled.plan.steps]


@pytest.mark.parametrize("target", PROCESSORS.values(), ids=PROCESSORS)
@pytest.mark.parametrize(
    ("depth", "columns", "dtype", "block", "zero", "scales"),
    [
        (300, 77, U4, 32, 8, BF16),
        (70, 64, I4, 16, None, F16),
        (300, 3, U4, 128, 3, F32),
        (100, 50, U8, 32, None, BF16),
        (260, 33, I8, 256, 0, F32),
    ],
)
def test_each_row_gets_its_own_result_at_any_row_count(target, depth, columns, dtype, block, zero, scales):
    arrays, x = matrix(depth, columns, dtype, block, zero, scales), noise((75, depth))
    compiled = Compiled(lambda x: times(x, arrays, block), (Free(1), depth), machine=Machine(target))
    (all_rows,) = compiled.run(x)
    assert_close(all_rows, rounded_product(x, arrays, block), 1e-5)
    assert_close(all_rows, RoundedMatMul(block).evaluate(RoundBlocks(block, depth).evaluate(x), *arrays), 1e-5)
    for rows in (0, 1, 15, 65):
        np.testing.assert_array_equal(compiled.run(x[3 : 3 + rows])[0], all_rows[3 : 3 + rows])


@pytest.mark.parametrize("target", PROCESSORS.values(), ids=PROCESSORS)
def test_the_largest_sums_do_not_overflow(target):
    arrays = np.full((256, 2), 255, U8), np.ones((1, 2), F32), np.zeros((1, 1), U8)
    x = np.full((2, 256), 127, F32) * F32.type([[1], [-1]])
    (y,) = Compiled(lambda x: times(x, arrays, 256), x, machine=Machine(target)).run(x)
    np.testing.assert_array_equal(y, x[:, :2] * 255 * 256)


@pytest.mark.parametrize("target", PROCESSORS.values(), ids=PROCESSORS)
def test_awkward_blocks_stay_in_their_rows(target):
    arrays, x = matrix(170, 20), noise((9, 170))
    x[0, 3], x[1, 169], x[2, 40], x[3], x[4, 32:64], x[5, :32] = np.nan, -np.nan, -np.inf, 0, 0, 1e-42
    x[6:8] *= F32.type([[1e30], [1e-30]])
    (y,) = Compiled(lambda x: times(x, arrays), x, machine=Machine(target)).run(x)
    assert np.isnan(y[:3]).all()
    assert not y[3].any()
    for row, answer in zip(
        y[4:], RoundedMatMul(32).evaluate(RoundBlocks(32, 170).evaluate(x[4:]), *arrays), strict=True
    ):
        assert np.isfinite(row).all()
        assert_close(row, answer, 1e-5)


def test_products_share_one_rounding_and_fuse_what_follows():
    gate, up, x = matrix(64, 70), matrix(64, 70, zero=None), noise((2, 64, 67))

    def layer(x):
        x = x.transpose((0, 2, 1))
        return pointwise("tanh", times(x, gate) * 0.01) * (times(x, up) + x.graph.constant(noise((70,))))

    compiled = Compiled(layer, (Free(2), Free(64), Free(67)), machine=Machine(threads=3, eager=True))
    assert kernels(compiled)[-3:] == ["round", "matmul", "matmul"]
    assert kernels(compiled).count("round") == 1
    gated, plain = (rounded_product(x.swapaxes(1, 2), arrays) for arrays in (gate, up))
    assert_close(compiled.run(x)[0], np.tanh(gated * 0.01) * (plain + noise((70,))), 1e-5)


@pytest.mark.parametrize(("allowed", "exact"), [(False, False), (True, True)])
def test_activations_otherwise_stay_float(allowed, exact):
    compiled = Compiled(lambda x: times(x, matrix(64, 9), 32, allowed), (3, 64), machine=Machine(exact=exact))
    compiled.check((3, 64), peer=False)


@pytest.mark.parametrize("rows", [1, 70])
def test_static_rows_in_threads(rows):
    arrays, x = matrix(40, 530), noise((rows, 40))
    (y,) = Compiled(lambda x: times(x, arrays), x, machine=Machine(threads=2, eager=True)).run(x)
    assert_close(y, rounded_product(x, arrays), 1e-5)


def test_avx2_keeps_its_sums_in_registers():
    graph = graph_of(lambda x: times(x, matrix(64, 32)), (None, 64))
    assembly = Machine(X86.target("x86-64-v3")).compile(graph, assemble_graph).module.assembly()
    loops = [body for body in assembly.split("\n.LBB") if "vpmaddubsw" in body]
    assert loops
    assert not any(re.search(r"%ymm\d+, \S*\(%rsp", body) for body in loops)


def test_scales_that_fit_16_bits_take_no_more():
    plan = Compiled(lambda x: times(x, matrix(256, 64, scales=BF16)), (1, 256)).plan
    assert plan.weight_bytes == 256 * 64 * 4.5 / 8
