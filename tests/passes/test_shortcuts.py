"""A shortcut may change rounding, and nothing else."""

import numpy as np
import onnx
import pytest

import lissom
from engine.harness import EXACT, Compiled, Free, graph_of, noise, weights
from formats.onnx.models import model, onnx_runtime
from lissom import ops
from lissom.builder.graph import wrap
from lissom.compiler.pipeline import Options, pipeline
from lissom.graph import build, pointwise
from lissom.graph.weights import are_written
from lissom.ir.dtypes import F16, F32
from lissom.passes import layout, rules

TINY = np.float32(1e-38)
SIGNS = np.sign(noise((32, 3, 3, 32)))


def conv(x, filters, pad=0):
    window = ops.Window(filters.shape[1:3], (1, 1), (1, 1), ((pad, pad),) * 2)
    return x.graph.add(ops.Conv(window, channels_last=True), x, x.graph.constant(filters, F32))


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape).astype(F32)


@pytest.mark.parametrize(
    "written",
    [
        np.full((4, 3, 3), 1 / 9),
        np.arange(16)[None],
        np.float32([[1, 2, 3]]) / 6,
        np.outer(binomial := [1, 6, 15, 20, 15, 6, 1], binomial)[None] / 4096,
        np.exp(-(np.hypot(*np.mgrid[-2:3, -2:3]) ** 2))[None],
        SIGNS * noise((32, 1, 1, 1)),
        np.rint(noise((8, 100)) * 1e4),
    ],
)
def test_weights_that_were_written(written):
    assert are_written(written.astype(F32), 0)
    assert are_written(np.moveaxis(written.astype(F32), 0, -1), -1)


@pytest.mark.parametrize(
    "learned",
    [
        noise((16, 3)),
        noise((64, 3, 3)).astype(F16),
        np.rint(noise((32, 200)) * 30) * np.float32(0.0123),
        noise((64, 64)) * (noise((64, 64), seed=1) > 1.5),
        noise((64, 9)) * (np.arange(64) % 16 > 0)[:, None],
    ],
)
def test_weights_that_were_learned(learned):
    assert not are_written(learned.astype(F32), 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: conv(x, SIGNS, 1),
        lambda x: conv(x, np.ones((1, 3, 3, 32))) / 9,
        lambda x: (x @ x.graph.constant(SIGNS[:, 0, 0]) + 3) * 0.1 - 1,
        lambda x: x @ x.graph.constant(SIGNS[:, 0, 0] / 4) + 3 * 2**22 - 3 * 2**22,
    ],
)
def test_exact_arithmetic_stays_exact(function):
    image = pixels(1, 24, 24, 32)
    Compiled(function, image).check(image, tolerance=EXACT)


def test_written_layers_keep_their_order():
    def function(x):
        doubled = tuple(ops.Sampling(axis, 12, 1, 0, 2) for axis in (1, 2))
        return conv(conv(x.graph.add(ops.Resize("linear", doubled), x), SIGNS[:, :1, :1] / 3), SIGNS[:2, :1, :1] / 7)

    kernels = [step.kernel for step in Compiled(function, (1, 6, 6, 32)).plan.steps]
    assert kernels[-3:] == ["resize linear", "conv 1x1", "conv 1x1"]


def test_a_written_file_keeps_its_division(tmp_path):
    text = "s = Conv(x, w) mean = Div(s, nine) y = Floor(mean)"
    proto, white = (
        model(text, "float[1, 1, 5, 5] x", w=np.ones((1, 1, 3, 3), F32), nine=9.0),
        np.full((1, 1, 5, 5), 255),
    )
    lissom.write(lissom.read(proto), path := tmp_path / "blur.onnx")
    assert (onnx_runtime(onnx.load(path), x=white.astype(F32))[0] == 255).all()


def test_a_scale_that_would_overflow_the_weights_is_not_folded():
    Compiled(lambda x: x @ (weights(x, 8, 8) * 1e20) * 1e20, (3, 8)).check(noise((3, 8)) * np.float32(1e-20))


def by_index(x):
    return x.graph.add(ops.Gather(0), x, *build.element_indices(x.graph.add(ops.ArgReduce("max", 1), x), 1))


def peak(x):
    return build.reduce("max", x, [1])


@pytest.mark.parametrize(
    "largest",
    [
        by_index,
        peak,
        lambda x: x.graph.add_many(ops.TopK(1, 1), x)[0],
        lambda x: peak(x.cast(F32)).cast(F16),
        lambda x: -build.reduce("min", -x.transpose((1, 0)), [0]).transpose((1, 0)),
    ],
)
@pytest.mark.parametrize("is_output", [False, True])
def test_a_half_float_has_one_value(largest, is_output):
    def function(x):
        logits = x @ weights(x, 16, 50)
        return pointwise("equal", logits, top := largest(logits)), *[top] * is_output

    x = noise((40, 16), F16)
    found, *_ = lissom.load(wrap(graph_of(function, x))).run({"x0": x}).values()
    assert found.any(1).all()


def test_half_floats_between_layers_are_not_rounded():
    graph = graph_of(lambda x: pointwise("relu", x @ weights(x, 8, 8)) @ weights(x, 8, 8), (3, 8), dtype=F16)
    for _, transform in pipeline(Options()):
        transform(graph)
    assert [node.output.dtype for node in graph.nodes].count(F16) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / (pointwise("abs", x) + TINY),
        lambda x: pointwise("log", pointwise("relu", x @ weights(x, 8, 8)) + TINY),
        lambda x: pointwise("log", (x * x + TINY) @ x.graph.constant(np.eye(8), F32)),
        lambda x: pointwise("log", pointwise("max", x, TINY)),
        lambda x: x.graph.add(ops.Norm((1,), 1e-40), x),
    ],
)
def test_a_denormal_epsilon_counts(function):
    x = np.stack([np.zeros(8, F32), noise((8,))])
    Compiled(function, x).check(x)


@pytest.mark.parametrize(("taps", "groups"), [(1, 1), (3, 1), (3, 32)])
def test_denormal_weights_do_not_reach_the_kernels(taps, groups):
    def function(x):
        filters = noise((32, taps, taps, 32 // groups)) * np.logspace(-42, 0, 32, dtype=F32)[:, None, None, None]
        op = ops.Conv(ops.Window.plain((taps, taps)), groups, channels_last=True)
        return x.graph.add(op, x, x.graph.constant(filters))

    compiled = Compiled(function, (1, 26, 26, 32))
    compiled.check((1, 26, 26, 32))
    magnitudes = np.abs(np.concatenate([x.data for x in compiled.plan.weights]).view(F32))
    assert magnitudes[magnitudes > 0].min() >= np.finfo(F32).tiny


@pytest.mark.parametrize("axes", [(2,), (1,), (1, 2)])
@pytest.mark.parametrize(
    "normalise",
    [
        lambda x, axes: x.graph.add(ops.Norm(axes, 1e-5), x),
        lambda x, axes: (x - build.reduce("mean", x, axes)) * 1e6,
    ],
)
def test_a_flat_row_normalises_to_zero(normalise, axes):
    x = np.broadcast_to(np.float32([12345.678, 0.1, -3e9])[:, None, None], (3, 700, 21)).copy()
    (result,) = Compiled(lambda x: normalise(x, axes), (3, Free(1), 21)).run(x)
    assert not result.any()


@pytest.mark.parametrize("perm", [(1, 0, 2), (1, 2, 0)])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, turn: a + turn(a),
        lambda a, turn: (a + turn(a), turn(a)),
        lambda a, turn: turn(a > turn(a)),
        lambda a, turn: a * turn(a + turn(a)),
    ],
)
def test_a_result_may_meet_its_own_transpose(function, perm, monkeypatch):
    rounds, permute = [], layout._permute_nodes
    monkeypatch.setattr(layout, "_permute_nodes", lambda *arguments: rounds.append(permute(*arguments)))
    Compiled(lambda x: function(pointwise("relu", x), lambda a: a.transpose(perm)), (5, 5, 5)).check((5, 5, 5))
    assert len(rounds) <= 2


def test_layout_ends_even_if_its_estimates_are_wrong(monkeypatch):
    monkeypatch.setattr(layout, "_cost_change", lambda *_: -1)
    Compiled(lambda x: (a := pointwise("relu", x)) + a.transpose((1, 0)), (5, 5)).check((5, 5))


def test_rules_that_undo_each_other_are_stopped():
    graph = graph_of(lambda a, b: a + b, (2,), (2,))
    with pytest.warns(rules.UnsettledWarning):
        rules.settle(graph, lambda node: node.inputs[1] + node.inputs[0])
