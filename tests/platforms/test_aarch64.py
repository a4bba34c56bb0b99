"""AArch64's tiles at every remainder of rows, depth and columns, under QEMU. `make emulate` runs all kernel tests."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from engine.harness import EXACT, RICHEST, Compiled, Machine, check, noise, weights
from engine.toolchain import ARM
from lissom import ops
from lissom.ir.dtypes import F64, I8
from lissom.lowerings.quantization import centred, dequantize
from lissom.ops.integer import RoundBlocks, RoundedMatMul

TWO_PIPES, MATRICES = ARM.target("neoverse-n1"), ARM.target("neoverse-v2")
# As for Apple's cores, which QEMU lacks.
FOUR_PIPES = replace(TWO_PIPES, pipes=4)
# One turn of an integer tile's loop takes this many elements of each row.
TURN = 16

pytestmark = pytest.mark.skipif(
    not ARM.is_foreign and not MATRICES.runs_on(RICHEST), reason="the code would run natively, on an older processor"
)


def details(compiled):
    return " ".join(step.detail for step in compiled.plan.steps)


@pytest.mark.parametrize("target", [TWO_PIPES, MATRICES], ids=["two pipes", "four pipes"])
def test_floats_of_open_sizes(target):
    compiled = Compiled(lambda a, b: a @ b, (None, None), (None, None), machine=Machine(target))
    for rows, depth in np.ndindex(18, 9):
        compiled.check((rows, depth), (depth, 1 + (9 * rows + depth) % 70), peer=False)


@pytest.mark.parametrize("left", range(4))
def test_floats_of_fixed_sizes(left):
    check(lambda x: x @ weights(x, 8 + left, 65 + left), (1 + 4 * left, 8 + left), machine=Machine(FOUR_PIPES))


def test_attention_takes_its_weights_from_lanes():
    def attention(queries, keys, values):
        return queries.graph.add(ops.Softmax(2), queries @ keys.transpose((0, 2, 1))) @ values

    compiled = Compiled(attention, (1, None, 7), (1, None, 7), (1, None, 18), machine=Machine(FOUR_PIPES))
    assert compiled.plan.steps[-1].kernel == "attention"
    for size in range(1, 35):
        compiled.check((1, size, 7), (1, 36 - size, 7), (1, 36 - size, 18), peer=False)


def test_pruned_weights():
    pruned = noise((131, 133)) * (noise((131, 133), seed=1) > 1.6)
    compiled = Compiled(lambda x: x @ x.graph.constant(pruned), (None, 131), machine=Machine(FOUR_PIPES))
    assert "(sparse;" in details(compiled)
    for rows in range(70):
        compiled.check((rows, 131), peer=False)


@pytest.mark.parametrize(("target", "instruction"), [(FOUR_PIPES, "sdot"), (MATRICES, "smmla")], ids=["sdot", "smmla"])
@pytest.mark.parametrize("left", range(TURN))
def test_bytes(target, instruction, left):
    x, w = noise((4 + left, 96 + left), I8), noise((96 + left, 17 + left), I8)
    x[0], w[:, 0] = -128, -128

    def product(x):
        return centred(x, x.graph.constant(3, I8)) @ centred(x.graph.constant(w))

    compiled = Compiled(product, x, machine=Machine(target))
    assert f"8-bit {instruction}" in details(compiled)
    compiled.check(x, tolerance=EXACT, peer=False)


@pytest.mark.parametrize("left", range(TURN))
def test_half_precision(left):
    x, w = noise((1 + left, 256 + left)), noise((256 + left, 97 + left))
    compiled = Compiled(lambda x: x @ x.graph.constant(w), x, machine=Machine(MATRICES, half=True))
    assert "16-bit smmla" in details(compiled)
    errors = np.abs(compiled.run(x)[0] - x.astype(F64) @ w)
    np.testing.assert_array_less(errors, 1e-4 * np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(w, axis=0)))


@pytest.mark.parametrize("target", [FOUR_PIPES, MATRICES], ids=["sdot", "smmla"])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, np.int8])
def test_weights_in_blocks(target, dtype):
    arrays = noise((70, 19), I8).astype(dtype), noise((3, 19)), np.zeros((1, 1), dtype)

    def product(x):
        return x @ dequantize(*map(x.graph.constant, arrays), 0, 32, allows_rounding=True)

    compiled, x = Compiled(product, (None, 70), machine=Machine(target)), noise((17, 70))
    assert "8-bit inputs" in details(compiled)
    answer = RoundedMatMul(32).evaluate(RoundBlocks(32, 70).evaluate(x), *arrays)
    for rows in range(len(x)):
        np.testing.assert_allclose(compiled.run(x[:rows])[0], answer[:rows], 0, 1e-5 * np.abs(answer).max())
