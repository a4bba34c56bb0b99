import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import strategies
from engine.harness import TARGETS, Compiled, Free, Machine, noise
from lissom import ops
from lissom.graph import build, pointwise
from lissom.ir.dtypes import BOOL, F32
from lissom.lowerings.attention import share_heads, similarities


def attend(queries, keys, values, mask=lambda scores: scores, finish=lambda weights: weights):
    """Operands are [batch, position, head, feature], as they come from a projection."""
    scores = queries.transpose((0, 2, 1, 3)) @ keys.transpose((0, 2, 3, 1)) / 3
    weights = finish(scores.graph.add(ops.Softmax(3), mask(scores)))
    return (weights @ values.transpose((0, 2, 1, 3))).transpose((0, 2, 1, 3))


def fused(function, *inputs, **options):
    compiled = Compiled(function, *inputs, **options)
    helpers = {"copy", "transpose", "join chunks", "visible range"}
    assert {step.kernel for step in compiled.plan.steps} - helpers == {"attention"}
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


@pytest.mark.parametrize("count", [2, 9])
@pytest.mark.parametrize("repaired", [False, True])
def test_a_fully_masked_row_is_as_the_unfused_graph_has_it(repaired, count):
    def repair(weights):
        return build.where(pointwise("is_nan", weights), 0, weights) if repaired else weights

    def masked(queries, keys, values, bias):
        return attend(queries, keys, values, lambda scores: scores + bias, repair)

    bias = np.zeros((2, 1, count, 7), np.float32)
    bias[0, :, 1], bias[1, ..., 2:] = -np.inf, -np.inf
    inputs = (*map(noise, shapes(count, 7, 4, 4)), bias)
    compiled = fused(masked, *inputs)
    compiled.check(*inputs, peer=False)
    assert np.isnan(compiled.run(*inputs)[0]).any() != repaired


@pytest.mark.parametrize(
    "formula",
    [lambda x, bias: pointwise("tanh", x * 0.25 + bias) * bias, lambda x, bias: x * 0.25 + pointwise("relu", x) + bias],
    ids=["scaled first", "used unscaled too"],
)
def test_a_scale_moves_to_the_queries_only_if_nothing_else_reads_the_scores(formula):
    def network(queries, keys, values, bias):
        return queries.graph.add(ops.Softmax(2), formula(queries @ keys, bias)) @ values

    inputs = (2, 16, 4), (2, 4, 3), (2, 3, 4), (2, 16, 3)
    fused(network, *inputs).check(*inputs, peer=False)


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


def grouped(queries, keys, values, mask):
    """Operands are [batch, head, position, feature], as a cache holds them."""
    heads, scores = queries.shape[1], similarities(queries, keys, 0.3)
    scores = build.where(mask, scores, -np.inf) if mask.dtype == BOOL else scores + mask
    return scores.graph.add(ops.Softmax(3), scores) @ share_heads(values, heads)


def window(count, length, reach, dtype):
    """Causal, with the second text padded in front."""
    ahead = np.arange(length) - np.arange(length - count, length)[:, None]
    shown = np.stack([(ahead <= 0) & (ahead > -reach) & (np.arange(length) >= pad) for pad in (0, 2)])[:, None]
    return shown if dtype == BOOL else np.where(shown, 0, np.finfo(np.float32).min).astype(np.float32)


@pytest.mark.parametrize(
    ("target", "group", "depth", "width", "dtype"),
    [("host", 3, 64, 64, BOOL), ("host", 1, 24, 150, F32), ("baseline", 7, 5, 3, BOOL), ("narrow", 2, 16, 9, F32)],
)
def test_grouped_heads_on_a_cache(target, group, depth, width, dtype):
    def shapes(count, length):
        return (2, 2 * group, count, depth), (2, 2, length, depth), (2, 2, length, width)

    def network(queries, keys, values, mask):
        return grouped(queries, keys, values, mask if dtype == F32 else mask > 0)

    machine = Machine(target, threads=2, eager=True)
    compiled = Compiled(network, *shapes(None, None), (2, 1, None, None), machine=machine)
    kernels = [step.kernel for step in compiled.plan.steps]
    assert "copy" not in kernels and kernels.count("attention") == 2 and "visible range" in kernels
    for count, length, reach in (
        (1, 3, 9),
        (1, 129, 999),
        (2, 300, 40),
        (1, 1100, 600),
        (8, 131, 999),
        (9, 9, 999),
        (70, 150, 33),
    ):
        compiled.check(*shapes(count, length), window(count, length, reach, dtype).astype(F32), peer=False)


@pytest.mark.parametrize("count", [2, 40])
@pytest.mark.parametrize("exact", [False, True])
def test_hidden_keys_are_not_read_unless_exact(count, exact):
    inputs = [*map(noise, [(2, 2, count, 8), (2, 1, 300, 8), (2, 1, 300, 8)]), window(count, 300, 20, BOOL)]
    compiled = fused(grouped, *inputs, machine=Machine(exact=exact))
    (expected,) = compiled.run(*inputs)
    inputs[2][:, :, :200] = np.nan
    np.testing.assert_array_equal(compiled.run(*inputs)[0], expected * (np.nan if exact else 1))


def test_a_second_mask_keeps_hidden_keys_in_play():
    """A query whose own keys the first mask hides gives weight to those that the second hides, as both are finite."""

    def twice(queries, keys, values, first, second):
        return attend(queries, keys, values, lambda scores: build.where(first, scores, -3e38) + second)

    second = np.where(np.arange(20) < 10, 0, -3e38).astype(np.float32) * np.ones((1, 1, 3, 1), np.float32)
    inputs = (*shapes(3, 20, 4, 4), (np.arange(20) >= 10) & np.ones((1, 1, 3, 1), bool), second)
    fused(twice, *inputs).check(*inputs, peer=False)


@pytest.mark.parametrize("target", ["host", "narrow"])
def test_interleaved_values_follow_a_window_that_grows_and_slides(target):
    """One task takes every panel, and packs only the values that the panel before has not."""

    def network(queries, keys, values, mask):
        return attend(queries, keys, values, lambda scores: scores + mask)

    compiled = fused(network, *shapes(None, None, 8, 19), (2, 1, None, None), machine=Machine(target))
    for reach in (999, 40):
        compiled.check(*shapes(150, 150, 8, 19), window(150, 150, reach, F32), peer=False)
