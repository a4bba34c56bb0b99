"""Each rewrite happens where it should and nowhere else, and keeps the result."""

import math

import numpy as np
import pytest

from engine.harness import ROUNDING, Compiled, Free, Machine, graph_of, noise, weights
from lissom import ops, passes
from lissom.graph import build, pointwise
from lissom.ir.dtypes import F16, F32, I32
from lissom.ir.padding import PaddingMode
from lissom.passes.dead_channels import remove_dead_channels
from lissom.passes.slice_early import slice_early


def steps(function, *inputs, tolerance=ROUNDING, **options):
    """The plan as text, once its results are known to be right."""
    compiled = Compiled(function, *inputs, **options)
    compiled.check(*inputs, tolerance=tolerance, peer=False)
    return [f"{step.kernel} {step.detail}" for step in compiled.plan.steps]


def conv(x, w, pad=0, groups=1, last=True):
    w = x.graph.constant(w, F32) if isinstance(w, np.ndarray) else w
    kernel = w.shape[1:-1] if last else w.shape[2:]
    window = ops.Window(kernel, (1, 1), (1, 1), ((pad, pad),) * 2)
    return x.graph.add(ops.Conv(window, groups, channels_last=last), x, w)


def relu(x):
    return pointwise("relu", x)


def erf_gate(x):
    return pointwise("erf", x / math.sqrt(2)) + 1


def tanh_gate(x):
    return 1 + pointwise("tanh", (x + 0.044715 * pointwise("pow", x, 3)) * 0.7978846)


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("gelu", lambda x: x * erf_gate(x) * 0.5),
        ("gelu", lambda x: (0.5 * x) * erf_gate(x)),
        ("gelu", lambda x: x * (erf_gate(x) / 2)),
        ("gelu_tanh", lambda x: 0.5 * x * tanh_gate(x)),
        ("hard_swish", lambda x: x * pointwise("clip", x + 3, 0, 6) / 6),
        ("hard_swish", lambda x: pointwise("clip", x * (1 / 6) + 0.5, 0, 1) * x),
    ],
)
def test_activations_are_recognised_in_any_spelling(name, spelling):
    assert steps(spelling, (50,), tolerance=1e-6) == [f"pointwise [50] {name}"]


@pytest.mark.parametrize(
    "spelling",
    [
        lambda x: x * erf_gate(x) * 0.501,
        lambda x: x * (pointwise("erf", x / 1.4) + 1) * 0.5,
        lambda x: x * pointwise("clip", x + 3, 0, 5) / 6,
        lambda x: relu(x) * erf_gate(x) * 0.5,
    ],
)
def test_near_misses_are_left_alone(spelling):
    (step,) = steps(spelling, (50,), tolerance=1e-6)
    assert "gelu" not in step
    assert "swish" not in step


@pytest.mark.parametrize("centred", [True, False])
def test_normalisation_is_one_step(centred):
    def normalised(x):
        deviation = x - build.reduce("mean", x, [-1]) if centred else x
        spread = pointwise("sqrt", build.reduce("mean", pointwise("pow", deviation, 2), [-1]) + 1e-5)
        return deviation / spread * weights(x, 20) + weights(x, 20)

    assert steps(normalised, (3, 20)) == ["norm [3, 20] over [1] then mul add"]


def test_batch_norm_folds_into_weights_and_bias():
    def layer(x):
        scale, mean, shift = (noise((6, 1, 1), seed=seed) for seed in range(3))
        return (conv(x, weights(x, 6, 4, 1, 1), last=False) - mean) / (np.abs(scale) + 1) * scale + shift

    (step,) = (step for step in steps(layer, (1, 4, 1, 1)) if "copy" not in step)
    assert step.endswith("then add")


def test_a_layer_that_is_needed_twice_keeps_its_weights():
    def both(x):
        product = x @ weights(x, 5, 7)
        return product, product * noise((7,))

    assert len(steps(both, (3, 5))) == 2


@pytest.mark.parametrize("mode", list(PaddingMode))
def test_padding_before_a_window_costs_no_step(mode):
    def padded(x):
        return conv(build.pad(x, ((0, 0), (1, 2), (2, 1), (0, 0)), mode, 0.5), weights(x, 4, 3, 3, 2), pad=1)

    assert len(steps(padded, (1, 6, 5, 2))) == 1


def test_only_the_rows_that_a_slice_keeps_are_computed():
    def first_token(x):
        normal = x.graph.add(ops.Norm((2,), 1e-5), x)
        hidden = relu(normal @ weights(x, 16, 24)) @ weights(x, 24, 16) + normal
        return hidden.narrow(1, 2, 1)

    assert not any("37" in step for step in steps(first_token, (1, 37, 16)))


def test_a_slice_does_not_cross_the_axis_of_a_softmax():
    plan = steps(lambda x: x.graph.add(ops.Softmax(1), x).narrow(1, 2, 3), (4, 9))
    assert plan[0] == "softmax [4, 9] over [1]"


def bottleneck(x, pad_last):
    """Of 32 channels, 0-7 are zero, 8-15 are constant, and the last layer ignores 16-23."""
    expand, spread, project = noise((32, 1, 1, 4)), noise((32, 3, 3, 1)), noise((5, *(1 + 2 * pad_last,) * 2, 32))
    bias = np.abs(noise((32,)))
    expand[:8], spread[8:16], project[..., 16:24], bias[:8] = 0, 0, 0, 0
    return conv(relu(conv(relu(conv(x, expand) + bias), spread, pad=1, groups=32) + bias), project, pad=pad_last)


@pytest.mark.parametrize(("pad_last", "exact", "left"), [(0, False, 8), (1, False, 16), (0, True, 32)])
def test_dead_channels_are_removed(pad_last, exact, left):
    plan = steps(lambda x: bottleneck(x, pad_last), (1, 6, 6, 4), machine=Machine(exact=exact))
    assert plan[1].startswith(f"depthwise [6, 6, {left}]")


def test_a_constant_channel_is_not_constant_after_a_padded_window():
    def layers(x):
        expand = noise((16, 1, 1, 4))
        expand[:8] = 0
        return conv(conv(conv(x, expand) + 1, weights(x, 16, 3, 3, 1), pad=1, groups=16), weights(x, 3, 1, 1, 16))

    assert steps(layers, (1, 5, 5, 4))[1].startswith("depthwise [5, 5, 16]")


def test_a_one_hot_product_is_a_lookup_even_for_indices_that_match_nothing():
    def embedded(x):
        one_hot = pointwise("equal", x.unsqueeze(-1), np.arange(6)).cast(F32)
        return pointwise("tanh", one_hot @ weights(one_hot, 6, 9) + noise((9,)))

    plan = steps(embedded, np.array([[0, 5, 6, -1, 2, 2, 2**31 - 1, 3]], I32))
    assert plan[-1] == "gather [7, 9] -> [1, 8, 9]"


def test_channels_are_mixed_before_an_image_is_enlarged():
    def enlarged(x):
        samplings = tuple(ops.Sampling(axis, 8, 2, -1, 4) for axis in (1, 2))
        return conv(x.graph.add(ops.Resize("linear", samplings), x), weights(x, 3, 1, 1, 5))

    assert steps(enlarged, (1, 4, 4, 5))[0].startswith("conv 1x1 [16, 5]")


@pytest.mark.parametrize(("inner", "count"), [(12, 1), (2, 2)])
def test_linear_layers_merge_unless_they_are_a_bottleneck(inner, count):
    def layers(x):
        return conv(conv(x, weights(x, inner, 1, 1, 10)) + noise((inner,)), weights(x, 9, 1, 1, inner))

    assert len(steps(layers, (1, 3, 3, 10))) == count


def test_a_pool_of_wide_planes_transposes_nothing():
    window = ops.Window((5, 7), (1, 1), (1, 2), ((2, 2), (6, 3)))
    assert len(steps(lambda x: x.graph.add(ops.Pool(window, "max", channels_last=False), x), (2, 20, 6, 19))) == 1


def test_a_mask_is_transposed_before_it_is_enlarged():
    def head(x):
        scores = x.graph.add(ops.Conv(ops.Window.plain([1, 1]), channels_last=False), x, weights(x, 5, 3, 1, 1))
        return scores.graph.add(ops.Resize("linear", tuple(ops.Sampling(n, 16, 1, 0, 4) for n in (2, 3))), scores)

    assert steps(head, (1, 3, 4, 4))[-1].startswith("resize linear [1, 5, 4, 4]")


def test_concatenated_layers_write_in_place():
    def joined(x):
        return relu(build.concat([conv(x, weights(x, count, 3, 1, 1), last=False) for count in (4, 9)], 1))

    plan = steps(lambda x: joined(x.transpose((0, 3, 1, 2))).transpose((0, 2, 3, 1)), (1, 5, 5, 3))
    assert [step.split(" [")[0] for step in plan] == ["conv 1x1", "conv 1x1", "pointwise"]


@pytest.mark.parametrize(("exact", "tolerance"), [(False, 2e-3), (True, 1e-3)])
def test_half_floats_run_natively(exact, tolerance):
    def layer(x):
        return relu(x @ weights(x, 8, 8) + 1).transpose((1, 0)) * 0.5

    steps(layer, (5, 8), dtype=F16, tolerance=tolerance, machine=Machine(exact=exact))


@pytest.mark.parametrize("size", [int, Free])
@pytest.mark.parametrize("pads", [(0, 0), (3, 2), (9, -5)])
@pytest.mark.parametrize(("taps", "convolutions"), [(8, 1), (5, 2), (3, 1)])
def test_the_phases_of_a_transposed_convolution_that_have_as_many_taps_go_together(taps, convolutions, pads, size):
    def enlarged(x):
        window = ops.Window((16, taps), (8, 4), (1, 1), (pads, (1, 0)))
        return x.graph.add(ops.ConvTranspose(window, channels_last=True), x, weights(x, 9, 16, taps, 3))

    plan = steps(enlarged, (2, size(4), size(3), 3))
    assert sum(step.startswith(("conv", "winograd [")) for step in plan) == convolutions


@pytest.mark.parametrize(
    "between",
    [
        lambda x: build.reduce("sum", x, [1]),
        lambda x: build.concat([x, relu(x)], 1),
        lambda x: build.pad(x, ((0, 0), (1, 1), (0, 0))),
        lambda x: build.gather(x, x.graph.constant([2, 0]), 1),
        lambda x: x.graph.add(ops.Cumulative("sum", 1), x),
    ],
)
def test_a_slice_moves_through_any_operator_that_passes_its_axis(between):
    def first_item(x):
        return between(x @ weights(x, 8, 8)).narrow(0, 0, 1)

    graph = graph_of(first_item, (5, 3, 8))
    slice_early(graph)
    assert {node.output.shape[0] for node in graph.nodes} == {1}
    steps(first_item, (5, 3, 8))


@pytest.mark.parametrize(
    "between",
    [
        lambda x: x.graph.add(ops.Pool(ops.Window.plain((2, 2)), "max", channels_last=True), x),
        lambda x: build.reduce("mean", x, [1, 2]),
        lambda x: build.pad(x, ((0, 0), (1, 1), (0, 0), (0, 0))),
        lambda x: x.reshape((1, 4, 9, 32)).narrow(1, 1, 2),
        lambda x: build.concat([x, x.graph.constant(noise(x.shape))], 1),
    ],
)
def test_dead_channels_are_removed_across_operators_that_keep_channels_apart(between):
    def layers(x):
        second = noise((8, 1, 1, 32)) * (np.arange(32) % 2)
        return conv(between(relu(conv(x, noise((32, 1, 1, 8))))), second)

    graph = graph_of(layers, (1, 6, 6, 8))
    remove_dead_channels(graph)
    assert max(node.output.shape[-1] for node in graph.nodes) == 16
    steps(layers, (1, 6, 6, 8))


def test_caches_that_grow_alike_have_one_length():
    def grown(keys, values, new):
        return build.concat([keys, new], 0) + build.concat([values, new], 0), keys, values

    graph = graph_of(grown, (None, 2), (None, 2), (None, 2))
    passes.simplify(graph)
    assert graph.outputs["y1"].shape == graph.outputs["y2"].shape


def test_a_narrow_head_merges_with_the_layer_before():
    compiled = Compiled(lambda x: (x @ weights(x, 40, 64) + weights(x, 1, 64)) @ weights(x, 64, 3), (5, 40))
    compiled.check((5, 40))
    assert len(compiled.plan.steps) == 1


@pytest.mark.parametrize(
    ("length", "taps", "stride", "dilation", "pads", "left"),
    [
        (1, 3, 1, 1, (1, 1), 1),
        (2, 3, 2, 1, (1, 1), 2),
        (4, 3, 1, 6, (6, 6), 1),
        (2, 7, 1, 1, (4, 2), 3),
        (3, 3, 2, 1, (1, 1), 3),
    ],
)
def test_taps_that_only_meet_padding_are_dropped(length, taps, stride, dilation, pads, left):
    def network(x):
        window = ops.Window((taps, 2), (stride, 1), (dilation, 1), (pads, (0, 0)))
        return x.graph.add(ops.Conv(window, channels_last=True), x, weights(x, 5, taps, 2, 3))

    (step,) = Compiled(network, shape := (2, length, 4, 3)).plan.steps
    assert step.weights == 5 * left * 2 * 3
    steps(network, shape)
