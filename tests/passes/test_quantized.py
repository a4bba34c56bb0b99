"""Between Dequantize and Quantize, each operator stays within one step of its NumPy meaning."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from engine.harness import TARGETS, Compiled, Machine, noise
from lissom import ops
from lissom.graph import build, pointwise
from lissom.graph.interpreter import interpret
from lissom.ir.dtypes import F32, I8, I16, I32, U8
from lissom.kernels.windows import winograd
from lissom.lowerings.quantization import dequantize, quantize

PADDED = replace(ops.Window.plain((3, 3)), pads=((1, 1), (1, 1)))


def real(x, scale=0.03, zero=11):
    return dequantize(x, x.graph.constant(scale, F32), x.graph.constant(zero, x.dtype))


def stored(x, dtype, scale=0.05, zero=7, rounding="half_even"):
    return quantize(x, x.graph.constant(scale, F32), x.graph.constant(zero, dtype), rounding)


def layer(x, outputs=24, window=PADDED, groups=1, keep=True):
    shape = (outputs, *window.kernel, x.shape[-1] // groups)
    scales = x.graph.constant(np.abs(noise((outputs,))) / 700)
    w = dequantize(x.graph.constant(noise(shape, I8) * keep), scales)
    bias = dequantize(x.graph.constant(noise((outputs,), I32) * 10), scales * 0.03)
    return x.graph.add(ops.Conv(window, groups, channels_last=True), x, w) + bias


def image(dtype, seed=0):
    limits = np.iinfo(dtype)
    spread = (limits.min, limits.max + 1) if dtype != I16 else (-300, 300)
    return np.random.default_rng(seed).integers(*spread, (1, 7, 9, 24)).astype(dtype)


def distance(function, *inputs, machine=Machine()):  # noqa: B008
    compiled = Compiled(function, *inputs, machine=machine)
    (result,), (answer,) = (
        compiled.run(*inputs),
        interpret(compiled.graph, dict(zip(compiled.graph.inputs, inputs, strict=True))).values(),
    )
    assert result.dtype == answer.dtype and len(np.unique(answer)) > 8
    return np.abs(result.astype(int) - answer), [step.kernel for step in compiled.plan.steps]


OPERATORS = {
    "conv": lambda a, b: pointwise("clip", layer(a), 0, 6),
    "depthwise": lambda a, b: pointwise("relu", layer(a, groups=24)),
    "1x1": lambda a, b: layer(a, 5, ops.Window.plain((1, 1))),
    "add": lambda a, b: pointwise("relu", a + b),
    "sub": lambda a, b: a - b * 0.7,
    "mul": lambda a, b: a * b,
    "requantise": lambda a, b: a,
    "mean pool": lambda a, b: a.graph.add(ops.Pool(PADDED, "mean", channels_last=True), a),
    "max pool": lambda a, b: a.graph.add(ops.Pool(PADDED, "max", channels_last=True), a),
    "concat": lambda a, b: build.concat([a, b], 3),
    "product of two inputs": lambda a, b: a @ b.transpose((0, 1, 3, 2)) / 50,
    "hard-swish": lambda a, b: pointwise("hard_swish", a),
    "swish": lambda a, b: a * pointwise("sigmoid", a),
}


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize(("dtype", "rounding"), [(U8, "half_even"), (I8, "half_away"), (I16, "half_away")])
def test_operators_are_within_one_step_and_mostly_equal(name, dtype, rounding):
    def quantised(a, b):
        return stored(OPERATORS[name](real(a), real(b, 0.0171, 100)), dtype, 0.0473, rounding=rounding)

    distances, _ = distance(quantised, image(dtype), image(dtype, 1))
    assert distances.max() <= 1 and distances.mean() < 0.01


@pytest.mark.parametrize("zero", [0, 1])
def test_ties_go_to_even_whatever_the_zero_point(zero):
    distances, _ = distance(lambda x: stored(real(x, 0.25, 0), U8, 0.5, zero), image(U8))
    assert not distances.any()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("rounding", ["half_even", "half_away"])
def test_floats_are_quantised_exactly(target, rounding):
    x = np.concatenate([np.arange(-300, 300) / 8, [np.nan, np.inf, -np.inf, 3e38, 0.12499999]]).astype(F32)
    distances, _ = distance(lambda x: stored(x, I8, 0.25, 3, rounding), x, machine=Machine(target))
    assert not distances.any()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [U8, I8])
def test_a_costly_activation_is_a_table(target, dtype):
    x = np.arange(777).astype(dtype)
    compiled = Compiled(lambda x: stored(pointwise("gelu", real(x)), I8), x, machine=Machine(target))
    compiled.check(x, peer=False)
    assert [step.detail for step in compiled.plan.steps] == ["[777] lookup"]


@pytest.mark.parametrize("target", TARGETS)
def test_every_entry_of_a_table_is_found(target):
    table, x = np.random.default_rng(0).permutation(256).astype(I8), np.arange(259).astype(I8)
    compiled = Compiled(lambda x: build.gather(x.graph.constant(table), x, 0), x, machine=Machine(target))
    assert compiled.plan.steps[0].detail.endswith("lookup")
    np.testing.assert_array_equal(compiled.run(x)[0], table[x], strict=True)


@pytest.mark.parametrize("exact", [False, True])
def test_hard_swish_is_a_table_only_where_it_must_be_exact(exact):
    x = np.arange(256, dtype=U8)
    compiled = Compiled(
        lambda x: stored(pointwise("hard_swish", real(x, 0.05, 99)), U8), x, machine=Machine(exact=exact)
    )
    assert ("lookup" in compiled.plan.steps[0].detail) == exact


def silu(y):
    """As ONNX Runtime's quantiser writes it, with each of its three tensors rounded."""
    y = real(stored(y, I8, 0.06, -3), 0.06, -3)
    gate = real(stored(pointwise("sigmoid", y), I8, 1 / 255, -128), 1 / 255, -128)
    return real(stored(y * gate, I8, 0.03, -118), 0.03, -118)


@pytest.mark.parametrize(
    ("target", "window", "groups", "kernel"),
    [
        *((target, ops.Window.plain((1, 1)), 1, "conv 1x1") for target in TARGETS),
        ("host", PADDED, 24, "depthwise"),
        ("host", PADDED, 1, "winograd"),
    ],
)
def test_silu_and_a_requantisation_are_one_table_in_the_epilogue(target, window, groups, kernel):
    def network(x):
        return stored(silu(layer(real(x), 24, window, groups)), U8, 0.04, 9)

    x = np.tile(image(U8), (1, 2, 2, 1))
    with mock.patch.object(winograd, "fewest_cycles", lambda *_: np.inf):
        compiled = Compiled(network, x, machine=Machine(target))
    last = compiled.plan.steps[-1]
    assert last.kernel == kernel and last.detail.endswith("cast lookup") and last.detail.count("lookup") == 1
    (result,), (answer,) = compiled.run(x), interpret(compiled.graph, {"x0": x}).values()
    # A step before the table may be two after it.
    assert np.abs(result.astype(int) - answer).max() <= 2 and np.mean(result != answer) < 0.001


def test_a_table_whose_result_is_shared_is_looked_up_once():
    def network(x):
        y = silu(layer(real(x), 24, ops.Window.plain((1, 1))))
        return stored(y, U8, 0.04, 9), stored(y + real(x), U8)

    details = [step.detail for step in Compiled(network, image(U8)).plan.steps]
    assert " ".join(details).count("lookup") == 1 and any(" x " in x and "lookup" in x for x in details)


@pytest.mark.parametrize("activation", ["sigmoid", "gelu", "hard_swish"])
def test_floats_that_come_from_integers_are_quantised_without_a_division(activation):
    def network(x):
        y = pointwise(activation, layer(real(x), 24, ops.Window.plain((1, 1))))
        y = x.graph.add(ops.Conv(PADDED, 24, channels_last=True), y, x.graph.constant(noise((24, 3, 3, 1))))
        return stored(pointwise(activation, y) * x.graph.constant(noise((24,))) + real(x), U8)

    x = image(U8)
    *_, first, last = (step.detail for step in Compiled(network, x).plan.steps)
    assert first.endswith(f"then cast multiply_add {activation}") and "div" not in last and "is_nan" not in last
    distances, _ = distance(network, x)
    assert distances.max() <= 1 and distances.mean() < 0.001


@pytest.mark.parametrize("scale", [0.03, 1e20, 1e37])
def test_what_may_not_be_finite_is_quantised_as_written(scale):
    def network(x, y):
        large = real(x, scale)
        return stored(pointwise("gelu", large) * real(x.narrow(0, 3, 1), scale, 3) + y, U8), stored(large + y, U8)

    x, y = np.arange(256, dtype=U8), np.resize(np.array([np.nan, np.inf, -np.inf], F32), 256)
    Compiled(network, x, y).check(x, y, peer=False)


def test_infinity_times_zero_gives_the_zero_point():
    def network(x, y):
        return stored(pointwise("tanh", pointwise("relu", real(x, 1e37)) * real(y)), U8)

    x, y = np.full(40, 255, U8), np.full(40, 11, U8)
    assert set(Compiled(network, x, y).run(x, y)[0]) == {7}


def test_movements_stay_on_the_integers():
    def moved(x):
        for move in (OPERATORS["max pool"], lambda x, _: build.pad(x, ((0, 0), (1, 1), (0, 0), (0, 0)), value=1)):
            x = stored(move(real(x), None), U8, 0.03, 11)
        return x

    distances, kernels = distance(moved, image(U8))
    assert kernels == ["max pool", "pad"] and not distances.any()


@pytest.mark.parametrize(("value", "is_absorbed"), [(11, True), (12, False)])
def test_a_window_absorbs_padding_with_the_zero_point(value, is_absorbed):
    def padded(x):
        return stored(layer(real(build.pad(x, ((0, 0), (1, 2), (0, 1), (0, 0)), value=value))), U8)

    distances, kernels = distance(padded, image(U8))
    assert distances.max() <= 1 and ("pad" not in kernels) == is_absorbed


def test_an_inverted_residual_is_three_kernels():
    def block(x):
        y, mixing = real(x), ops.Window.plain((1, 1))
        for outputs, window, groups in ((48, mixing, 1), (48, PADDED, 48), (24, mixing, 1)):
            y = real(stored(layer(y, outputs, window, groups), x.dtype, 0.03, 11))
        return stored(y + real(x), x.dtype)

    distances, kernels = distance(block, image(U8))
    assert [kernel for kernel in kernels if kernel != "pointwise"] == ["conv 1x1", "depthwise", "conv 1x1"]
    assert distances.max() <= 1


def test_dead_channels_are_removed_and_change_nothing():
    def network(x):
        alive = (np.arange(32) % 4 == 0).reshape(-1, 1, 1, 1)
        y = real(stored(layer(real(x), 32, keep=alive), I8, 0.03, 11))
        return stored(layer(y, 8, ops.Window.plain((1, 1))), I8)

    x = image(I8)
    assert "[63, 8] x [8, 8]" in Compiled(network, x).plan.steps[-1].detail
    assert distance(network, x)[0].max() <= 1


@pytest.mark.parametrize("zero", [0, 7])
def test_a_zero_that_is_never_stored_has_no_sign(zero):
    x = np.linspace(-0.02, 0.02, 40, dtype=F32)
    (result,) = Compiled(lambda x: real(stored(x, I8, 0.05, zero), 0.05, zero), x).run(x)
    assert result.tobytes() == bytes(result.nbytes)
