"""Convolutions that run together, row by row, must give the bits that they give apart."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from engine.fences import Fence
from engine.harness import TARGETS, Compiled, Free, Machine, graph_of, noise, weights
from engine.toolchain import X86
from lissom import ops
from lissom.compiler import lower, row_fusion
from lissom.graph import pointwise
from lissom.ir.dtypes import F32, I8, U8
from lissom.lowerings.quantization import dequantize, quantize


def conv(x, outputs, taps=1, stride=1, pads=None, dilation=1, make=weights):
    """Depthwise if `outputs` is None."""
    groups = 1 if outputs else x.shape[-1]
    window = ops.Window((taps, taps), (stride, stride), (dilation, 1), (pads or (taps // 2,) * 2, (taps // 2,) * 2))
    w = make(x, outputs or groups, taps, taps, x.shape[-1] // groups)
    return pointwise("relu", x.graph.add(ops.Conv(window, groups, channels_last=True), x, w) + weights(w, w.shape[0]))


def quantised(x):
    def step(x):
        scale, zero = x.graph.constant(0.1, F32), x.graph.constant(90, U8)
        return dequantize(quantize(x, scale, zero, "half_even"), scale, zero)

    def make(x, *shape):
        return dequantize(x.graph.constant(noise(shape, I8)), x.graph.constant(0.004, F32))

    y = step(conv(step(x), 4, make=make))
    return step(conv(step(conv(step(conv(y, 24, 3, 2, make=make)), None, 3, make=make)), 8, make=make))


NETWORKS = {
    "inverted residual": lambda x: conv(conv(conv(x, 20), None, 3), 6) + x,
    "strided": lambda x: conv(conv(conv(conv(x, 12), None, 5, 2), 9), None, 3, 2, (0, 1)),
    "starts with a window": lambda x: conv(conv(x, None, 3, dilation=2, pads=(4, 3)), 7),
    "skips rows": lambda x: conv(conv(conv(x, 9), 3, 1, 3), 10, 3, 2),
    "reads a slice": lambda x: conv(conv(x.narrow(3, 1, 4), None, 3), 5),
    "reads a broadcast": lambda x: conv(conv(x.narrow(3, 0, 1).narrow(2, 0, 1).expand((*x.shape[:3], 1)), 8, 3, 2), 5),
    "rows of padding alone": lambda x: conv(conv(x, 8), None, 1, pads=(2, 3)),
    "quantised": quantised,
}


def only_on_one_thread(ctx, nodes):
    return row_fusion.row_fusions(ctx, nodes) if ctx.threads == 1 else {}


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("is_static", [True, False])
def test_the_bits_are_those_of_separate_steps(name, is_static):
    shape, machine = (2, 41, 11, 6) if is_static else (Free(1), Free(1), Free(1), 6), Machine(threads=3)
    with mock.patch.multiple(row_fusion, LEAST_IMAGE=0, FEWEST_PIXELS=1, SAVED_BYTES_PER_CYCLE=1e-9):
        together = Compiled(NETWORKS[name], shape, machine=machine)
        with mock.patch.object(lower, "row_fusions", only_on_one_thread):
            apart = machine.program(together.graph)
    assert "row by row" in [step.kernel for step in together.plan.steps]
    assert "row by row" not in [step.kernel for step in apart.plan.steps]
    for size in [shape] if is_static else [(1, 3, 3, 6), (0, 5, 5, 6), (3, 4, 19, 6), (1, 67, 9, 6)]:
        np.testing.assert_array_equal(together.run(noise(size))[0], apart.run([noise(size)], Fence.AFTER)[0])


def test_only_images_that_overflow_the_cache_are_worth_it():
    def kernels(side):
        return [step.kernel for step in Compiled(lambda x: conv(conv(x, 64), None, 3), (1, side, side, 8)).plan.steps]

    assert (kernels(112), kernels(14)) == (["row by row"], ["conv 1x1", "depthwise"])


def test_threads_do_not_share_a_run_whose_rows_they_would_compute_twice():
    def runs(threads):
        def network(x):
            return conv(conv(conv(conv(x, None, 3), 64), None, 3), 64)

        plan = Machine(X86.target("x86-64-v3"), threads).compile(graph_of(network, (1, None, 160, 64)))
        return [step.kernel for step in plan.steps]

    assert (runs(1), runs(2)) == (["row by row"], ["row by row"] * 2)


def test_pruned_layers_give_the_same_bits_when_more_threads_part_them():
    def pruned(x, *shape):
        return x.graph.constant(noise(shape) * (np.random.default_rng(0).random(shape) < 0.2))

    def network(x):
        return conv(conv(conv(x, 96, make=pruned), None, 3), 48, make=pruned)

    target, x = replace(TARGETS["host"], l2_bytes=256 << 10), noise((1, 24, 48, 48))
    together, apart = (Compiled(network, x.shape, machine=Machine(target, threads)) for threads in (1, 2))
    assert [len(compiled.plan.steps) for compiled in (together, apart)] == [1, 3]
    assert "(sparse;" in apart.plan.steps[-1].detail
    np.testing.assert_array_equal(together.run(x)[0], apart.run(x)[0])
