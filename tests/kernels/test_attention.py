import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import strategies
from engine.harness import TARGETS, Compiled, Free, Machine, noise
from lissom import ops
from lissom.graph import build, pointwise
from lissom.ir.dtypes import BOOL


def attend(queries, keys, values, mask=lambda scores: scores, finish=lambda weights: weights):
    """Operands are [batch, position, head, feature], as they come from a projection."""
    scores = queries.transpose((0, 2, 1, 3)) @ keys.transpose((0, 2, 3, 1)) / 3
    weights = finish(scores.graph.add(ops.Softmax(3), mask(scores)))
    return (weights @ values.transpose((0, 2, 1, 3))).transpose((0, 2, 1, 3))


def fused(function, *inputs, **options):
    compiled = Compiled(function, *inputs, **options)
    assert [step.kernel for step in compiled.plan.steps if step.kernel not in ("copy", "transpose")] == ["attention"]
    return compiled


def shapes(queries, keys, depth, width):
    return (2, queries, 3, depth), (2, keys, 3, depth), (2, keys, 3, width)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (17, 5, 8, 15), (40, 23, 19, 2)])
def test_static_sizes(sizes, target):
    fused(attend, *shapes(*sizes), machine=Machine(target, threads=2, eager=True)).check(*shapes(*sizes), peer=False)


def test_every_remainder():
    compiled = fused(attend, *shapes(Free(1), Free(1), Free(1), Free(1)), machine=Machine(threads=3, eager=True))
    for size in range(1, 35):
        compiled.check(*shapes(size, 36 - size, 1 + size % 11, 1 + size % 18), peer=size % 8 == 0)


@pytest.mark.parametrize("mask_shape", [(2, 1, 1, 11), (1, 1, 21, 11), (2, 3, 21, 11), (2, 1, 21, 1)])
@pytest.mark.parametrize("size", [int, Free])
def test_masks(mask_shape, size):
    def masked(queries, keys, values, bias, keep):
        return attend(queries, keys, values, lambda scores: build.where(keep, scores + bias, -1e9))

    inputs = (*shapes(size(21), 11, 8, 8), mask_shape, noise(mask_shape, BOOL))
    fused(masked, *inputs).check(*inputs, peer=False)


@pytest.mark.parametrize("repaired", [False, True])
def test_a_fully_masked_row_is_as_the_unfused_graph_has_it(repaired):
    def repair(weights):
        return build.where(pointwise("is_nan", weights), 0, weights) if repaired else weights

    def masked(queries, keys, values, bias):
        return attend(queries, keys, values, lambda scores: scores + bias, repair)

    bias = np.zeros((2, 1, 9, 7), np.float32)
    bias[0, :, 4], bias[1, ..., 2:] = -np.inf, -np.inf
    inputs = (*map(noise, shapes(9, 7, 4, 4)), bias)
    compiled = fused(masked, *inputs)
    compiled.check(*inputs, peer=False)
    assert np.isnan(compiled.run(*inputs)[0]).any() != repaired


def test_weights_that_are_an_output_are_not_fused_away():
    def both(queries, keys, values):
        kept = []
        return attend(queries, keys, values, finish=lambda weights: kept.append(weights) or weights), kept[0]

    Compiled(both, *shapes(5, 6, 4, 4)).check(*shapes(5, 6, 4, 4), peer=False)


@strategies.examples(12)
@given(st.data(), strategies.each(strategies.sizes(2, 40), 4), st.sampled_from([1, 3]), strategies.machines)
def test_any_sizes_with_shared_heads_and_a_bias(data, sizes, key_heads, machine):
    count, length, depth, width = sizes
    bias = tuple(data.draw(st.sampled_from([n, 1])) for n in (2, 3, count, length))
    inputs = (2, count, 3, depth), (2, length, key_heads, depth), (2, length, key_heads, width), bias
    fused(lambda q, k, v, b: attend(q, k, v, lambda scores: scores + b), *inputs, machine=machine).check(*inputs)


@pytest.mark.parametrize("target", ["host", "narrow"])
def test_empty_axes(target):
    compiled = fused(attend, *shapes(None, None, None, None), machine=Machine(target))
    for empty in range(4):
        compiled.check(*shapes(*(0 if axis == empty else 9 for axis in range(4))), peer=False)
