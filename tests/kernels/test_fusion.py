"""Pointwise chains, alone and as the epilogues of other kernels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.harness import Compiled, Free, Machine, check, graph_of, weights
from engine.strategies import examples, machines, shapes
from lissom import ops
from lissom.graph import build, pointwise
from lissom.ir.dtypes import F32, F64, I8, I64
from lissom.ir.padding import PaddingMode

WINDOW = ops.Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
STRIDED = ops.Window((2, 3), (2, 2), (1, 1), ((0, 0), (0, 1)))
IMAGE = (2, 5, 7, 11)
HEADS = {
    "matmul": lambda x: x @ weights(x, 11, 19),
    "conv": lambda x: x.graph.add(ops.Conv(WINDOW, channels_last=True), x, weights(x, 19, 3, 3, 11)),
    "depthwise": lambda x: x.graph.add(ops.Conv(WINDOW, 11, channels_last=True), x, weights(x, 11, 3, 3, 1)),
    "transposed": lambda x: x.graph.add(ops.ConvTranspose(STRIDED, channels_last=True), x, weights(x, 5, 2, 3, 11)),
    "pool": lambda x: x.graph.add(ops.Pool(WINDOW, "mean", channels_last=True), x),
    "reduce": lambda x: build.reduce("sum", x, [1]),
    "softmax": lambda x: x.graph.add(ops.Softmax(3), x),
    "norm": lambda x: x.graph.add(ops.Norm((1, 2), 1e-5), x),
    "gather": lambda x: build.gather(x, x.graph.constant([2, 0, -1]), 1),
    "pad": lambda x: build.pad(x, ((0, 0), (1, 0), (0, 2), (2, 1)), PaddingMode.REFLECT),
    "resize": lambda x: x.graph.add(ops.Resize("linear", (ops.Sampling(2, 14, 1, 0, 2),)), x),
}
every_head = pytest.mark.parametrize("head", HEADS.values(), ids=HEADS)
activations = st.sampled_from(["relu", "sigmoid", "tanh", "gelu", "hard_swish"])


def stretched(shape):
    """Shapes that broadcast to this one."""
    return st.tuples(*(st.sampled_from([length, 1]) for length in shape))


@pytest.mark.parametrize(("target", "width"), [("host", 2), ("host", 3), ("wide", 5), ("narrow", 2)])
def test_every_remainder_of_short_rows_that_share_a_vector(target, width):
    operands = [(2, None, width), (None, 1), (width,), (2, 1, 1)]
    chain = Compiled(lambda x, a, b, c: (x * a + b) / c, *operands, machine=Machine(target, threads=2, eager=True))
    for rows in [*range(2, 11), 301]:
        chain.check(*([rows if n is None else n for n in shape] for shape in operands), peer=False)


@examples(25)
@given(st.data(), shapes(), activations, machines)
def test_chains_with_odd_broadcasts(data, shape, activation, machine):
    order = data.draw(st.permutations(range(len(shape))))
    a, b, c = (data.draw(stretched(shape)) for _ in range(3))

    def chain(a, b, c):
        return pointwise(activation, a * b + 0.5) - c.transpose(np.argsort(order))

    check(chain, a, b, tuple(c[axis] for axis in order), machine=machine)


def test_every_remainder_of_a_chain():
    chain = Compiled(lambda a, b: pointwise("relu", a + b), (None, None), (None,))
    for length in range(70):
        chain.check((2, length), (length,))


@every_head
@examples(4)
@given(st.data(), activations, machines)
def test_bias_activation_and_residual(head, data, activation, machine):
    shape = graph_of(head, IMAGE).outputs["y0"].shape
    bias, residual = data.draw(stretched(shape)), data.draw(stretched(shape))

    def layer(x, residual):
        return pointwise(activation, head(x) * 0.25 + weights(x, *bias)) + residual

    check(layer, IMAGE, residual, machine=machine)


@every_head
def test_an_epilogue_costs_no_step(head):
    bare, fused = Compiled(head, IMAGE), Compiled(lambda x: pointwise("relu", head(x) + 1), IMAGE)
    assert len(fused.plan.steps) == len(bare.plan.steps)


@every_head
def test_epilogues_that_change_the_dtype(head):
    def layer(x, count):
        is_large = head(x).cast(F64) > 0.123
        return build.where(is_large, count, -count).cast(I8)

    check(layer, (Free(2), *IMAGE[1:]), np.full((2, 1, 1, 1), 3, I64), peer=False)


def test_a_chain_too_long_for_one_formula():
    def chain(x):
        y = x @ weights(x, 5, 5)
        for step in range(60):
            y = pointwise("tanh", y + x) * (0.5 + step / 1000)
        return y

    check(chain, (3, 5))


def test_scalars():
    check(lambda a, b: (a * b + 1, (a < b).cast(F32)), (), ())
