"""Products with precision="half", against NumPy in float64."""

import math
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.harness import RICHEST, Compiled, Machine, graph_of, noise, weights
from engine.strategies import bias_and_relu, each, epilogues, examples, machines, sizes, widths
from engine.toolchain import ARM, X86
from lissom import ops
from lissom.graph import build
from lissom.ir.dtypes import F16, F32, F64
from lissom.kernels.products import half_format, packing
from lissom.lowerings.selecting import nonzero

HALF = Machine(RICHEST, half=True)
# Shares of the product of a row's norm and a column's: where rounding errors are random, and where they all add up.
RANDOM, ALIGNED = 1e-4, 1e-3
runs_here = pytest.mark.skipif(not RICHEST.arch.half_dot, reason="this processor keeps float32")


def rounded_layers(plan):
    return sum(step.detail.count("at half precision") for step in plan.steps)


def forced(function, *inputs, machine=HALF, longest_run=half_format.LONGEST_RUN):
    """A problem at half precision, however little that pays."""
    machine = machine if machine.processor.arch.half_dot else replace(machine, target=RICHEST)
    with (
        mock.patch.multiple(packing, WORTH_IT=math.inf, FEWEST_HALF_WEIGHTS=0),
        mock.patch.object(half_format, "LONGEST_RUN", longest_run),
    ):
        compiled = Compiled(function, *inputs, machine=replace(machine, half=True))
    assert rounded_layers(compiled.plan)
    return compiled


def times(w):
    return lambda x: x @ x.graph.constant(w)


def convolved(w, stride=1, pad=1):
    window = ops.Window(w.shape[1:3], (stride, stride), (1, 1), ((pad, pad), (pad, pad)))
    return lambda x: x.graph.add(ops.Conv(window, channels_last=True), x, x.graph.constant(w))


def assert_rounded(y, x, w, share=RANDOM):
    x, w = x.astype(F64), w.astype(F64)
    allowed = share * np.linalg.norm(x, axis=-1, keepdims=True) * np.linalg.norm(w, axis=0)
    # In float32 too, each product may be off by a denormal.
    np.testing.assert_array_less(np.abs(y - x @ w), allowed + len(w) * 2.0**-149)


@runs_here
@pytest.mark.parametrize("left", range(16))
def test_every_remainder_of_depth_and_columns(left):
    w, x = noise((64 + left, 17 + left)), noise((3, 64 + left))
    assert_rounded(*forced(times(w), x).run(x), x, w)


@runs_here
@pytest.mark.parametrize("target", ["host", "baseline"])
def test_a_row_has_the_same_bits_in_any_batch(target):
    w, x = noise((77, 150)), noise((19, 77))
    general = forced(times(w), (None, 77), machine=Machine(target, 3, eager=True), longest_run=30)
    (y,) = general.run(x)
    assert_rounded(y, x, w)
    for rows in range(len(x)):
        np.testing.assert_array_equal(general.run(x[len(x) - rows :])[0], y[len(x) - rows :])
    (alone,) = forced(times(w), (1, 77), machine=Machine(target), longest_run=30).run(x[:1])
    np.testing.assert_array_equal(alone, y[:1])


@runs_here
def test_rows_whose_count_is_data():
    w, x = noise((40, 24)), noise((9, 40))
    product = forced(lambda x, keep: times(w)(build.gather(x, nonzero(keep).reshape([-1]), 0)), x, np.ones(9, bool))
    for keep in (np.arange(9) % 4 < count for count in (0, 1, 4)):
        assert_rounded(*product.run(x, keep), x[keep], w)


@runs_here
@examples(6)
@given(st.integers(1, 3), sizes(1, 30), st.integers(3, 70), st.integers(3, 90), st.booleans(), epilogues, machines)
def test_products(batch, rows, depth, columns, is_batched, epilogue, machine):
    def layer(x):
        return epilogue(x @ weights(x, *[batch] * is_batched, depth, columns))

    shape = (batch, rows, depth)
    forced(layer, shape, machine=machine, longest_run=32).check(shape, tolerance=5e-4, peer=False)


@runs_here
@examples(6)
@given(each(sizes(5, 12), 2), each(st.integers(1, 2), 2), widths(0, 2, 2), each(st.integers(3, 21), 2), machines)
def test_convolutions(size, dilations, pads, channels, machine):
    (inputs, outputs), groups = channels, 1 + sum(channels) % 2
    conv = ops.Conv(ops.Window((3, 2), (2, 1), dilations, pads), groups, channels_last=True)
    shape = (2, *size, groups * inputs)

    def layer(x):
        return x.graph.add(conv, x, weights(x, groups * outputs, 3, 2, inputs))

    forced(layer, shape, machine=machine, longest_run=16).check(shape, tolerance=5e-4, peer=False)


@runs_here
@pytest.mark.parametrize("depth", [40, 1024, 2051])
def test_no_sum_overflows_at_any_magnitude(depth):
    w = noise((depth, 20))
    # Sums are largest where a row is parallel to a column.
    w[:, 0], w[:, 1], w[:, 2], w[0, 1] = 0.7, 1e-3, w[:, 2] * 1e-20, 9
    magnitudes = [0, 1e-44, 1e-39, 1e-30, 1e-20, 2.0**-40, 1, -1, 2.0**40, 1e20, 1e34]
    x = np.concatenate([w.T[:4].astype(F64) * magnitude for magnitude in magnitudes]).astype(F32)
    (y,) = forced(times(w), x).run(x)
    assert_rounded(y, x, w, ALIGNED)
    assert not y[:4].any()


@runs_here
@pytest.mark.parametrize("longest_run", [16, 1024])
def test_infinities_and_nans_spread_as_in_float32(longest_run):
    w, x = noise((45, 21)), noise((8, 45))
    w[3, 0], w[3, 1], w[7] = 0, 1e-20, 0
    x[1, 3], x[2, 44], x[3, 0], x[6, 7] = np.inf, -np.inf, np.nan, np.inf
    x[4, [2, 40]], x[5, [2, 40]] = (np.inf, -np.inf), (np.inf, np.nan)
    (y,) = forced(times(w), (None, 45), longest_run=longest_run).run(x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(y[1:7], (x[1:7, :, None] * w).sum(1))
    assert_rounded(y[::7], x[::7], w)


@runs_here
def test_an_outlier_reaches_only_the_windows_that_hold_it():
    x = noise((1, 9, 9, 12))
    conv = forced(convolved(noise((10, 3, 3, 12)), stride=2), x)
    (usual,) = conv.run(x)
    for outlier in (1e30, np.inf, np.nan):
        x[0, 1, 0, 5] = outlier
        with np.errstate(invalid="ignore"):
            conv.check(x, tolerance=5e-4, peer=False)
        (y,) = conv.run(x)
        assert np.argwhere((y != usual).any(-1)).tolist() == [[0, 0, 0], [0, 1, 0]]


@runs_here
def test_channels_in_other_units_keep_their_precision():
    units = np.logspace(-5, 5, 70, dtype=F32)
    w, x = noise((70, 64)), noise((5, 70))
    # No column reads the last channel.
    w[-1], x[:, -1] = 0, 1e4
    (y,) = forced(times(w / units[:, None]), x, longest_run=32).run(x * units)
    assert_rounded(y, x[:, :-1], w[:-1], ALIGNED)


@runs_here
def test_layers_share_their_rounded_rows_and_take_half_the_memory():
    def layers(x):
        return x @ weights(x, 256, 192), x @ weights(x, 256, 96)

    half, full = (Machine(RICHEST, half=is_half).compile(graph_of(layers, (None, 256))) for is_half in (True, False))
    assert [step.kernel for step in half.steps if step.kernel != "prepare"] == ["round", "matmul", "matmul"]
    assert half.weight_bytes < 0.52 * full.weight_bytes and not rounded_layers(full)


@runs_here
def test_layers_that_run_row_by_row_have_the_same_bits_as_apart():
    def layers(x):
        first, second = (convolved(noise((16, 1, 1, 16), seed=seed), pad=0) for seed in range(2))
        return second(bias_and_relu(first(x)))

    compiled = forced(layers, (1, 8, 41, 16), machine=Machine(replace(RICHEST, l2_bytes=1 << 14), 4))
    kernels = [{step.kernel for step in program.plan.steps} for program in (compiled.serial, compiled.program)]
    assert ["row by row" in names for names in kernels] == [True, False]
    compiled.check((1, 8, 41, 16), tolerance=5e-4, peer=False)


LEARNED = noise((256, 128))
CHOICES = {
    "learned": (times(LEARNED), (64, 256), "at half precision"),
    "one row": (times(LEARNED), (1, 256), "at half precision"),
    "float16 weights": (times(LEARNED.astype(F16).astype(F32)), (64, 256), "at half precision"),
    "strided": (convolved(noise((128, 3, 3, 64)), stride=2), (1, 14, 14, 64), "at half precision"),
    "winograd": (convolved(noise((64, 3, 3, 64))), (1, 12, 12, 64), "in tiles of"),
    "pruned": (times(LEARNED * (noise((256, 128), seed=1) > 1.7)), (64, 256), "(sparse;"),
    "small": (times(LEARNED[:24]), (64, 24), "tile"),
    "written": (times(np.rint(LEARNED * 50)), (64, 256), "tile"),
    "infinite": (times(np.where(LEARNED > 4, np.inf, LEARNED)), (64, 256), "tile"),
}


@pytest.mark.parametrize("layer", CHOICES)
def test_the_cost_model_chooses_for_each_layer(layer):
    function, shape, form = CHOICES[layer]
    plan = Machine(X86.target("x86-64-v3"), half=True).compile(graph_of(function, shape))
    assert form in plan.steps[-1].detail
    assert rounded_layers(plan) == (form == "at half precision")


@pytest.mark.parametrize(("architecture", "cpu"), [(X86, "sandybridge"), (ARM, "neoverse-n1"), (ARM, "apple-m4")])
def test_a_target_with_nothing_faster_keeps_float32(architecture, cpu):
    target = architecture.target(cpu)
    assert not rounded_layers(Machine(target, half=True).compile(graph_of(times(LEARNED), (1, 256))))
